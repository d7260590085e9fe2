from typing import Annotated

import typer

from leakrepro.catalog.search import search
from leakrepro.cli import options
from leakrepro.views.terminal.console import make_console
from leakrepro.views.terminal.scenarios import scenario_as_json, show_list

Words = Annotated[
    list[str] | None, typer.Argument(metavar="[WORD]...", help="Only those whose name or description has every word.")
]
Framework = Annotated[str | None, typer.Option(metavar="NAME", help="Only those on this library, such as torch.")]
Cause = Annotated[str | None, typer.Option(metavar="NAME", help="Only those with this cause, such as retracing.")]


def list_scenarios(
    words: Words = None, framework: Framework = None, cause: Cause = None, json: options.Json = False
) -> None:
    """List the built-in scenarios.

    For example: leakrepro list --framework torch
    """
    scenarios = search(words or [], framework, cause)
    if json:
        options.print_json({"scenarios": [scenario_as_json(scenario) for scenario in scenarios]})
    else:
        show_list(make_console(), scenarios)


def register(app: typer.Typer) -> None:
    app.command("list")(list_scenarios)
