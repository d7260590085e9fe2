"""Write repro.py and test_leak.py: the measured source, with just enough around it to tell whether it leaks."""

import itertools
import json
import re
import textwrap
from typing import NamedTuple

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from leakrepro.record.model import Record
from leakrepro.record.project import Project
from leakrepro.record.start import parse_start, start_of
from leakrepro.redaction.dependence import dependence_note
from leakrepro.redaction.stand_ins import HIDDEN
from leakrepro.report.headline import headline
from leakrepro.report.meter_plan import make_plan, meter_source
from leakrepro.report.pins import Pins, pin
from leakrepro.report.project.gather import FOLDER
from leakrepro.report.project_repro import attached_names, launcher_source, project_caveats
from leakrepro.report.source import Source, read_source
from leakrepro.report.steps import counting_in, steps_in_a_child, with_steps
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
    project: Project | None = None  # the files that the scripts run, if they do not hold the source themselves


def make_repro(
    record: Record, private: Record, project: Project | None = None, private_project: Project | None = None
) -> Repro:
    """Make the scripts for a run.

    `record` and `project` are the redacted copies of the private ones, which are read to say what was replaced.
    """
    counting, text = with_steps(record if project else _without_package(record))
    source = read_source(text, drop_main=not record.workload.is_command)
    pins = pin(record, source)
    if source is None:
        return Repro(None, pins, ["There is no repro.py, because the record holds no Python source that can be read."])
    if obstacle := _obstacle(private):
        return Repro(None, pins, [f"There is no repro.py, because {obstacle}. The script's source is in record.json."])
    variables, withheld = _variables(record)
    imports, launcher = source.imports, ""
    if project and private_project:
        counting = counting_in(project, record)
        launcher = launcher_source(project, record, counting)
        pins = pins._replace(unpinned=[name for name in pins.unpinned if name not in {".", *attached_names(project)}])
        imports = ["leakrepro"] if any("import leakrepro" in file.text for file in project.files) else imports
        caveats = [*project_caveats(project, private_project), *_caveats(record, private, pins, withheld, project)]
    else:
        caveats = _caveats(record, private, pins, withheld, None)
    if counting == "time":
        caveats.append("No steps can be counted in this script, so repro.py judges by time, which is less certain.")
    plan = make_plan(record, counting)
    if project and steps_in_a_child(record):
        plan = plan._replace(column="processes")
    meter = meter_source(record, plan, counting, uses_leakrepro="leakrepro" in imports)
    values = {**_values(record, source, pins, variables), "meter": meter, "launcher": launcher, "folder": FOLDER}
    about = f"{record.workload.label}: {record.verdict.label}. {record.verdict.reason}"
    script = render_template("repro.py", **values, about=_comment([about, *caveats]))
    if plan.reported_rate is None:
        return Repro(script, pins, caveats, project=project)
    purpose = f"A regression test for this report: {headline(record)}. It runs in an empty folder."
    if project:
        purpose = (
            f"A regression test for this report: {headline(record)}. It needs the folder {FOLDER} beside it. It tests "
            "the modules that are installed or in the current folder, and takes only the others from there."
        )
    return Repro(script, pins, caveats, render_template("test_leak.py", **values, about=_comment([purpose])), project)


def _comment(paragraphs: list[str]) -> list[str]:
    return [line for text in paragraphs for line in textwrap.wrap(" ".join(literal(text).plain.split()), _WIDTH)]


def _is_notebook(record: Record) -> bool:
    return (record.workload.script or "").lower().endswith(".ipynb")


def _without_package(record: Record) -> Record:
    """A module that uses relative imports cannot be copied into a script, so the script runs it by its name."""
    start, source = parse_start(record.workload.argv), read_source(record.workload.source, drop_main=False)
    if not (record.command and start and start.kind == "module" and source and "." in source.imports):
        return record
    text = f"import runpy\nimport {start.name.partition('.')[0]}\n\n"
    text += f"runpy.run_module({start.name!r}, run_name='__main__', alter_sys=True)\n"
    return replace(record, command=replace(record.command, source=text))


def _obstacle(record: Record) -> str | None:
    # A notebook's source is made from its cells, so how it was launched does not matter.
    if not record.workload.is_command or _is_notebook(record):
        return None
    start = start_of(record.workload)
    if start is None:
        return "the command does more than start one Python script, and a copy of the script would not run the same way"
    if record.server and start.kind == "command":
        return "the command starts a server, which would wait for requests"
    return None


def _variables(record: Record) -> tuple[dict[str, str], list[str]]:
    """Return the variables to set, and the names of those whose values were private."""
    ignored = list(_NOT_FOR_THE_WORKLOAD)
    if record.settings.device == "gpu":
        ignored.append("CUDA_VISIBLE_DEVICES")
    variables = {name: value for name, value in record.environment.items() if name not in ignored} | record.settings.env
    withheld = [name for name, value in variables.items() if HIDDEN.search(value.upper()) or "~/" in value]
    return {name: value for name, value in variables.items() if name not in withheld}, withheld


def _caveats(record: Record, private: Record, pins: Pins, withheld: list[str], project: Project | None) -> list[str]:
    caveats = []
    own = {module.name.partition(".")[0] for module in record.own_modules if not project}
    if needed := sorted({*pins.unpinned, *own}):
        caveats.append(f"repro.py is not standalone: it imports {', '.join(needed)}, which no pin provides.")
    attached = {*(package.name for package in record.own_packages), *map(canonicalize_name, own)}
    attached.update(map(canonicalize_name, attached_names(project) if project else needed))
    if local := [name for name in record.local_packages if name in record.imported and name not in attached]:
        caveats.append(
            f"repro.py also needs {', '.join(local)}, which was installed from a folder, and is neither pinned nor "
            f"attached. To attach it, measure again with --mine {','.join(local)}."
        )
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
    if record.workload.is_command and not project:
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
        "script_argv": _arguments(record),
        "probe_arguments": f"{settings.seed!r}, {settings.threads!r}, {settings.device!r}, {seeded!r}",
        "knobs": _pack([f"{name.replace('-', '_')!r}: {value!r}" for name, value in workload.knobs.items()]),
    }


def _arguments(record: Record) -> list[str]:
    """The command has them as they were typed. A program may have changed its own copy before the probe read it."""
    if not record.workload.is_command:
        return []
    start = parse_start(record.workload.argv)
    return start.arguments if start and not _is_notebook(record) else list(record.workload.arguments)


def _pack(items: list[str]) -> list[str]:
    """Lay the items out as the lines of a list, with as many on each line as fit."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < _WIDTH - 12:
            lines[-1] += f" {item},"
        else:
            lines.append(f"{item},")
    return lines
