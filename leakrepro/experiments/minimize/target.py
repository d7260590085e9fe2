"""Find the one script that a command line runs, which is the one to shrink."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from leakrepro.errors import BadInputError
from leakrepro.source.files import read_source
from leakrepro.workload.notebook import script_of_notebook

_PYTHON = re.compile(r"python[\d.]*")
_HARMLESS_OPTIONS = ("-u", "-B")
_EXAMPLE = "as in `leakrepro minimize --out small.py -- python train.py`"


class Target(NamedTuple):
    program: str  # the interpreter, as it was typed
    arguments: list[str]  # the interpreter's arguments; empty for a notebook, which is converted to a script
    cwd: Path
    script: Path
    script_arguments: list[str]
    source: str
    package: str = ""  # the package that the script is in, if it is run with -m

    @property
    def is_notebook(self) -> bool:
        return not self.arguments


def find_target(argv: Sequence[str], cwd: Path) -> Target:
    if not argv:
        raise BadInputError(f"Give the command that leaks, {_EXAMPLE}.")
    if len(argv) == 1 and argv[0].endswith(".ipynb"):
        return _notebook(cwd / argv[0])
    if not _PYTHON.fullmatch(os.path.basename(argv[0])):
        raise BadInputError(
            f"minimize shrinks one Python script, and cannot tell which one {argv[0]!r} runs. Start it with `python`, "
            f"{_EXAMPLE}."
        )
    words = list(argv[1:])
    while words[:1] and words[0] in _HARMLESS_OPTIONS:
        del words[0]
    if words[:1] == ["-m"] and words[1:]:
        script, package = _module(words[1], cwd)
        return Target(argv[0], words, cwd, script, words[2:], read_source(script), package)
    if not words or words[0].startswith("-"):
        raise BadInputError(f"minimize needs a script straight after `python`, {_EXAMPLE}.")
    script = Path(os.path.normpath(cwd / words[0]))
    return Target(argv[0], words, cwd, script, words[1:], read_source(script))


def _module(name: str, cwd: Path) -> tuple[Path, str]:
    """The script that `python -m` runs for that name, and its package."""
    base = cwd.joinpath(*name.split("."))
    for script, package in ((base / "__main__.py", name), (Path(f"{base}.py"), name.rpartition(".")[0])):
        if os.path.isfile(script):
            return script, package
    raise BadInputError(f"{name} is not a module in this folder. minimize shrinks your own script, so give its path.")


def _notebook(path: Path) -> Target:
    """A notebook runs in its own folder, as in Jupyter."""
    path = Path(os.path.normpath(path))
    return Target(sys.executable, [], path.parent, path, [], script_of_notebook(path))
