import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leakrepro.catalog.scenario import builtin_paths, find_scenario
from leakrepro.cli import options
from leakrepro.errors import BadInputError
from leakrepro.views.terminal.console import make_console
from leakrepro.views.terminal.scenarios import scenario_as_json, show_scenario

if TYPE_CHECKING:
    from leakrepro.views.content.result import Result


def names_a_record(argument: str) -> bool:
    if argument in builtin_paths() or argument.lower().endswith(".py"):
        return False
    return argument.lower().endswith(".json") or os.sep in argument or os.path.isfile(argument)


def show(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME|RECORD|FOLDER]",
            help="A scenario, a saved result, or the folder of a job's nodes. Default: the latest result.",
        ),
    ] = None,
    plot: options.Plot = None,
    export: options.Export = None,
    json: options.Json = False,
    brief: options.Brief = False,
) -> None:
    """Explain a scenario, or draw a saved result again.

    For example: leakrepro show run.json --plot curve.png
    """
    form = options.json_form(json, brief)
    if target is None:
        from leakrepro.record.storage import latest_document

        _show_result(latest_document(), plot, export, form)
        return
    if names_a_record(target) or (os.path.isdir(target) and target not in builtin_paths()):
        _show_result(Path(target), plot, export, form)
        return
    scenario = find_scenario(target)
    if plot is not None:
        raise BadInputError(f"--plot draws a record, and {target} is a scenario. Use `run {target} --plot {plot}`.")
    if export:
        raise BadInputError(f"--export needs a record, and {target} is a scenario. Use `run {target}` first.")
    if brief:
        raise BadInputError(f"--brief needs a record, and {target} is a scenario. Use `run {target} --json --brief`.")
    if json:
        options.print_json(scenario_as_json(scenario))
    else:
        show_scenario(make_console(), scenario)


def _load(path: Path) -> "Result":
    if path.is_dir():
        from leakrepro.experiments.cluster import read_folder
        from leakrepro.views.content.cluster import cluster_result

        return cluster_result(read_folder(path))
    from leakrepro.views.content.kinds import load_result

    return load_result(path)


def _show_result(path: Path, plot: str | None, export: list[str] | None, json: options.JsonForm) -> None:
    from leakrepro.cli.outcome import print_result, save_exports
    from leakrepro.record.fix import Fix
    from leakrepro.views.export import FORMATS, parse_exports
    from leakrepro.views.terminal.fix import show_fix
    from leakrepro.views.terminal.result import show_result

    if path.is_dir() and (plot is not None or export):
        raise BadInputError(f"--plot and --export need one record, and {path} is a folder. Give one of its files.")
    result = _load(path)
    exports = parse_exports(plot, export)
    # A fix has one run with a problem, so that is the one to export.
    has_one_run = result.only_run or isinstance(result.document, Fix)
    if not has_one_run and any(FORMATS[wanted.format].needs_one_run for wanted in exports):
        raise BadInputError(f"--export needs the record of one run, and {path} has several. Give one of its runs.")
    console = make_console(stderr=bool(json))
    if json:
        print_result(result, json, path)
    elif isinstance(result.document, Fix):
        show_fix(console, result.document)
    else:
        show_result(console, result)
    save_exports(result, exports, console)


def register(app: typer.Typer) -> None:
    app.command()(show)
