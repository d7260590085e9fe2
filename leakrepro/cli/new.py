import os
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from leakrepro.errors import BadInputError
from leakrepro.files import require_writable, write_atomically
from leakrepro.views.console import emit_verbatim, make_console

TEMPLATE = Path(__file__).with_name("scenario.py.template")


def new(name: Annotated[str, typer.Argument(metavar="NAME", help="Written to NAME.py.")]) -> None:
    """Write a working scenario to start from.

    For example: leakrepro new my-leak
    """
    path = Path(f"{name.removesuffix('.py')}.py")
    if not re.fullmatch(r"\w[\w.-]{0,99}\.py", path.name):
        raise BadInputError(f"{name!r} cannot name a scenario. Use up to 100 letters, digits, hyphens and underscores.")
    if os.path.lexists(path):
        raise BadInputError(f"{path} already exists, and was left as it is. Choose another name.")
    require_writable(path, "Choose a writable folder.")
    write_atomically(path, TEMPLATE.read_bytes())
    command = f"leakrepro run {shlex.quote(os.path.join(os.curdir, path))}"
    emit_verbatim(
        make_console(), f"Wrote {path}. Run its leak, then its fix:\n  {command}\n  {command} --variant fixed"
    )


def register(app: typer.Typer) -> None:
    app.command()(new)
