import typer

from leakrepro.cli import options
from leakrepro.views.terminal.console import make_console


def doctor(python: options.Python = None, json: options.Json = False) -> None:
    """Say what this machine can measure and run.

    For example: leakrepro doctor --python .venv/bin/python
    """
    from leakrepro.runner.capabilities import find_capabilities
    from leakrepro.views.terminal.doctor import show_capabilities

    capabilities = find_capabilities(python)
    if json:
        options.print_json(capabilities)
    else:
        show_capabilities(make_console(), capabilities)


def register(app: typer.Typer) -> None:
    app.command()(doctor)
