from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from msgspec.structs import replace

from leakrepro.catalog.scenario import Scenario
from leakrepro.cli import exits, options, series
from leakrepro.cli.groups import option_groups
from leakrepro.cli.knobs import WorkloadCommand, given_command
from leakrepro.cli.notebooks import with_notebooks_as_sides
from leakrepro.cli.sandbox import InPlace, with_sandbox
from leakrepro.cli.show import names_a_record
from leakrepro.cli.workloads import chosen_workload, command_workload
from leakrepro.errors import BadInputError
from leakrepro.workload.options import Options

if TYPE_CHECKING:
    from leakrepro.record.comparison import Comparison
    from leakrepro.workload.base import Workload

MAX_REPEAT = 50


class CompareCommand(WorkloadCommand):
    """Its arguments may also be records, or the knobs of --before and --after."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_notebooks_as_sides(self, ctx, args))

    def find_scenario(self, argument: str) -> Scenario | None:
        return None if names_a_record(argument) else super().find_scenario(argument)

    def has_command(self, ctx: Any, args: list[str]) -> bool:
        if super().has_command(ctx, args):
            return True
        has_side = any(word.partition("=")[0] in ("--before", "--after") for word in args)
        return has_side and "=" in (self._first_argument(ctx, args) or "")


@option_groups(how=options.run_options)
def compare(
    context: typer.Context,
    what: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME|FILE.py|VARIANT|KNOB=A,B|RECORD",
            help="A scenario and some of its variants (default: all), the knobs of a command, or saved records.",
        ),
    ] = None,
    *,
    before: Annotated[str | None, typer.Option(metavar="'COMMAND'", help="The command before a change.")] = None,
    after: Annotated[str | None, typer.Option(metavar="'COMMAND'", help="The command after it.")] = None,
    commits: Annotated[
        tuple[str, str] | None, typer.Option(metavar="A B", help="Run it at two commits of this repository.")
    ] = None,
    repeat: Annotated[
        int, typer.Option(min=1, max=MAX_REPEAT, metavar="N", help="Run each N times, to see the spread.")
    ] = 1,
    explain: Annotated[bool, typer.Option("--explain", help="Also say which part of the peak changed.")] = False,
    in_place: InPlace = False,
    how: Options,
    out: options.Out = None,
    plot: options.Plot = None,
    json: options.Json = False,
    brief: options.Brief = False,
) -> None:
    """Say whether a fix works, and what it costs in time.

    \b
    For example:
      leakrepro compare cache=on,off -- python train.py --cache {cache}
      leakrepro compare --before 'python old.py' --after 'python new.py'
      leakrepro compare --commits main my-fix -- python train.py
      leakrepro compare flax-lstm vary-length pad
      leakrepro compare old.ipynb new.ipynb
      leakrepro compare before.json after.json

    A scenario's knobs that are given as flags apply to every variant.
    """
    from leakrepro.record.storage import choose_destination, fresh_name
    from leakrepro.views.content.comparison import comparison_result
    from leakrepro.views.export import parse_exports

    words = what or []
    form = options.json_form(json, brief)
    exports = parse_exports(plot)
    how = replace(how, explain=explain, sandboxed=not in_place)
    path = choose_destination(out, fresh_name("comparison"))
    if before is not None or after is not None:
        if before is None or after is None:
            raise BadInputError("--before and --after go together. Give both, each with its command in quotes.")
        if commits or given_command(context):
            raise BadInputError("--before and --after are the two commands. Leave out --commits and what follows `--`.")
        comparison = _compare_commands(context, {"before": before, "after": after}, words, how, repeat)
    elif not (words or given_command(context)):
        raise BadInputError("Give a scenario, saved records or a command after `--`. `compare --help` has examples.")
    elif given_command(context) or not names_a_record(words[0]):
        comparison = _compare_workload(context, words, commits, how, repeat)
    elif repeat != 1 or commits or how != Options(sandboxed=True):
        raise BadInputError("Saved records are not run again, so options for running do not apply. Leave them out.")
    else:
        comparison = _compare_records(words, path)
    comparison.command = series.typed_command(context)
    series.deliver(comparison_result(comparison), path, exports, form)
    raise typer.Exit(exits.for_outcome(comparison.outcome))


def _compare_records(words: list[str], out: Path) -> "Comparison":
    from leakrepro.experiments.compare import compare_records

    records = [Path(word).expanduser() for word in words]
    if out.resolve() in (record.resolve() for record in records):
        raise BadInputError(f"{out} is one of the records to compare, so it stays. Give another --out.")
    return compare_records(records)


def _compare_commands(
    context: typer.Context, texts: dict[str, str], words: list[str], how: Options, repeat: int
) -> "Comparison":
    from leakrepro.workload.command import split_command
    from leakrepro.workload.placeholders import read_values, require_match

    commands = {side: split_command(text, f"--{side}") for side, text in texts.items()}
    if any("=" not in word for word in words):
        raise BadInputError("--before and --after each take one command. Put it in quotes: --before 'python old.py'.")
    knobs = read_values(words)
    require_match(list(commands.values()), list(knobs))
    sides = {side: command_workload(context, argv, how, knobs) for side, argv in commands.items()}
    how = with_sandbox(how, max(sides.values(), key=lambda side: bool(side.why_no_sandbox())))
    return _compare_two(" and ".join(side.label for side in sides.values()), sides, words, how, repeat)


def _compare_workload(
    context: typer.Context, words: list[str], commits: tuple[str, str] | None, how: Options, repeat: int
) -> "Comparison":
    from leakrepro.experiments.compare import compare_workloads
    from leakrepro.experiments.variants import every_combination, line_up
    from leakrepro.workload.placeholders import read_values, require_match

    name, knobs = None, {}
    if command := given_command(context):
        require_match([command], list(knobs := read_values(words)))
    else:
        name, *words = words
    workload = chosen_workload(context, name, None, how, knobs)
    if commits and name and words:
        raise BadInputError(
            f"--commits runs one variant of {name}. Set its knobs with flags, and leave out {words[0]}."
        )
    if commits:
        return _compare_commits(workload, commits, words, how, repeat)
    how = with_sandbox(how, workload)
    contenders = line_up(workload, words, how) if workload.variants else every_combination(workload, knobs, how)
    return compare_workloads(workload.title, contenders, repeat, options.live_display(), series.announce)


def _compare_commits(
    workload: "Workload", revisions: tuple[str, str], words: list[str], how: Options, repeat: int
) -> "Comparison":
    from leakrepro.workload.commit import AtCommit
    from leakrepro.workload.git import display_name, find_repository

    repository = find_repository()
    commits = {repository.resolve(revision): revision for revision in revisions}
    cautions = repository.cautions()
    if len(commits) < 2:
        raise BadInputError(
            " ".join([f"--commits: {' and '.join(revisions)} are the same commit. Give two.", *cautions])
        )
    sides = {display_name(name, commit): AtCommit(workload, repository, commit) for commit, name in commits.items()}
    comparison = _compare_two(workload.label, sides, words, with_sandbox(how, workload, at_commits=True), repeat)
    comparison.warnings += cautions
    return comparison


def _compare_two(
    title: str, sides: "Mapping[str, Workload]", words: list[str], how: Options, repeat: int
) -> "Comparison":
    from leakrepro.experiments.compare import compare_workloads
    from leakrepro.experiments.variants import before_and_after

    for word in words:
        if "," in word:
            raise BadInputError(
                f"{word} has several values, but this compares {' with '.join(sides)}. Give the knob one value."
            )
    return compare_workloads(title, before_and_after(sides, how), repeat, options.live_display(), series.announce)


def register(app: typer.Typer) -> None:
    app.command(cls=CompareCommand)(compare)
