"""Write repro.py and test_leak.py: the measured source, with just enough around it to tell whether it leaks."""

import itertools
import json
import os
import re
import textwrap
from typing import NamedTuple

from leakrepro.record.model import Record
from leakrepro.record.workload import WorkloadInfo
from leakrepro.redaction.dependence import dependence_note
from leakrepro.redaction.stand_ins import HIDDEN
from leakrepro.report.headline import headline
from leakrepro.report.meter_plan import make_plan, meter_source
from leakrepro.report.pins import Pins, pin
from leakrepro.report.source import Source, read_source
from leakrepro.report.steps import with_steps
from leakrepro.report.templates import render_template
from leakrepro.views.terminal.console import literal

SIGNATURE = "# Written by leakrepro"
_WIDTH = 116
_READ_AT_START_UP = ("MALLOC_", "GLIBC_TUNABLES", "LD_", "PYTHON")
_NOT_FOR_THE_WORKLOAD = ("PYTHONHASHSEED", "PYTHONUNBUFFERED", "CUDA_HOME", "CUDA_PATH", "CUDA_VERSION")


class Repro(NamedTuple):
    script: str | None
    pins: Pins
    caveats: list[str]  # how the script falls short of the run, or why there is none
    test: str | None = None  # for a leak


def make_repro(record: Record, private: Record) -> Repro:
    """Make the scripts for a run.

    `record` is the redacted copy of `private`, which is read only to say what was replaced.
    """
    counting, text = with_steps(record)
    source = read_source(text, drop_main=not record.workload.is_command)
    pins = pin(record, source)
    if source is None:
        return Repro(None, pins, ["There is no repro.py, because the record holds no Python source that can be read."])
    if obstacle := _obstacle(record.workload, source):
        return Repro(None, pins, [f"There is no repro.py, because {obstacle}. The script's source is in record.json."])
    variables, withheld = _variables(record)
    caveats = _caveats(record, private, pins, withheld)
    if counting == "time":
        caveats.append("No steps can be counted in this script, so repro.py judges by time, which is less certain.")
    plan = make_plan(record, counting)
    meter = meter_source(record, plan, counting, uses_leakrepro="leakrepro" in source.imports)
    values = {**_values(record, source, pins, variables), "meter": meter}
    about = f"{record.workload.label}: {record.verdict.label}. {record.verdict.reason}"
    script = render_template("repro.py", **values, about=_comment([about, *caveats]))
    if plan.reported_rate is None:
        return Repro(script, pins, caveats)
    purpose = f"A regression test for this report: {headline(record)}. It runs in an empty folder."
    return Repro(script, pins, caveats, render_template("test_leak.py", **values, about=_comment([purpose])))


def _comment(paragraphs: list[str]) -> list[str]:
    return [line for text in paragraphs for line in textwrap.wrap(" ".join(literal(text).plain.split()), _WIDTH)]


def _obstacle(workload: WorkloadInfo, source: Source) -> str | None:
    if "." in source.imports:
        return "the script is part of a package"
    # A notebook's source is made from its cells, so how it was launched does not matter.
    if not workload.is_command or (workload.script or "").lower().endswith(".ipynb"):
        return None
    launch = workload.argv[: len(workload.argv) - len(workload.arguments)]
    options = [word for word in launch[1:-1] if word not in ("-u", "-B", "-m")]
    if not launch or not re.fullmatch(r"python[\d.]*", os.path.basename(launch[0])) or options:
        return "the command does more than start one Python script, and a copy of the script would not run the same way"
    return None


def _variables(record: Record) -> tuple[dict[str, str], list[str]]:
    """Return the variables to set, and the names of those whose values were private."""
    ignored = list(_NOT_FOR_THE_WORKLOAD)
    if record.settings.device == "gpu":
        ignored.append("CUDA_VISIBLE_DEVICES")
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
    before, after = private.workload.source, record.workload.source
    pairs = itertools.zip_longest(before.split("\n"), after.split("\n"))
    if changed_lines := [number for number, (old, new) in enumerate(pairs, 1) if old != new]:
        shown = ", ".join(map(str, changed_lines[:10])) + (" and more" if changed_lines[10:] else "")
        caveats.append(f"Private text was replaced in the measured source, on its line {shown}.")
    if note := dependence_note(before, after, "repro.py"):
        caveats.append(note)
    if record.workload.arguments != private.workload.arguments:
        caveats.append("Private text was replaced in the arguments, so fill those in.")
    if record.workload.is_command:
        caveats.append("Files that the script reads are not attached, and repro.py writes whatever the script writes.")
    return caveats


def _values(record: Record, source: Source, pins: Pins, variables: dict[str, str]) -> dict[str, object]:
    """Return the values that the templates of both scripts use."""
    workload, settings = record.workload, record.settings
    python = re.match(r"\d+\.\d+", record.versions.get("python", ""))
    seeded = [name for name in ("numpy", "tensorflow", "torch") if name in record.versions]
    return {
        "signature": SIGNATURE,
        "python": f"=={python[0]}.*" if python else ">=3.7",
        "dependencies": _pack([json.dumps(requirement) for requirement in pins.required]),
        "source": source,
        "variables": _pack([f"{name!r}: {value!r}" for name, value in variables.items()]),
        "restart": any(name.startswith(_READ_AT_START_UP) for name in variables),
        "is_command": workload.is_command,
        "script_argv": list(workload.arguments) if workload.is_command else [],
        "probe_arguments": f"{settings.seed!r}, {settings.threads!r}, {settings.device!r}, {seeded!r}",
        "knobs": _pack([f"{name.replace('-', '_')!r}: {value!r}" for name, value in workload.knobs.items()]),
    }


def _pack(items: list[str]) -> list[str]:
    """Lay the items out as the lines of a list, with as many on each line as fit."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < _WIDTH - 12:
            lines[-1] += f" {item},"
        else:
            lines.append(f"{item},")
    return lines
