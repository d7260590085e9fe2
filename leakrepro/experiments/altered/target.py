"""Find the Python program that a command line starts, which is the one to alter."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro.errors import BadInputError
from leakrepro.probe.program.distributions import PLAIN_DISK
from leakrepro.probe.program.owners import console_script_module
from leakrepro.probe.program.provider import LAUNCHERS
from leakrepro.record.environment import BuiltEnvironment
from leakrepro.record.start import Start, is_python, parse_start
from leakrepro.source.files import read_or_empty, read_source
from leakrepro.workload import environments
from leakrepro.workload.notebook import script_of_notebook
from leakrepro.workload.options import Options

# Where the interpreter's path is long or has a space, an installer starts it through the shell.
_INTERPRETER = re.compile(r"#!(?:/bin/sh\n'''exec' )?(.*)")


class Target(NamedTuple):
    program: str  # the interpreter, as it was typed or as a command's first line names it
    arguments: list[str]  # the interpreter's arguments; empty for a notebook, which is converted to a script
    cwd: Path
    script: Path | None  # None for a module, until a run has shown where it is
    script_arguments: list[str]
    source: str
    module: str = ""  # what -m names
    is_entry_point: bool = False  # The script is an installer's, and only calls into a package.

    @property
    def is_notebook(self) -> bool:
        return not self.arguments

    @property
    def name(self) -> str:
        return self.module or (self.script.name if self.script else "")

    @property
    def folder(self) -> Path:
        """The folder for a script that takes its place."""
        return self.cwd if self.module or self.is_entry_point or not self.script else self.script.parent

    @property
    def package(self) -> str:
        """The package that the script is in, if it is run with -m."""
        is_package = self.script is not None and self.script.name == "__main__.py"
        return self.module if is_package and not self.module.endswith(".__main__") else self.module.rpartition(".")[0]


class _Unclear(Exception):
    """The command starts some program, but which one cannot be told from its name."""


def find_target(argv: Sequence[str], cwd: Path, mine: Sequence[str] = (), asker: str = "minimize") -> Target:
    """`asker` is the command of leakrepro's that the errors speak of."""
    example = f"as in `leakrepro {asker} -- python train.py`"
    if not argv:
        raise BadInputError(f"Give the command that leaks, {example}.")
    if len(argv) == 1 and argv[0].endswith(".ipynb"):
        return _notebook(cwd / argv[0])
    start = parse_start(argv)
    if start is None:
        raise BadInputError(f"{asker} needs a script straight after `python`, or -m and a module, {example}.")
    try:
        return _started_by(argv, start, cwd, mine)
    except _Unclear:
        raise BadInputError(
            f"{asker} works on one Python program of yours, and cannot tell which one {start.name!r} runs. Start that "
            f"program itself, {example}."
        ) from None


def _started_by(argv: Sequence[str], start: Start, cwd: Path, mine: Sequence[str]) -> Target:
    if start.kind == "command":
        return _command(start, cwd, mine)
    if start.kind == "module":
        _refuse_launcher(start.name, cwd, mine)
        return Target(argv[0], ["-m", start.name, *start.arguments], cwd, None, start.arguments, "", start.name)
    return _script(argv[0], start.name, start.arguments, cwd)


def _script(python: str, name: str, arguments: list[str], cwd: Path) -> Target:
    script = Path(os.path.normpath(cwd / name))
    is_entry_point = console_script_module(str(script), PLAIN_DISK) is not None
    return Target(python, [name, *arguments], cwd, script, arguments, read_source(script), "", is_entry_point)


def _command(start: Start, cwd: Path, mine: Sequence[str]) -> Target:
    path = shutil.which(cwd / start.name if "/" in start.name else start.name)
    if path is None and not start.name.endswith(".py"):
        raise BadInputError(f"There is no program {start.name!r}. Activate its environment, or give its path.")
    python = path and _interpreter_of(read_or_empty(str(path)))
    if not (path and python):
        raise _Unclear
    path = os.path.realpath(path)
    _refuse_launcher(console_script_module(path, PLAIN_DISK) or "", cwd, mine)
    return _script(python, path, start.arguments, cwd)


def _interpreter_of(text: str) -> str | None:
    found = _INTERPRETER.match(text)
    try:
        return next(filter(is_python, shlex.split(found[1]) if found else []), None)
    except ValueError:
        return None


def _refuse_launcher(module: str, cwd: Path, mine: Sequence[str]) -> None:
    top = module.partition(".")[0]
    is_own = top in mine or os.path.exists(cwd / top / "__init__.py") or os.path.exists(cwd / f"{top}.py")
    if not is_own and (top in LAUNCHERS or top in sys.stdlib_module_names):
        raise _Unclear


def interpreter_for(target: Target, options: Options) -> tuple[str, BuiltEnvironment | None]:
    program = target.program
    if target.is_entry_point and options.chooses_environment:  # Its own Python is what the environment is built on.
        program, options = "python", replace(options, python=options.python or program)
    python, built = environments.interpreter_for_command([program, str(target.script or "")], options, target.cwd)
    python = python or shutil.which(program)
    if python is None:
        raise BadInputError(f"There is no program {program!r}. Check the command, or give --python.")
    return os.path.abspath(python), built


def _notebook(path: Path) -> Target:
    """A notebook runs in its own folder, as in Jupyter."""
    path = Path(os.path.normpath(path))
    return Target(sys.executable, [], path.parent, path, [], script_of_notebook(path))
