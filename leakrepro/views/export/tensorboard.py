"""A run's curves and answer, as a run of their own in a TensorBoard log folder."""

import importlib.util
import io
import os
import textwrap
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Any

from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.record import layers
from leakrepro.record.model import Curve, Record
from leakrepro.record.storage import fresh_name
from leakrepro.units import MIB
from leakrepro.views.content.answer import answer_of
from leakrepro.views.export.base import LiveFormat


class EventLog:
    """TensorBoard reads on from where it stopped, so each update appends only what is new."""

    def __init__(self, folder: Path) -> None:
        if importlib.util.find_spec("tensorboard") is None:
            raise CannotMeasureError("--export tensorboard needs that package. Run: pip install tensorboard")
        # The job may refuse a log folder that exists, or number its own after it, so nothing is made yet.
        nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.exists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise BadInputError(f"--export: {nearest} is not a folder that you may write in. Give another folder.")
        # In the job's own folder, a second event file could make TensorBoard stop reading the job's.
        self._folder = folder / fresh_name("leakrepro")
        self._file: Path | None = None
        self._groups: dict[object, str] = {}
        self._last_position: dict[str, int] = {}
        self._last_finding: object = None

    def __call__(self, record: Record) -> Path:
        from tensorboard.summary.writer.record_writer import RecordWriter

        file, events = self._file, []
        if file is None or not file.exists():
            file = self._folder / f"events.out.tfevents.{time.time():.6f}.leakrepro"
            self._last_position, self._last_finding = {}, None
            events.append(_event(0, file_version="brain.Event:2"))
        if record.step_source != "time":
            events += self._new_readings(record, self._group_of_steps(record), record.samples, by_time=False)
        events += self._new_readings(record, "memory_by_second", record.timeline, by_time=True)
        for process in record.processes:
            if process.rank is not None:
                events += self._new_readings(record, f"memory_of_rank_{process.rank}", process.timeline, by_time=True)
        events += self._new_answer(record)

        content = io.BytesIO()
        for event in events:
            RecordWriter(content).write(event.SerializeToString())
        self._file = None  # If the write fails part-way, the next update begins a new file.
        self._folder.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as opened:
            opened.write(content.getvalue())
        self._file = file
        return self._folder

    def _group_of_steps(self, record: Record) -> str:
        """The steps of another loop or process do not continue a curve, so they begin their own."""
        number = f"_{len(self._groups) + 1}" if self._groups else ""
        return self._groups.setdefault((record.step_source, record.step_site, record.pid), f"memory_by_step{number}")

    def _new_readings(self, record: Record, group: str, curve: Curve, by_time: bool) -> list[Any]:
        started = datetime.fromisoformat(record.created).timestamp() - record.seconds
        values: dict[tuple[int, float], list[dict[str, object]]] = defaultdict(list)
        for column, sizes in curve.layers.items():
            tag = f"{group}/{column.replace('_bytes', '')}_mib"
            for step, seconds, size in zip(curve.step, curve.seconds, sizes, strict=True):
                position = int(seconds) if by_time else step
                if size is not None and column != layers.OBJECTS and position > self._last_position.get(tag, -1):
                    self._last_position[tag] = position
                    values[position, started + seconds].append({"tag": tag, "simple_value": size / MIB})
        return [_event(position, at, summary={"value": row}) for (position, at), row in sorted(values.items())]

    def _new_answer(self, record: Record) -> list[Any]:
        """The figures change at every update, so the text is written only when the finding does, and at the end."""
        finding = record.verdict.label, record.diagnosis.holder, record.diagnosis.line, record.unfinished
        if finding == self._last_finding:
            return []
        self._last_finding, answer = finding, answer_of(record)
        rows = [*((line.lead, line.sentence) for line in answer.headlines), *answer.facts]
        lines = [line for label, text in rows for line in textwrap.wrap(f"{label}: {text}", 100)]
        # TensorBoard reads text as Markdown, except in an indented block.
        text = "".join(f"    {line}\n" for line in lines).encode(errors="replace")
        tensor = {"dtype": "DT_STRING", "string_val": [text]}
        value = {"tag": "memory_verdict", "tensor": tensor, "metadata": {"plugin_data": {"plugin_name": "text"}}}
        return [_event(int(record.seconds), summary={"value": [value]})]


def _event(step: int, at: float | None = None, **content: object) -> Any:
    from tensorboard.compat.proto.event_pb2 import Event

    return Event(step=step, wall_time=at or time.time(), **content)


TENSORBOARD = LiveFormat(EventLog, is_folder=True)
