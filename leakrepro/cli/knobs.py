"""Turn a scenario's knobs into real flags of the command that names it."""

import inspect
import os
from typing import Any

import typer
from typer.core import TyperCommand

from leakrepro.catalog.knobs import Knob, flag_name
from leakrepro.catalog.scenario import Scenario, builtin_paths, find_scenario
from leakrepro.errors import BadInputError, suggest
from leakrepro.record.model import negated
from leakrepro.views.terminal.console import literal
from leakrepro.views.terminal.scenarios import knob_help

_SCENARIO = "leakrepro.scenario"
_HALVES = "leakrepro.halves"
_KNOBS = "leakrepro.knobs"


def named_scenario(context: typer.Context) -> Scenario:
    scenario: Scenario = context.meta[_SCENARIO]
    return scenario


def given_knobs(context: typer.Context) -> dict[str, object]:
    """Return only the knobs that were typed, so that the rest can come from the variant."""
    knobs: dict[str, object] = context.meta.get(_KNOBS, {})
    return knobs


class KnobCommand(TyperCommand):
    """A command whose first argument names a scenario."""

    def find_scenario(self, argument: str) -> Scenario | None:
        """Return the scenario that `argument` names, or None if it is another kind of argument."""
        if "=" in argument and not argument.endswith(".py"):
            raise BadInputError(
                f"{argument} gives a knob's values, but there is nothing to run. Put a scenario's name before it, "
                f"or a command after `--`, as in `{argument} -- python train.py {{{argument.partition('=')[0]}}}`."
            )
        return find_scenario(argument)

    def has_command(self, ctx: Any, args: list[str]) -> bool:
        """Return whether a command to run was given. The arguments are then its knobs, and name no scenario."""
        return False

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        argument = None if self.has_command(ctx, args) else self._first_argument(ctx, args)
        scenario = None if argument is None else self.find_scenario(argument)
        if scenario is not None:
            ctx.meta[_SCENARIO] = scenario
            # A scenario may be older than an option with the same name as its knob. The knob wins.
            kept = [
                param for param in self.params if param.opts[0][2:] not in scenario.knobs or param.opts[0][0] != "-"
            ]
            self.params = [*_flags_for(scenario), *kept]
            variants = ", ".join(scenario.metadata.variants)
            self.help = literal(f"{self.help}\n\n{scenario.metadata.title}\n\nVariants: {variants}").plain
            args = self._checked_flags(ctx, args, scenario)
        return super().parse_args(ctx, args)

    def _takes_value(self, ctx: Any) -> dict[str, int]:
        """Return how many values follow each option."""
        return {
            flag: 0 if getattr(param, "is_flag", False) else param.nargs
            for param in self.get_params(ctx)
            for flag in (*param.opts, *param.secondary_opts)
            if flag.startswith("-")
        }

    def _first_argument(self, ctx: Any, args: list[str]) -> str | None:
        takes_value = self._takes_value(ctx)
        words = iter(args)
        for word in words:
            if word == "--" or not word.startswith("-"):
                return next(words, None) if word == "--" else word
            flag = word.partition("=")[0]
            if flag not in takes_value:
                raise BadInputError(f"There is no option {flag}. If it is a knob, put it after the scenario's name.")
            for _ in range(takes_value.get(word, 0)):
                next(words, None)
        return None

    def _checked_flags(self, ctx: Any, args: list[str], scenario: Scenario) -> list[str]:
        """Accept underscores for hyphens, and name the nearest flag for a mistyped one."""
        takes_value = self._takes_value(ctx)
        checked: list[str] = []
        words = iter(args)
        for word in words:
            if word == "--":
                return [*checked, word, *words]
            flag, equals, value = word.partition("=")
            if not flag.startswith("--"):
                checked.append(word)
                continue
            flag = flag_name(flag)
            if flag not in takes_value:
                raise BadInputError(f"{scenario.name} has no option {flag}. {suggest(flag, takes_value)}")
            checked.append(flag + equals + value)
            if takes_value[flag] and not equals and (following := next(words, None)) is not None:
                checked.append(following)
        return checked


class ScenarioOrCommand(KnobCommand):
    """What follows `--` is a command to watch, and none of it is leakrepro's to parse."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_HALVES] = args[:end], args[end + 1 :]
        return super().parse_args(ctx, args[:end])


class WorkloadCommand(ScenarioOrCommand):
    """Also accepts `-- NAME` for a scenario or a record, where `--` only ends the options."""

    def has_command(self, ctx: Any, args: list[str]) -> bool:
        return bool(given_command(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        first = "".join(args[end + 1 : end + 2])
        is_file = first.endswith((".py", ".json")) and not os.access(first, os.X_OK)
        if (is_file or first in builtin_paths()) and self._first_argument(ctx, args[:end]) is None:
            ctx.meta[_HALVES] = args, []
            return KnobCommand.parse_args(self, ctx, args)
        return super().parse_args(ctx, args)


def was_typed(context: typer.Context, parameter: str) -> bool:
    source = context.get_parameter_source(parameter)
    return source is not None and source.name == "COMMANDLINE"


def own_arguments(context: typer.Context) -> list[str]:
    return list(context.meta[_HALVES][0])


def given_command(context: typer.Context) -> list[str]:
    return list(context.meta[_HALVES][1])


def _flags_for(scenario: Scenario) -> list[Any]:
    """Build one option for each knob. Typer builds options only from a function's signature, so this makes one up."""
    if not scenario.knobs:
        return []

    def carrier(**_: object) -> None: ...

    parameters = [_parameter_for(index, knob) for index, knob in enumerate(scenario.knobs.values())]
    carrier.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    carrier.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command()(carrier)
    return list(typer.main.get_command(app).params)


def _parameter_for(index: int, knob: Knob) -> inspect.Parameter:
    def remember(context: typer.Context, value: object) -> None:
        if value is not None:
            context.meta.setdefault(_KNOBS, {})[knob.name] = value

    is_switch = knob.kind is bool
    negation = negated(knob.name)
    default = (knob.name if knob.default else negation) if is_switch else knob.default
    option = typer.Option(
        None,
        f"--{knob.name}/--{negation}" if is_switch else f"--{knob.name}",
        metavar=None if is_switch else "|".join(knob.choices) or knob.kind.__name__.upper(),
        help=literal(f"{knob_help(knob)}  [default: {default}]".strip()).plain,
        show_default=False,
        callback=remember,
        expose_value=False,
    )
    annotation = bool | None if is_switch else str | None  # the knob converts its own text
    return inspect.Parameter(f"knob_{index}", inspect.Parameter.KEYWORD_ONLY, default=option, annotation=annotation)
