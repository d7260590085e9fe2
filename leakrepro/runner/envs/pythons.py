"""Find an interpreter by its version."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.runner.interpreter import OLDEST_PYTHON, find_python

_VERSION = re.compile(r"\d{1,3}(\.\d{1,3}){0,2}", re.ASCII)
_PROGRAM = re.compile(r"python(\d\.\d+)", re.ASCII)
_MINORS = range(OLDEST_PYTHON[1], 100)
_CONDA_ROOTS = (".conda", "anaconda3", "miniconda3", "miniforge3", "mambaforge", "micromamba", ".local/share/mamba")
_DESCRIBE = """
import json, site, sys
user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
print(json.dumps([sys.executable, "%d.%d.%d" % sys.version_info[:3], user + site.getsitepackages()]))
"""


class NoSuchPythonError(CannotMeasureError):
    pass


class Python(NamedTuple):
    path: str
    version: str
    package_folders: list[str]


def is_version(text: str) -> bool:
    """Whether the text is a version, such as `3.10` or `>=3.9,<3.12`, and not a path."""
    return bool(_VERSION.fullmatch(text)) or text.startswith(tuple("<>=!~"))


def choose_python(given: str | None) -> Python:
    """Find an interpreter by its version or path. The default is the one that runs leakrepro."""
    if given is not None and is_version(given):
        return _find_version(given)
    python = describe_python(find_python(given))
    if python is None:
        raise BadInputError(f"--python: {given} is not a working Python. Give another, or a version such as 3.10.")
    return python


def describe_python(path: str | Path) -> Python | None:
    """Return None if it does not run, like a pyenv shim for a version that is not active."""
    try:
        answer = subprocess.run([path, "-c", _DESCRIBE], input=b"", capture_output=True, timeout=30, check=True)
        return Python(*json.loads(answer.stdout.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None


def _find_version(given: str) -> Python:
    try:
        wanted = SpecifierSet(f"=={given}.*" if _VERSION.fullmatch(given) else given)
    except InvalidSpecifier as error:
        raise BadInputError(f"--python: {given!r} is not a version. Write one like 3.10.") from error
    all_series = (f"3.{minor}" for minor in _MINORS)
    # A series may fit if its first or last release does, or if one of its releases is named, as in 3.10.4.
    fitting = [
        series for series in all_series if f"{series}.0" in wanted or f"{series}.99" in wanted or f"{series}." in given
    ]
    if not fitting:
        raise BadInputError(f"--python: leakrepro cannot measure Python {given}. Use 3.7 or a newer Python 3.")
    running = f"{sys.version_info.major}.{sys.version_info.minor}"
    newest_first = sorted(_installed(), key=lambda found: Version(found[0]), reverse=True)
    for version, path in [(running, Path(sys.executable)), *newest_first]:
        if version in fitting and (python := describe_python(path)) and python.version in wanted:
            return python
    example = given if _VERSION.fullmatch(given) else fitting[0]
    ways = [f"pyenv install {example}", f"conda create -n py{example} -c conda-forge python={example}"]
    if Version(example) >= Version("3.8"):  # uv has no older Python.
        ways.insert(0, f"uv python install {example}")
    message = f"There is no Python {given} on the PATH, or in pyenv, conda or uv. Get it with one of:"
    raise NoSuchPythonError(message, "\n".join(f"  {way}" for way in ways))


def _installed() -> Iterator[tuple[str, Path]]:
    for folder in _folders():
        for path in folder.glob("python3.*"):
            if program := _PROGRAM.fullmatch(path.name):
                yield program[1], path


def _folders() -> list[Path]:
    """Return the folders that may hold an interpreter: those on the PATH, then pyenv's, uv's and conda's."""
    home = Path.home()
    conda_roots = [home / name for name in _CONDA_ROOTS]
    for name in ("MAMBA_ROOT_PREFIX", "CONDA_PREFIX"):
        if root := os.environ.get(name):
            conda_roots.append(Path(root))
    if conda_program := os.environ.get("CONDA_EXE"):
        conda_roots.append(Path(conda_program).parent.parent)
    data_home = Path(os.environ.get("XDG_DATA_HOME") or home / ".local/share")
    collections = [
        Path(os.environ.get("PYENV_ROOT") or home / ".pyenv", "versions"),
        Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or data_home / "uv/python"),
        *(root / "envs" for root in conda_roots),
    ]
    prefixes = [prefix for folder in collections for prefix in sorted(folder.glob("*"), reverse=True)]
    conda_register = home / ".conda" / "environments.txt"
    if os.path.isfile(conda_register):
        prefixes += map(Path, filter(None, conda_register.read_text(errors="replace").splitlines()))
    folders = [*map(Path, os.get_exec_path()), *(prefix / "bin" for prefix in (*prefixes, *conda_roots))]
    return [folder for folder in folders if os.access(folder, os.R_OK | os.X_OK)]
