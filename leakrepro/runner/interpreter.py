"""Check and name the Python interpreter that a workload is to run on. `envs/` finds and builds other ones."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from leakrepro.errors import BadInputError

OLDEST_PYTHON = (3, 7)


def find_python(given: str | None) -> str:
    """Return the path that --python names. A link is not resolved, as a virtual environment's interpreter is one."""
    if given is None:
        return sys.executable
    path = os.path.expanduser(given)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    advice = "Give the path of a Python interpreter, or of a virtual environment."
    if found is None:
        raise BadInputError(f"--python: there is no program {given!r}. {advice}")
    command = [found, "-c", "import sys; sys.stdout.write('python %d %d' % sys.version_info[:2])"]
    try:
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BadInputError(f"--python: {given} does not start ({error}). {advice}") from error
    version = re.search(rb"python (\d+) (\d+)$", answer.stdout)
    if version is None:
        detail = answer.stderr.decode(errors="replace")[-500:]
        raise BadInputError(f"--python: {given} is not a working Python. {advice}", detail)
    if (int(version[1]), int(version[2])) < OLDEST_PYTHON:
        raise BadInputError(f"--python: {given} is Python {int(version[1])}.{int(version[2])}. Use 3.7 or newer.")
    return os.path.abspath(found)


def install_command(python: str, requirements: list[str]) -> str:
    return shlex.join([python, "-m", "pip", "install", *requirements])


def write_alias(path: Path, interpreter: str) -> None:
    """Write a script at `path` that runs `interpreter`. A link would lose the interpreter's virtual environment."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.quote(interpreter)} "$@"\n', errors="surrogateescape")
    path.chmod(0o700)
