import os
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from leakrepro.catalog.conversion import Conversion, scenario_from
from leakrepro.errors import BadInputError
from leakrepro.files import require_writable, write_atomically
from leakrepro.source.files import parse_source, read_source
from leakrepro.views.terminal.console import emit_verbatim, make_console

TEMPLATE = Path(__file__).with_name("scenario.py.template")


Script = Annotated[
    Path | None,
    typer.Option("--from", metavar="SCRIPT", help="Start from this script, whose last top-level loop gives the steps."),
]


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Written to NAME.py.")], script: Script = None
) -> None:
    """Write a working scenario to start from.

    For example: leakrepro new my-leak
    """
    path = Path(f"{name.removesuffix('.py')}.py")
    if not re.fullmatch(r"\w[\w.-]{0,99}\.py", path.name):
        raise BadInputError(f"{name!r} cannot name a scenario. Use up to 100 letters, digits, hyphens and underscores.")
    if os.path.lexists(path):
        raise BadInputError(f"{path} already exists, and was left as it is. Choose another name.")
    require_writable(path, "Choose a writable folder.")
    command = f"leakrepro run {shlex.quote(os.path.join(os.curdir, path))}"
    if script is None:
        write_atomically(path, TEMPLATE.read_bytes())
        advice = f"Run its leak, then its fix:\n  {command}\n  {command} --variant fixed"
    else:
        converted = _convert(script, path)
        write_atomically(path, converted.source.encode())
        advice = (
            f"A step is one pass of the loop on line {converted.loop_line} of {script}.\n"
            f"Check that it still leaks, then fill in the block at its top:\n  {command} --explain"
        )
    emit_verbatim(make_console(), f"Wrote {path}. {advice}")


def _convert(script: Path, path: Path) -> Conversion:
    source = read_source(script)
    parse_source(source, script)
    try:
        return scenario_from(source, title=path.stem)
    except BadInputError as error:
        raise BadInputError(f"{script} cannot become a scenario: {error}") from error
    except SyntaxError as error:
        raise BadInputError(
            f"{script} cannot become a scenario: its code is not valid inside a function ({error.msg}). Change that."
        ) from error


def register(app: typer.Typer) -> None:
    app.command()(new)
