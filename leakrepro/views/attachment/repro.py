"""Write repro.py: the measured source, with just enough around it to show its memory."""

import json
import os
import re
import textwrap
from typing import NamedTuple

from leakrepro.record import layers
from leakrepro.record.model import CommandRun, Record
from leakrepro.units import MIB, format_size
from leakrepro.views import summary
from leakrepro.views.attachment.pins import Pins, pin
from leakrepro.views.attachment.redaction.review import REDACTED
from leakrepro.views.attachment.source import Source, read_source
from leakrepro.views.attachment.templates import render_template
from leakrepro.views.console import literal

SIGNATURE = "# Written by leakrepro"
ROWS = 20  # that the script prints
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


def make_repro(record: Record, changed_lines: list[int]) -> Repro:
    """`record` is already redacted, which changed those lines of its source."""
    workload = record.scenario or record.command
    source = read_source(workload.source, drop_main=record.scenario is not None) if workload else None
    pins = pin(record, source)
    if source is None:
        return Repro(None, pins, ["There is no repro.py, because the record holds no Python source that can be read."])
    if obstacle := _obstacle(record.command, source):
        return Repro(None, pins, [f"There is no repro.py, because {obstacle}. The script's source is in record.json."])
    variables, withheld = _variables(record)
    caveats = _caveats(record, pins, withheld, changed_lines)
    return Repro(_render(record, source, pins, variables, caveats), pins, caveats)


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
    withheld = [name for name, value in variables.items() if REDACTED in value.upper() or "~/" in value]
    return {name: value for name, value in variables.items() if name not in withheld}, withheld


def _caveats(record: Record, pins: Pins, withheld: list[str], changed_lines: list[int]) -> list[str]:
    caveats = []
    if pins.unpinned:
        caveats.append(f"repro.py is not standalone: it imports {', '.join(pins.unpinned)}, which no pin provides.")
    if pins.builds:
        caveats.append(f"The run used {', '.join(pins.builds)}. pip may install another build of that version.")
    if withheld:
        caveats.append(f"The run also set {', '.join(withheld)}, whose values are withheld.")
    if changed_lines:
        shown = ", ".join(map(str, changed_lines[:10])) + (" and more" if changed_lines[10:] else "")
        caveats.append(f"Private text was replaced in the measured source, on its line {shown}.")
    given = record.command.script_argv if record.command else record.scenario.flags if record.scenario else []
    if any(re.search(rf"{REDACTED}|USER|HOST|~/", argument) for argument in given):
        caveats.append("Private text was replaced in the arguments, so fill those in.")
    if record.command:
        caveats.append("Files that the script reads are not attached, and repro.py writes whatever the script writes.")
        if record.settings.steps:
            caveats.append(
                f"repro.py runs the whole script. The measured run stopped at step {record.settings.steps:,}."
            )
    return caveats


def _render(record: Record, source: Source, pins: Pins, variables: dict[str, str], caveats: list[str]) -> str:
    verdict = record.verdict
    python = re.match(r"\d+\.\d+", record.versions.get("python", ""))
    about = [f"{summary.title(record)}: {verdict.label}. {verdict.reason}", *caveats]
    gpu = [name for name in ("torch", "jax", "tensorflow") if name in record.versions]
    steps = record.settings.steps or record.steps or 1
    knobs = record.scenario.knobs if record.scenario else {}
    return render_template(
        "repro.py",
        signature=SIGNATURE,
        python=f"=={python[0]}.*" if python else ">=3.7",
        dependencies=_pack([json.dumps(each) for each in pins.required]),
        about=[line for text in about for line in textwrap.wrap(" ".join(literal(text).plain.split()), _WIDTH)],
        source=source,
        variables=_pack([f"{name!r}: {value!r}" for name, value in variables.items()]),
        restart=any(name.startswith(_READ_AT_START_UP) for name in variables),
        settings=record.settings,
        loaded=record.versions,
        command=record.command,
        uses_leakrepro="leakrepro" in source.imports,
        knobs=_pack([f"{name.replace('-', '_')!r}: {value!r}" for name, value in knobs.items()]),
        steps=steps,
        every=max(1, (record.steps or steps) // ROWS),
        warmup=max(1, verdict.growth_steps[0] if verdict.growth_steps else verdict.warmup_steps or 1),
        interval=float(f"{min(max(0.02, record.seconds / ROWS), 10):.1g}"),
        limit_mib=(record.settings.memory_limit_bytes or 0) // MIB,
        column=_COLUMNS.get(verdict.layer or "", "resident"),
        descriptors=verdict.descriptors is not None,
        processes=verdict.layer == layers.TREE or bool(record.processes),
        gpu=gpu[0] if gpu and record.settings.device == "gpu" else None,
        measured=_measured(record),
    )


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
