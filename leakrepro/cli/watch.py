import contextlib
import importlib
import os
import sys
import threading
import traceback
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from msgspec.structs import replace
from typer.core import TyperCommand

from leakrepro.cli import exits, options
from leakrepro.cli.explain import Explain, Rerun
from leakrepro.cli.notebooks import with_notebooks_last
from leakrepro.cli.outcome import present_run
from leakrepro.errors import BadInputError, LeakreproError, NeverRanError
from leakrepro.views.terminal.console import emit_verbatim, make_console
from leakrepro.workload.options import Options

if TYPE_CHECKING:
    from leakrepro.record.model import Record
    from leakrepro.views.export import Export
    from leakrepro.workload.command import Command

_LAUNCH_SECONDS = 0.15


class WatchCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_notebooks_last(self, ctx, args))


def watch(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND...", help="The command, or a notebook.")
    ] = None,
    pid: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Observe a running job from outside, until --timeout.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop the command after N steps.")] = None,
    device: Annotated[
        options.DeviceChoice | None,
        typer.Option(help="cpu hides the GPUs; gpu needs one, and turns preallocation off. Default: change nothing."),
    ] = None,
    explain: Explain = False,
    rerun: Rerun = False,
    memory_limit: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Kill it at this much host memory, such as 4GiB. Default: no limit."),
    ] = None,
    timeout: options.Timeout = None,
    python: options.Python = None,
    requirements: options.With = None,
    as_of: options.AsOf = None,
    isolated: options.Isolated = False,
    env: options.Env = None,
    mine: options.Mine = None,
    out: options.Out = None,
    plot: options.Plot = None,
    export: options.Export = None,
    json: options.Json = False,
    brief: options.Brief = False,
) -> None:
    """Measure an unmodified command, server or notebook.

    For example: leakrepro watch -- python train.py --epochs 3

    The command keeps its own output and exit status. The verdict goes to standard error.
    """
    from leakrepro.experiments.run import run_workload
    from leakrepro.views.export import parse_exports, update_live
    from leakrepro.workload.command import Command
    from leakrepro.workload.job import RunningJob

    if (pid is None) == (not command):
        raise BadInputError("Give either a command, as in `leakrepro watch -- python train.py`, or --pid N.")
    if rerun and not explain:
        raise BadInputError("--rerun tests what --explain finds. Add --explain.")
    how = options.run_options(
        steps=steps,
        device=device or options.DeviceChoice.cpu,
        memory_limit=memory_limit,
        timeout=timeout,
        python=python,
        requirements=requirements,
        as_of=as_of,
        isolated=isolated,
        env=env,
        mine=mine,
    )
    form = options.json_form(json, brief)
    exports = parse_exports(plot, export)
    if pid is not None:
        if steps or memory_limit or python or requirements or as_of or isolated or env or explain or mine:
            raise BadInputError(
                "--pid only observes. Drop the options that stop the job or change its environment. `attach` explains."
            )
        if any(wanted.format == "pprof" for wanted in exports):
            raise BadInputError("--pid sees no call stacks to export. Use `attach`, and then `show --export`.")
        feed = partial(update_live, exports)
        run = run_workload(RunningJob(pid), how, out, options.live_display(), keeps_saving=True, on_saved=feed)
        present_run(run, make_console(stderr=json), exports, form)
        raise typer.Exit(exits.for_outcome(run.record.outcome))
    workload = Command(command or [], pin_device=device is not None, output="stderr" if json else "inherit")
    raise typer.Exit(_watch_command(workload, replace(how, explain=explain, rerun=rerun), out, exports, form))


def _watch_command(
    workload: "Command", how: Options, out: str | None, exports: list["Export"], json: options.JsonForm
) -> int:
    """Return the command's exit status, even if leakrepro itself fails after the command has started."""
    from leakrepro.experiments.run import run_workload
    from leakrepro.runner.processes.signals import ignore_interrupts
    from leakrepro.views.export import update_live

    status = None
    _import_meanwhile()
    try:
        run = run_workload(workload, how, out, keeps_saving=True, warn=_warn, on_saved=partial(update_live, exports))
        ignore_interrupts()
        status = exits.for_command(run.record)
        present_run(run, make_console(stderr=True), exports, json)
    except (Exception, SystemExit) as error:  # rich exits when its reader has gone
        if status is None:
            never_ran = isinstance(error, NeverRanError)
            if never_ran or workload.exit is None or workload.exit.exit_code is None:
                raise
            status = exits.as_a_shell_gives(workload.exit.exit_code)
        _report_fault(error)
    return status


def _report_fault(error: BaseException) -> None:
    with contextlib.suppress(OSError):
        if isinstance(error, LeakreproError | OSError):
            print(f"leakrepro: {error}", file=sys.stderr)
        elif isinstance(error, Exception):
            traceback.print_exception(error)
    for stream in (sys.stdout, sys.stderr):  # Python exits with 120 if it cannot write what they still hold
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _warn(record: "Record", path: Path) -> None:
    from leakrepro.views.content.summary import early_warning

    emit_verbatim(make_console(stderr=True), f"leakrepro: {early_warning(record)} See: leakrepro show {path}", "yellow")


def _import_meanwhile() -> None:
    """Import the slow analysis and drawing code in the background, to delay neither the command nor the verdict."""
    modules = (
        "leakrepro.experiments.judging",
        "leakrepro.experiments.retest",
        "leakrepro.views.terminal.result",
        "numpy.ma",
    )
    threading.Timer(_LAUNCH_SECONDS, lambda: list(map(importlib.import_module, modules))).start()


def register(app: typer.Typer) -> None:
    # Whatever follows the command's first word is the command's, even without the `--`.
    app.command(cls=WatchCommand, context_settings={"allow_interspersed_args": False})(watch)
