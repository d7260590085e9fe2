"""Write repro.py and test_leak.py: the measured source, with just enough around it to tell whether it leaks."""

import bisect
import itertools
import json
import os
import re
import textwrap
from typing import NamedTuple

from leakrepro.record import layers
from leakrepro.record.model import CommandRun, Record
from leakrepro.redaction.dependence import dependence_note
from leakrepro.redaction.stand_ins import HIDDEN
from leakrepro.report.headline import headline
from leakrepro.report.pins import Pins, pin
from leakrepro.report.source import Source, read_source
from leakrepro.report.steps import with_steps
from leakrepro.report.templates import render_template
from leakrepro.units import MIB, format_size
from leakrepro.views.content import summary
from leakrepro.views.terminal.console import literal

SIGNATURE = "# Written by leakrepro"
ROWS = 20  # that the script prints
READINGS = 200  # that it takes, at least
WARM_UP = 0.2  # of the run, which is not judged
WARM_UP_BY_TIME = 0.4  # larger, as a library may still be loading or compiling
_WIDTH = 116
_READ_AT_START_UP = ("MALLOC_", "GLIBC_TUNABLES", "LD_", "PYTHON")
_NOT_FOR_THE_WORKLOAD = ("PYTHONHASHSEED", "PYTHONUNBUFFERED", "CUDA_HOME", "CUDA_PATH", "CUDA_VERSION")
_COLUMNS = {
    layers.LIVE: "malloc",
    layers.OBJECTS: "objects",
    layers.TREE: "processes",
    layers.GPU_RESERVED: "GPU reserved",
    layers.GPU_PROCESS: "GPU reserved",
    layers.GPU_ALLOCATED: "GPU",
}


class Repro(NamedTuple):
    script: str | None
    pins: Pins
    caveats: list[str]  # how the script falls short of the run, or why there is none
    test: str | None = None  # for a leak


class Reported(NamedTuple):
    """The leak that the scripts look for, in MiB or as a count."""

    counted: str | None  # what piles up, if it is not memory
    rate: float  # a step
    total: float


def make_repro(record: Record, private: Record) -> Repro:
    """`record` is the redacted copy of `private`, which is read only to say what was replaced."""
    counting, text = with_steps(record)
    source = read_source(text, drop_main=record.scenario is not None)
    pins = pin(record, source)
    if source is None:
        return Repro(None, pins, ["There is no repro.py, because the record holds no Python source that can be read."])
    if obstacle := _obstacle(record.command, source):
        return Repro(None, pins, [f"There is no repro.py, because {obstacle}. The script's source is in record.json."])
    variables, withheld = _variables(record)
    caveats = _caveats(record, private, pins, withheld)
    if counting == "time":
        caveats.append("No steps can be counted in this script, so repro.py judges by time, which is less certain.")
    values = _values(record, source, pins, variables, counting)
    about = f"{summary.title(record)}: {record.verdict.label}. {record.verdict.reason}"
    script = render_template("repro.py", **values, about=_comment([about, *caveats]))
    if values["reported"] is None:
        return Repro(script, pins, caveats)
    purpose = f"A regression test for this report: {headline(record)}. It runs in an empty folder."
    return Repro(script, pins, caveats, render_template("test_leak.py", **values, about=_comment([purpose])))


def _comment(paragraphs: list[str]) -> list[str]:
    return [line for text in paragraphs for line in textwrap.wrap(" ".join(literal(text).plain.split()), _WIDTH)]


def _obstacle(command: CommandRun | None, source: Source) -> str | None:
    if "." in source.imports:
        return "the script is part of a package"
    if command is None or (command.script or "").lower().endswith(".ipynb"):  # its source is made from its cells
        return None
    launch = command.argv[: len(command.argv) - len(command.script_argv)]
    options = [word for word in launch[1:-1] if word not in ("-u", "-B", "-m")]
    if not launch or not re.fullmatch(r"python[\d.]*", os.path.basename(launch[0])) or options:
        return "the command does more than start one Python script, and a copy of the script would not run the same way"
    return None


def _variables(record: Record) -> tuple[dict[str, str], list[str]]:
    """Those to set, and the names of those whose values were private."""
    ignored = [*_NOT_FOR_THE_WORKLOAD, *(["CUDA_VISIBLE_DEVICES"] if record.settings.device == "gpu" else [])]
    variables = {name: value for name, value in record.environment.items() if name not in ignored} | record.settings.env
    withheld = [name for name, value in variables.items() if HIDDEN.search(value.upper()) or "~/" in value]
    return {name: value for name, value in variables.items() if name not in withheld}, withheld


