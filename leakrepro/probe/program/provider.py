"""Find the package that provides a process's command. It is the user's, unless it only launches their code."""

from __future__ import annotations

import os
import re
from typing import Iterable, Iterator, NamedTuple, Sequence

from .distributions import Disk, Installed
from .owners import FRAMEWORKS, console_script_module

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_PYTHON_OPTION = re.compile(r"-[a-zA-Z]*?([cmWX])(.*)", re.DOTALL)  # one of the interpreter's options that take a value
# These run the user's code even where no argument names it, or are helpers that a library starts.
_LAUNCHERS = (
    *FRAMEWORKS, "_pytest", "accelerate", "apache_beam", "celery", "colab_kernel_launcher", "conda", "coverage", "dask",
    "debugpy", "deepspeed", "distributed", "django", "dvc", "fastapi", "fastapi_cli", "flask", "gradio", "granian",
    "gunicorn", "hatch", "horovod", "hypercorn", "ipykernel", "ipykernel_launcher", "IPython", "joblib", "jupyter",
    "jupyter_client", "jupyter_core", "jupyter_server", "jupyterlab", "kedro", "leakrepro", "lightning",
    "lightning_fabric", "loky", "marimo", "memray", "mlflow", "mpi4py", "nbclient", "nbconvert", "notebook", "nox",
    "papermill", "pdm", "pip", "pipenv", "poetry", "pyspark", "pytest", "ray", "rq", "scalene", "snakemake",
    "spyder_kernels", "streamlit", "submitit", "tox", "uvicorn", "waitress", "wandb",
    # and those of the standard library
    "cProfile", "pdb", "profile", "runpy", "trace", "unittest",
)  # fmt: skip
_NAMES_A_MODULE = ("-m", "--module", "-A", "--app", "--pyargs")  # as options of a launcher
_APPLICATION = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_].*")  # as in `uvicorn shop.api:app`
_CODE_FILE = re.compile(r".+\.(py|ipynb)(:.*)?")
_CONFIGURATION = re.compile(r"conf|cfg|settings", re.IGNORECASE)  # Some projects are configured by a Python file.


class Command(NamedTuple):
    module: str  # what `-m` names; empty for a script
    script: str
    arguments: Sequence[str]


def providers(processes: Iterable[tuple[Sequence[str], str]], installed: Installed, leakrepro: str) -> list[str]:
    """Return names for `Owners`, given the command and the folder of this process and of each one above it.

    A worker runs its parent's code, so they all count, up to the first that is not Python or is leakrepro.
    """
    found: list[str] = []
    for depth, (words, cwd) in enumerate(processes):
        if not words or (depth and not _PYTHON.fullmatch(os.path.basename(words[0]))):
            break
        command = _parse(words[1:])
        if command.script:
            # A command is often a link to the script that its package installed.
            command = command._replace(script=os.path.realpath(os.path.join(cwd, command.script)))
        if depth and command.script.startswith(os.path.realpath(leakrepro) + "/"):
            break
        found += [name for name in provider_of(command, cwd, installed) if not _is_here(name, command, cwd, installed)]
    return found


def provider_of(command: Command, cwd: str, installed: Installed) -> list[str]:
    """Return no name if the command is the user's own script, or only launches one."""
    name = command.module or _package_of_script(command.script, installed)
    if not name:
        return []
    program = os.path.basename(name) if name.startswith("/") else name.partition(".")[0]
    if program in _LAUNCHERS:
        launched = _launched_modules(command.arguments, has_markers=program.endswith("pytest"))
        return [module for module in launched if module.partition(".")[0] not in _LAUNCHERS][:1]
    return [] if _names_users_code(command.arguments, cwd, installed.disk) else [name]


def _is_here(module: str, command: Command, cwd: str, installed: Installed) -> bool:
    """Whether `python -m` finds it in the current folder. An installed package of that name is then a stranger."""
    top = module.partition(".")[0]
    is_found = installed.disk.text(f"{cwd}/{top}.py") or "__init__.py" in installed.disk.names(f"{cwd}/{top}")
    return bool(command.module and is_found) and not installed.distribution_of_module(os.path.realpath(cwd), module)


def _package_of_script(script: str, installed: Installed) -> str | None:
    module = console_script_module(script, installed.disk)
    if module:
        return module
    place = installed.place_of(script)
    if place:
        return os.path.splitext(place.inside)[0].replace("/", ".")
    # A package can install a whole script as its command.
    return script if os.path.basename(os.path.dirname(script)) == "bin" else None


def _launched_modules(arguments: Sequence[str], has_markers: bool) -> Iterator[str]:
    """The modules that a launcher is told to run. pytest's -m takes a marker instead."""
    for option, value in _with_options(arguments):
        application = _APPLICATION.fullmatch(value)
        if _CODE_FILE.fullmatch(value) and not _CONFIGURATION.search(option + value):
            return  # The arguments after a script are that script's.
        if option in _NAMES_A_MODULE and not (has_markers and option == "-m"):
            yield value.partition(":")[0]
        elif application:
            yield application.group(1)


def _names_users_code(arguments: Sequence[str], cwd: str, disk: Disk) -> bool:
    for option, value in _with_options(arguments):
        if _CONFIGURATION.search(option + os.path.join(*value.split("/")[-2:])):
            continue
        application = _APPLICATION.fullmatch(value)
        if _CODE_FILE.fullmatch(value):
            files = [value.partition(":")[0]]
        elif application:
            stem = application.group(1).replace(".", "/")
            files = [f"{stem}.py", f"{stem}/__init__.py"]
        else:
            continue
        if any(disk.text(os.path.join(cwd, file)) for file in files):
            return True
    return False


def _with_options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each value, after the option that it may belong to."""
    option = ""
    for word in arguments:
        if not word.startswith("-"):
            yield option, word
            option = ""
        elif "=" in word:
            name, _, value = word.partition("=")
            yield name, value
            option = ""
        else:
            option = word


def _parse(words: Sequence[str]) -> Command:
    """Read what follows `python` in a command."""
    rest = list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        option = _PYTHON_OPTION.fullmatch(rest.pop(0))
        if option:
            value = option.group(2) or (rest.pop(0) if rest else "")
            if option.group(1) in "cm":
                return Command(value if option.group(1) == "m" else "", "", rest)
    return Command("", rest[0] if rest else "", rest[1:])
