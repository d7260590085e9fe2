from typing import Annotated, Any

import typer

from leakrepro.catalog.scenario import Scenario, find_scenario
from leakrepro.cli import exits, options
from leakrepro.cli.groups import option_groups
from leakrepro.cli.knobs import ScenarioOrCommand, given_command, given_knobs, was_typed
from leakrepro.cli.notebooks import with_notebooks_last
from leakrepro.errors import BadInputError
from leakrepro.workload.options import Options

_EXITS = {
    "passed": exits.MEASURED,
    "failed": exits.CHECK_FAILED,
    "invalid": exits.BAD_INPUT,
    "interrupted": exits.INTERRUPTED,
}


class CheckCommand(ScenarioOrCommand):
    """Its argument may name a configured check."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_notebooks_last(self, ctx, args))

    def find_scenario(self, argument: str) -> Scenario | None:
        from leakrepro.experiments.check.definition import names_a_scenario

        return find_scenario(argument) if names_a_scenario(argument) else None


def _text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def rule_options(
    variant: options.Variant = None,
    expect: Annotated[
        str | None, _text("LABEL", "no-leak (the default), any, leak, plateau, stable or oversized.")
    ] = None,
    max_peak: Annotated[str | None, _text("SIZE", "Fail if resident memory peaks above this.")] = None,
    max_gpu_peak: Annotated[str | None, _text("SIZE", "Fail if the GPU's allocator peaks above this.")] = None,
    max_gpu_driver_peak: Annotated[str | None, _text("SIZE", "The same, for the GPU driver's figure.")] = None,
    max_growth: Annotated[str | None, _text("SIZE", "Fail if it grows by more than this a step.")] = None,
    tolerance: Annotated[str | None, _text("N%", "Allowed over the baseline, plus noise. Default: 5%.")] = None,
    max_steps: Annotated[str | None, _text("N", "The most steps for a repeated run. Default: 16 x --steps.")] = None,
    rerun: Annotated[
        bool | None, typer.Option(help="Allow more than one run. Default: for scenarios, not for commands.")
    ] = None,
    explain: Annotated[
        bool | None, typer.Option(help="Find what keeps the memory, and the line to change. Default: for commands.")
    ] = None,
    allow: Annotated[
        list[str] | None, _text("HOLDER|FILE:LINE", "Accept the growth of that holder or line. Repeat it for more.")
    ] = None,
) -> dict[str, Any]:
    """Return the keys of a check that were given as flags."""
    given = {name.replace("_", "-"): value for name, value in locals().items() if value not in (None, [], ())}
    from leakrepro.experiments.check.definition import read_keys

    return read_keys(given, prefix="--")


@option_groups(rules=rule_options, how=options.run_options)
def check(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME|FILE.py|FILE.ipynb]", help="A configured check, a scenario or a notebook."),
    ] = None,
    *,
    config: Annotated[str | None, _text("FILE", "The checks. Default: the nearest pyproject.toml.")] = None,
    catalog: Annotated[bool, typer.Option("--catalog", help="Check each variant's expected verdict.")] = False,
    shard: Annotated[str | None, _text("I/N", "Run only this part of the checks, such as 1/4.")] = None,
    rules: dict[str, Any],
    baseline: Annotated[str | None, _text("FILE", "Default: leakrepro-baseline.json, if it exists.")] = None,
    update_baseline: Annotated[bool, typer.Option("--update-baseline", help="Measure and save the baseline.")] = False,
    no_baseline: Annotated[bool, typer.Option("--no-baseline", help="Do not compare with the baseline.")] = False,
    how: Options,
    out: Annotated[str | None, _text("DIR", "The folder for the attachments of failed checks.")] = None,
    junit: Annotated[str | None, _text("FILE", "Write the results as JUnit XML too.")] = None,
    json: options.Json = False,
) -> None:
    """Fail if a workload leaks, or outgrows its limits or its baseline.

    For example: leakrepro check --steps 200 --max-peak 4GiB -- python train.py

    Alone, it runs every check in pyproject.toml, and flags override their keys. `check -- COMMAND` checks a command.

    Exits with 0 if all pass, 1 on a regression, 2 on bad configuration, 3 if something could not be measured.
    """
    from leakrepro.cli.check_outputs import Outputs
    from leakrepro.experiments.check.gate import run_checks, sum_up
    from leakrepro.experiments.check.plan import choose_baseline, plan_catalog, plan_checks, take_shard

    # Both have `rerun` and `explain`. The flags for those are in `rules`, so `rules` wins.
    overrides = _typed_options(context, how) | rules
    if knobs := given_knobs(context):
        overrides["knobs"] = knobs
    if command := given_command(context):
        overrides["command"] = command
    if config is not None and (catalog or command):
        raise BadInputError(f"--config does not go with {'--catalog' if catalog else 'a command'}. Leave one out.")
    if no_baseline and (update_baseline or baseline):
        raise BadInputError("--no-baseline does not go with --baseline or --update-baseline. Leave one out.")
    plan = plan_catalog(name, overrides) if catalog else plan_checks(name, config, overrides)
    checks = plan.checks if shard is None else take_shard(plan.checks, shard)
    against = None if no_baseline else choose_baseline(plan, baseline, update_baseline)

    outputs = Outputs(out, junit, json)
    for checked in run_checks(checks, against, update_baseline, options.live_display()):
        outputs.add(checked)
    gate = sum_up([checked.result for checked in outputs.checks], shard)
    outputs.finish(gate)
    raise typer.Exit(_EXITS.get(gate.status, exits.CANNOT_MEASURE))


def _typed_options(context: typer.Context, how: Options) -> dict[str, Any]:
    """Return only the options that were typed, so that the rest can come from the configuration."""
    return {name: getattr(how, name) for name in how.__struct_fields__ if was_typed(context, name)}


def register(app: typer.Typer) -> None:
    app.command(cls=CheckCommand)(check)
