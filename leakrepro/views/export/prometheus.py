"""A run as it stands, in the text file that node_exporter's textfile collector serves to Prometheus."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, get_args

from leakrepro.files import printable, write_atomically
from leakrepro.record import layers
from leakrepro.record.model import Curve, Label, Record
from leakrepro.views.content import diagnosis
from leakrepro.views.export.base import LiveFormat, has_mark, require_free

_HELP = {
    "running": "1 while the job runs. It stays 1 if leakrepro is killed too.",
    "out_of_memory": "1 if the job ran out of memory.",
    "steps": "The steps that have been counted.",
    "memory_bytes": "The latest reading of each layer of memory. Layers overlap, so do not add them up.",
    "rank_memory_bytes": "The latest reading of each rank's process.",
    "peak_bytes": "The most memory that was in use at once.",
    "limit_bytes": "Where the host's memory runs out.",
    "verdict": "1 for the verdict so far, and 0 for the others.",
    "leak_bytes_per_step": "How fast memory leaks.",
    "leak_bytes_per_second": "How fast memory leaks, in a job with no steps.",
    "time_left_seconds": "How long until memory runs out, at this rate.",
    "diagnosis_info": "The cause, the holder and the line, where they are known.",
}


class _Sample(NamedTuple):
    name: str
    value: float | None  # What was not measured is left out, since zero would be a reading.
    labels: Mapping[str, str] = {}


def start(path: Path) -> Callable[[Record], Path]:
    require_free(path, lambda path: has_mark(path, b"# HELP leakrepro_"))

    def update(record: Record) -> Path:
        # node_exporter rejects a series that two files both have, so each has its file's name.
        write_atomically(path, render(record, run=printable(path.stem)))
        return path

    return update


def render(record: Record, run: str) -> bytes:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()
    gauges: dict[str, Gauge] = {}
    for name, value, labels in _samples(record):
        if value is not None:
            if name not in gauges:
                gauges[name] = Gauge(name, _HELP[name], ["run", *labels], namespace="leakrepro", registry=registry)
            gauges[name].labels(run=run, **labels).set(value)
    return generate_latest(registry)


def _samples(record: Record) -> Iterator[_Sample]:
    verdict, found = record.verdict, record.diagnosis
    yield _Sample("running", record.unfinished)
    yield _Sample("out_of_memory", record.outcome == "out-of-memory")
    yield _Sample("steps", None if record.step_source == "time" else record.steps)
    for column, size in (_latest(record.timeline) | _latest(record.samples)).items():
        layer, gpu = layers.split_gpu(column)
        yield _Sample("memory_bytes", size, {"layer": layer, "gpu": "" if gpu is None else str(gpu)})
    for process in record.processes:
        if process.rank is not None:
            yield _Sample("rank_memory_bytes", _latest(process.timeline).get(layers.TREE), {"rank": str(process.rank)})
    peaks = {"host": record.peak_bytes, "gpu": record.gpu_peak_bytes, "gpu_driver": record.gpu_driver_peak_bytes}
    for memory, peak in peaks.items():
        yield _Sample("peak_bytes", peak, {"memory": memory})
    yield _Sample("limit_bytes", record.ceiling_bytes)
    for label in get_args(Label):
        yield _Sample("verdict", label == verdict.label, {"verdict": label})
    if verdict.leaks_memory:
        yield _Sample("leak_bytes_per_step", verdict.bytes_per_step)
        yield _Sample("leak_bytes_per_second", verdict.bytes_per_second)
    if record.unfinished:
        yield _Sample("time_left_seconds", verdict.seconds_to_limit)
    line = diagnosis.place(record, found.file, found.cell, found.line)
    if found.cause or line:
        yield _Sample("diagnosis_info", 1, {"cause": found.cause or "", "holder": found.holder or "", "line": line})


def _latest(curve: Curve) -> dict[str, float]:
    sizes = {column: curve.readings(column)[1] for column in curve.layers if column != layers.OBJECTS}
    return {column: readings[-1] for column, readings in sizes.items() if readings}


PROMETHEUS = LiveFormat(start)
