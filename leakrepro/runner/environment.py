"""The interpreter and environment variables that a scenario runs with."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from leakrepro.errors import BadInputError
from leakrepro.record.model import Settings
from leakrepro.record.secrets import is_distinct, is_listed_variable, is_secret

OLDEST_PYTHON = (3, 7)
REDACTED = "<redacted>"

_METADATA_FOLDER = re.compile(r"([^-]+)-([^-]+?)(?:-py.*)?\.(?:dist|egg)-info$")
_MODULE_PATH = re.compile(r"^(\w+)(?:/(\w+)|\.py,|\.[\w.-]*so,)", re.MULTILINE)
_LOADED_AT_START_UP = {"__main__", "_distutils_hack", "sitecustomize"}  # whatever the program imports
THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS",
    "PJRT_NPROC",
)  # fmt: skip
DEVICE_VARIABLES = {
    "cpu": {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "JAX_PLATFORM_NAME": "cpu"},
    "gpu": {"JAX_PLATFORMS": "", "XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"},
}


def find_python(given: str | None) -> str:
    """Links are left unresolved, since a virtual environment's interpreter is one."""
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


def controlled_variables(settings: Settings) -> dict[str, str]:
    """What leakrepro sets, with the user's --env on top."""
    return {
        "PYTHONHASHSEED": str(settings.seed),
        "PYTHONUNBUFFERED": "1",  # a killed process leaves its last words
        **dict.fromkeys(THREAD_VARIABLES, str(settings.threads)),
        **DEVICE_VARIABLES[settings.device],
        **settings.env,
    }


def recorded_variables(controlled: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if is_listed_variable(name)}
    return redact(dict(sorted({**inherited, **controlled}.items())))


def redact(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: REDACTED if is_secret(name, value, setting=True) else printable(value)
        for name, value in variables.items()
    }


def secret_values(given: Mapping[str, str]) -> set[str]:
    """Of this process's variables, and of those `given` to the run."""
    variables = [*os.environ.items(), *given.items()]
    return {value for name, value in variables if is_secret(name, value, setting=True) and is_distinct(value)}


def without_secret_values(text: str, values: set[str]) -> str:
    """A record does not keep the values of secret variables, so `report` could not find them in a log later."""
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, REDACTED)
    return text


def printable(text: str) -> str:
    """Paths and arguments can hold bytes that are not UTF-8, which JSON cannot."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def write_alias(path: Path, interpreter: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.quote(interpreter)} "$@"\n', errors="surrogateescape")
    path.chmod(0o700)


@functools.lru_cache(maxsize=16)
def _metadata_folders(folders: tuple[str, ...], run: float) -> dict[str, tuple[str, Path]]:
    """Each package's version and metadata, from folder names, which is quick. Kept, as each worker asks again."""
    packages: dict[str, tuple[str, Path]] = {}
    for folder in folders:
        try:
            entries = os.listdir(folder)
        except (OSError, ValueError):
            continue
        for match in filter(None, map(_METADATA_FOLDER.match, entries)):
            name = re.sub(r"[_.]+", "-", printable(match[1])).lower()
            packages.setdefault(name, (printable(match[2]), Path(folder, match[0])))
    return dict(sorted(packages.items()))


def installed_packages(folders: tuple[str, ...], run: float) -> dict[str, str]:
    return {name: version for name, (version, _) in _metadata_folders(folders, run).items()}


def imported_packages(modules: set[str], folders: tuple[str, ...], run: float) -> list[str]:
    """The installed packages that these modules come from."""
    namespaces = {name.partition(".")[0] for name in modules if "." in name}
    loaded = modules - namespaces - _LOADED_AT_START_UP
    found = []
    for name, (_, metadata) in _metadata_folders(folders, run).items() if loaded else ():
        provided = _top_level(metadata)
        if (_modules_in(metadata) if not provided or provided & namespaces else provided) & loaded:
            found.append(name)
    return found


@functools.cache
def _top_level(metadata: Path) -> set[str]:
    return set(_read_metadata(metadata / "top_level.txt").split())


@functools.cache
def _modules_in(metadata: Path) -> set[str]:
    """To two levels, from its list of files, which is slower to read."""
    paths = set(_MODULE_PATH.findall(_read_metadata(metadata / "RECORD")))
    return {module for top, inner in paths for module in (top, f"{top}.{inner}")}


def _read_metadata(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
