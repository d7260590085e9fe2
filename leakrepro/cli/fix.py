import importlib.util
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from leakrepro.cli import exits, options, series
from leakrepro.cli.groups import option_groups
from leakrepro.cli.knobs import WorkloadCommand, given_command, was_typed
from leakrepro.cli.outcome import print_result
from leakrepro.cli.sandbox import Network, Unprotected, require_consent
from leakrepro.cli.workloads import chosen_workload
from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.units import parse_duration
from leakrepro.views.terminal.console import emit_verbatim, make_console
from leakrepro.workload.options import Options

if TYPE_CHECKING:
    from leakrepro.experiments.fix.trials.programs import Program


@option_groups(how=options.run_options)
def fix(
    context: typer.Context,
    name: options.WorkloadName = None,
    *,
    out: Annotated[str, typer.Option(metavar="FILE", help="Where to write the patch.")] = "fix.patch",
    trying: Annotated[
        str | None, typer.Option("--try", metavar="FILE", help="Prove this patch, and look for no other.")
    ] = None,
    time_budget: Annotated[str, typer.Option(metavar="TIME", help="Start no new run after this long.")] = "10m",
    variant: options.Variant = None,
    how: Options,
    network: Network = False,
    unprotected: Unprotected = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the patch that --out names.")] = False,
    json: options.Json = False,
    brief: options.Brief = False,
) -> None:
    """Try fixes for a leak, and write a patch that is proven.

    For example: leakrepro fix --out fix.patch -- python train.py

    A patch is proven if the leak is gone, the peak is no higher, and the program computes the same. Your files are
    never changed. It exits with 1 if nothing is proven. After Ctrl-C, the same command resumes.
    """
    if importlib.util.find_spec("libcst") is None:
        raise CannotMeasureError("fix needs libcst. Install it with `pip install libcst`.")
    from leakrepro.experiments.fix import run
    from leakrepro.record.storage import choose_destination, fresh_name, save_document
    from leakrepro.runner.sandbox import why_unavailable
    from leakrepro.runner.variables import DEVICE_VARIABLES
    from leakrepro.views.content.fix import fix_result
    from leakrepro.views.terminal.fix import show_fix

    if trying is not None and was_typed(context, "out"):
        raise BadInputError("--try proves a patch that you have, so none is written. Leave out --out.")
    budget, program = parse_duration(time_budget, "--time-budget"), _program(context, name, variant, how)
    form = options.json_form(json, brief)
    if was_typed(context, "device") and not program.is_scenario:
        how = replace(how, env=DEVICE_VARIABLES[how.device] | how.env)
    path = choose_destination(None, fresh_name("fix"))
    risk = "The program is run several times, with changes, and could change any file or service that it uses"
    require_consent(why_unavailable(), risk, "--unprotected", unprotected)
    given = None if trying is None else Path(os.path.expanduser(trying))
    result = run.fix(run.Request(program, how, Path(os.path.expanduser(out)), given, budget, force, network))
    result.command = series.typed_command(context)
    try:
        if json:
            print_result(fix_result(result), form, path)
        else:
            show_fix(make_console(), result)
    finally:
        save_document(result, path)
    emit_verbatim(make_console(stderr=True), f"Saved to {path}. `leakrepro report` makes a bug report of it.", "dim")
    if result.stop == "interrupted":
        raise typer.Exit(exits.INTERRUPTED)
    raise typer.Exit(exits.MEASURED if result.proven else exits.CHECK_FAILED)


def _program(context: typer.Context, name: str | None, variant: str | None, how: Options) -> "Program":
    from leakrepro.experiments.altered.target import find_target
    from leakrepro.experiments.fix.trials.programs import CommandProgram, ScenarioProgram
    from leakrepro.workload.scenario import ScenarioWorkload

    command = given_command(context)
    if any(word.endswith(".ipynb") for word in command[:1]):
        raise BadInputError("fix patches scripts, and not notebooks. Convert it with `jupyter nbconvert --to script`.")
    workload = chosen_workload(context, name, variant, how)
    if isinstance(workload, ScenarioWorkload):
        return ScenarioProgram(workload)
    return CommandProgram(find_target(command, Path.cwd(), how.mine, "fix"))


def register(app: typer.Typer) -> None:
    app.command(cls=WorkloadCommand)(fix)
