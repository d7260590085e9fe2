"""Choose the workload for a command line. This is the only place where a command tells the kinds apart."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import typer

from leakrepro.cli.knobs import given_command, given_knobs, named_scenario, was_typed
from leakrepro.errors import BadInputError
from leakrepro.workload.options import Options

if TYPE_CHECKING:
    from leakrepro.workload.base import Workload


def chosen_workload(
    context: typer.Context,
    name: str | None,
    variant: str | None,
    how: Options,
    knobs: Mapping[str, Sequence[str]] | None = None,
) -> "Workload":
    """Return the scenario that `name` names, or else the command after `--`, whose placeholders `knobs` fill."""
    command = given_command(context)
    if (name is None) == (not command):
        raise BadInputError("Give either a scenario, or a command after `--`, as in `-- python train.py`.")
    if command:
        return command_workload(context, command, how, knobs)
    from leakrepro.workload.scenario import ScenarioWorkload

    return ScenarioWorkload(named_scenario(context), variant, given_knobs(context), how.memory_limit)


def command_workload(
    context: typer.Context, argv: list[str], how: Options, knobs: Mapping[str, Sequence[str]] | None = None
) -> "Workload":
    from leakrepro.workload.command import Command

    if was_typed(context, "variant") or (how.seed, how.threads) != (Options().seed, Options().threads):
        raise BadInputError("--variant, --seed and --threads are for scenarios. A command sets its own.")
    return Command(argv, knobs=knobs, memory_limit=how.memory_limit, pin_device=was_typed(context, "device"))
