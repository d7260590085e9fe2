import typer
from msgspec.structs import replace

from leakrepro.cli import exits, options
from leakrepro.cli.explain import Explain
from leakrepro.cli.groups import option_groups
from leakrepro.cli.knobs import WorkloadCommand
from leakrepro.cli.outcome import present_run
from leakrepro.cli.workloads import chosen_workload
from leakrepro.views.terminal.console import make_console
from leakrepro.workload.options import Options


@option_groups(how=options.run_options)
def run(
    context: typer.Context,
    name: options.WorkloadName = None,
    *,
    variant: options.Variant = None,
    how: Options,
    explain: Explain = False,
    out: options.Out = None,
    plot: options.Plot = None,
    json: options.Json = False,
    brief: options.Brief = False,
) -> None:
    """Run a scenario or command; print its memory curve and verdict.

    For example: leakrepro run flax-lstm --vary-length

    `run NAME --help` lists the scenario's knobs too. `run -- COMMAND` runs a command, with its output sent to a log.
    """
    from leakrepro.experiments.run import run_workload
    from leakrepro.views.export import parse_exports

    form = options.json_form(json, brief)
    workload = chosen_workload(context, name, variant, how)
    exports = parse_exports(plot)
    saved = run_workload(workload, replace(how, explain=explain), out, options.live_display())
    present_run(saved, make_console(stderr=json), exports, form)
    raise typer.Exit(exits.for_outcome(saved.record.outcome))


def register(app: typer.Typer) -> None:
    app.command(cls=WorkloadCommand)(run)