def _caveats(record: Record, private: Record, pins: Pins, withheld: list[str]) -> list[str]:
    caveats = []
    if pins.unpinned:
        caveats.append(f"repro.py is not standalone: it imports {', '.join(pins.unpinned)}, which no pin provides.")
    if pins.builds:
        caveats.append(f"The run used {', '.join(pins.builds)}. pip may install another build of that version.")
    if withheld:
        caveats.append(f"The run also set {', '.join(withheld)}, whose values are withheld.")
    before, after = _source(private), _source(record)
    pairs = itertools.zip_longest(before.split("\n"), after.split("\n"))
    if changed_lines := [number for number, (old, new) in enumerate(pairs, 1) if old != new]:
        shown = ", ".join(map(str, changed_lines[:10])) + (" and more" if changed_lines[10:] else "")
        caveats.append(f"Private text was replaced in the measured source, on its line {shown}.")
    if note := dependence_note(before, after, "repro.py"):
        caveats.append(note)
    if _arguments(record) != _arguments(private):
        caveats.append("Private text was replaced in the arguments, so fill those in.")
    if record.command:
        caveats.append("Files that the script reads are not attached, and repro.py writes whatever the script writes.")
    return caveats


def _source(record: Record) -> str:
    workload = record.scenario or record.command
    return workload.source if workload else ""


def _arguments(record: Record) -> list[str]:
    return record.command.script_argv if record.command else record.scenario.flags if record.scenario else []


def _values(record: Record, source: Source, pins: Pins, variables: dict[str, str], counting: str) -> dict[str, object]:
    """For the templates."""
    verdict = record.verdict
    python = re.match(r"\d+\.\d+", record.versions.get("python", ""))
    gpu = [name for name in ("torch", "jax", "tensorflow") if name in record.versions]
    steps = (record.steps if record.command else record.settings.steps or record.steps) or 1
    knobs = record.scenario.knobs if record.scenario else {}
    every, interval = max(1, (record.steps or steps) // READINGS), max(0.01, min(record.seconds / READINGS, 5))
    readings = record.seconds / interval if counting == "time" else (record.steps or steps) // every
    began = verdict.growth_steps[0] if verdict.growth_steps else verdict.warmup_steps or 1
    was_stopped = record.settings.steps is not None or record.outcome != "completed"
    counts = {"open files": ("fd", verdict.descriptors), "threads": ("task", verdict.threads)}
    return {
        "signature": SIGNATURE,
        "python": f"=={python[0]}.*" if python else ">=3.7",
        "dependencies": _pack([json.dumps(each) for each in pins.required]),
        "source": source,
        "variables": _pack([f"{name!r}: {value!r}" for name, value in variables.items()]),
        "restart": any(name.startswith(_READ_AT_START_UP) for name in variables),
        "settings": record.settings,
        "loaded": record.versions,
        "command": record.command,
        "uses_leakrepro": "leakrepro" in source.imports,
        "knobs": _pack([f"{name.replace('-', '_')!r}: {value!r}" for name, value in knobs.items()]),
        "counting": counting,
        "unit": "second" if counting == "time" else "step",
        "steps": steps,
        "seconds": round(record.seconds, 1),
        "is_cut": record.command is not None and was_stopped,
        "every": every,
        "interval": float(f"{interval:.1g}"),
        "readings_a_row": max(1, int(readings // ROWS)),
        "warmup": f"{WARM_UP_BY_TIME} * end" if counting == "time" else f"max({began}, {WARM_UP} * end)",
        "limit_mib": (record.ceiling_bytes or 0) // MIB,
        "column": "processes" if record.is_worker else _COLUMNS.get(verdict.layer or "", "resident"),
        "counts": {name: folder for name, (folder, leak) in counts.items() if leak},
        "processes": verdict.layer == layers.TREE or record.is_worker or bool(record.processes),
        "gpu": gpu[0] if gpu and record.settings.device == "gpu" else None,
        "measured": _measured(record),
        "reported": _reported(record, counting),
    }


def _reported(record: Record, counting: str) -> Reported | None:
    verdict = record.verdict
    if verdict.label != "leak":
        return None
    if other := verdict.only_other_leak:
        length = record.steps if other.unit == "step" else record.seconds
        return Reported("threads" if verdict.threads else "open files", other.rate, other.rate * length)
    rate, total = verdict.bytes_per_step or 0, verdict.growth_bytes or 0
    positions, objects = record.samples.readings(layers.OBJECTS)
    if verdict.layer == layers.OBJECTS and verdict.growth_steps and objects:
        # The scripts can only count these objects, and the record may have weighed them.
        start = min(bisect.bisect_left(positions, verdict.growth_steps[0]), len(objects) - 1)
        total = round((objects[-1] - objects[start]) * layers.BYTES_PER_OBJECT)
        rate = total / max(1, positions[-1] - positions[start])
    is_known = (total if counting == "time" else rate) > 0
    return Reported(None, float(f"{rate / MIB:.3g}"), float(f"{total / MIB:.3g}")) if is_known else None


def _measured(record: Record) -> str:
    verdict, pace = record.verdict, summary.seconds_per_step(record)
    if verdict.label != "leak":
        return f"The reported run's verdict was: {verdict.label}."
    rate = verdict.bytes_per_step if verdict.leaks_memory else None
    by_time = f", or {format_size(rate / pace)} a second" if record.command and rate and pace else ""
    return f"The reported run grew by {verdict.pace}{by_time}."


def _pack(items: list[str]) -> list[str]:
    """Lines of a list, with as many items to each as fit."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < _WIDTH - 12:
            lines[-1] += f" {item},"
        else:
            lines.append(f"{item},")
    return lines
