"""The options that several commands share, each declared once."""

import re
import sys
from datetime import date, timedelta
from enum import Enum
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer

from leakrepro.catalog.metadata import MAX_STEPS
from leakrepro.errors import BadInputError
from leakrepro.units import parse_duration, parse_memory_limit
from leakrepro.views.terminal.console import make_console
from leakrepro.views.terminal.progress import show_progress
from leakrepro.workload.options import Options

if TYPE_CHECKING:
    from leakrepro.experiments.run import Display


class DeviceChoice(str, Enum):
    cpu = "cpu"
    gpu = "gpu"


WorkloadName = Annotated[
    str | None,
    typer.Argument(metavar="NAME|FILE.py | -- COMMAND...", help="A scenario from `list`, your own file, or a command."),
]
Variant = Annotated[str | None, typer.Option(metavar="NAME", help="A named set of knobs; `show` lists them.")]
Steps = Annotated[
    int | None, typer.Option(min=1, max=MAX_STEPS, metavar="N", help="Steps to run. Default: the workload's own.")
]
Device = Annotated[DeviceChoice, typer.Option(help="Where to run. There is no fallback from gpu to cpu.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Seeds Python, NumPy and the framework.")]
Threads = Annotated[int, typer.Option(min=1, max=1024, metavar="N", help="Compute threads.")]
MemoryLimit = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="Stop at this much host memory, such as 4GiB. Default: 95% of what is free."),
]
Timeout = Annotated[str | None, typer.Option(metavar="TIME", help="Stop after this long, such as 90 or 5m.")]
Python = Annotated[
    str | None,
    typer.Option(metavar="PATH|VERSION", help="Another interpreter, 3.7 or newer, or a version to build on: 3.10."),
]
With = Annotated[
    list[str] | None,
    typer.Option("--with", metavar="REQUIREMENT", help="Build an environment with this: 'numpy==2.4.0'. Repeatable."),
]
AsOf = Annotated[str | None, typer.Option(metavar="DATE", help="Build an environment of that day's releases.")]
AsReported = Annotated[bool, typer.Option("--as-reported", help="Build the reporter's environment, and run there.")]
Isolated = Annotated[bool, typer.Option("--isolated", help="Build an environment of only what the workload declares.")]
Env = Annotated[list[str] | None, typer.Option(metavar="K=V", help="Set a variable for the run. Repeatable.")]
Mine = Annotated[
    list[str] | None,
    typer.Option(metavar="PACKAGE", help="An installed package that is your own code, and not a library. Repeatable."),
]
Brief = Annotated[bool, typer.Option("--brief", help="With --json: only the answer and the next command, in 4 KB.")]
JsonForm = Literal["whole", "brief"] | None
Out = Annotated[str | None, typer.Option(metavar="PATH", help="The file or folder to save the record in.")]
Plot = Annotated[str | None, typer.Option(metavar="FILE.png|svg", help="Draw the chart as a picture too.")]
Export = Annotated[
    list[str] | None,
    typer.Option(metavar="FORMAT:PATH", help="Save it as pprof, csv, png or svg too: pprof:heap.pb.gz."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]


def parse_env(assignments: list[str] | None) -> dict[str, str]:
    variables = {}
    for assignment in assignments or []:
        if not re.match(r"[A-Za-z_][A-Za-z0-9_]*=", assignment):
            raise BadInputError(f"--env: {assignment!r} is not NAME=VALUE. Write one like MALLOC_ARENA_MAX=2.")
        name, _, variables[name] = assignment.partition("=")
    return variables


def parse_mine(names: list[str] | None) -> list[str]:
    names = [name.strip() for text in names or [] for name in text.split(",")]
    for name in names:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise BadInputError(f"--mine: {name!r} is not a package's name. Give one that `pip list` shows.")
    return names


def parse_date(text: str | None) -> date | None:
    if text is None:
        return None
    try:
        day = date.fromisoformat(text.strip().replace("/", "-"))
    except ValueError as error:
        raise BadInputError(f"--as-of: {text!r} is not a date. Write year, month and day, like 2019-07-23.") from error
    if day > date.today() + timedelta(days=1):
        raise BadInputError(f"--as-of: {day} is in the future. For the newest releases, use --isolated.")
    return day


def environment_options(
    python: Python = None, requirements: With = None, as_of: AsOf = None, isolated: Isolated = False
) -> Options:
    """Read the options that choose a workload's environment."""
    show_progress(make_console(stderr=True))
    return Options(python=python, requirements=requirements or [], as_of=parse_date(as_of), isolated=isolated)


def run_options(
    steps: Steps = None,
    device: Device = DeviceChoice.cpu,
    seed: Seed = 0,
    threads: Threads = 1,
    memory_limit: MemoryLimit = None,
    timeout: Timeout = None,
    python: Python = None,
    requirements: With = None,
    as_of: AsOf = None,
    isolated: Isolated = False,
    as_reported: AsReported = False,
    env: Env = None,
    mine: Mine = None,
) -> Options:
    """Read the options that are shared by every command that runs scenarios."""
    return msgspec.structs.replace(
        environment_options(python, requirements, as_of, isolated),
        steps=steps,
        device="gpu" if device is DeviceChoice.gpu else "cpu",
        seed=seed,
        threads=threads,
        memory_limit=None if memory_limit is None else parse_memory_limit(memory_limit, "--memory-limit"),
        timeout=None if timeout is None else parse_duration(timeout, "--timeout"),
        as_reported=as_reported,
        env=parse_env(env),
        mine=parse_mine(mine),
    )


def live_display() -> "Display":
    """Return a display that draws on stderr, so that stdout holds only the result."""
    import functools

    from leakrepro.views.terminal.live import live_view

    return functools.partial(live_view, make_console(stderr=True))


def json_form(json: bool, brief: bool) -> JsonForm:
    if brief and not json:
        raise BadInputError("--brief shortens what --json prints. Add --json.")
    return "brief" if brief else "whole" if json else None


def print_json(document: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(document) + b"\n")
    sys.stdout.buffer.flush()
