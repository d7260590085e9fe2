from typing import Annotated

import typer

from leakrepro.cli import exits, options
from leakrepro.cli.outcome import present_run
from leakrepro.units import parse_duration
from leakrepro.views.terminal.console import make_console
from leakrepro.workload.options import Options


def attach(
    pid: Annotated[int, typer.Argument(min=1, metavar="PID", help="A running Python process.")],
    timeout: Annotated[str, typer.Option(metavar="TIME", help="How long to measure, such as 90 or 5m.")] = "30s",
    explain: Annotated[bool, typer.Option(help="Find what keeps the memory, and the line to change.")] = True,
    mine: options.Mine = None,
    out: options.Out = None,
    plot: options.Plot = None,
    json: options.Json = False,
    brief: options.Brief = False,
) -> None:
    """Measure a job that is already running, from inside, and then leave it.

    For example: leakrepro attach 4242 --timeout 30s

    The job needs no leakrepro of its own, and is never limited or ended. Before Python 3.14 this needs gdb and memray,
    and the job waits for a few seconds while gdb gets in.
    """
    from leakrepro.experiments.run import run_workload
    from leakrepro.views.export import parse_exports
    from leakrepro.workload.attached import AttachedJob

    form = options.json_form(json, brief)
    how = Options(timeout=parse_duration(timeout, "--timeout"), explain=explain, mine=options.parse_mine(mine))
    exports = parse_exports(plot)
    run = run_workload(AttachedJob(pid), how, out, options.live_display(), keeps_saving=True)
    present_run(run, make_console(stderr=json), exports, form)
    raise typer.Exit(exits.for_outcome(run.record.outcome))


def register(app: typer.Typer) -> None:
    app.command()(attach)
