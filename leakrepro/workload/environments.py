"""Choose the interpreter that a workload runs in, and build its environment if the options ask for one."""

import ast
import contextlib
import functools
import importlib.metadata
import logging
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.version import VERSION_PATTERN

from leakrepro.catalog.metadata import Setup, read_metadata
from leakrepro.catalog.selection import Selection
from leakrepro.errors import BadInputError
from leakrepro.record.environment import BuiltEnvironment
from leakrepro.record.model import Record
from leakrepro.runner.envs.build import Interpreter, Recipe, ensure_environment, is_cached
from leakrepro.runner.envs.pythons import NoSuchPythonError, Python, choose_python, is_version
from leakrepro.runner.envs.requirements import combine, same_release, without_credentials
from leakrepro.runner.envs.uv import UninstallableError
from leakrepro.runner.interpreter import find_python
from leakrepro.source.files import MAX_FILE_BYTES, try_parse
from leakrepro.workload.options import Options

log = logging.getLogger(__name__)

_PYTHON_PROGRAM = re.compile(r"python[\d.]*")
_MISSING_MODULE = re.compile(r"No module named '(\w+)'")
# How installers start a console script, in its short and long forms, and a pyenv shim.
_TIED_TO_A_PYTHON = re.compile(rb"^#! ?\S*/python|^#!/bin/sh\n'''exec' |pyenv\" exec ")


def interpreter_for_scenario(selection: Selection, options: Options) -> Interpreter:
    if not _builds(options):
        return Interpreter(options.python)
    scenario = selection.scenario
    needs = scenario.metadata.variants[selection.variant].needs if selection.variant else None
    declared = combine(scenario.dependencies, [needs] if needs else [])
    if options.as_reported:
        return _with_flags(_as_reported(selection, declared, options), options)
    return _build(choose_python(options.python), declared, options)


def interpreter_for_command(argv: Sequence[str], options: Options, cwd: Path | str | None = None) -> Interpreter:
    """Choose a command's interpreter.

    Unless its `python` is None, that folder must come first on the command's PATH.
    """
    if options.as_reported:
        raise BadInputError("--as-reported needs a scenario. For a command, use --with, --as-of and --python.")
    if not _builds(options):
        return Interpreter(options.python and find_python(options.python))
    program = argv[0]
    if os.sep in program and _PYTHON_PROGRAM.fullmatch(os.path.basename(program)):
        raise BadInputError(
            f"{program} would not use the built environment. Start the command with plain `python`, "
            f"and add --python {program}."
        )
    script = next((Path(cwd or "", word) for word in argv if word.endswith(".py")), None)
    source = _read_script(script)
    try:
        declared = read_metadata(source)[0]
    except BadInputError as error:
        raise BadInputError(f"{script}: {error}") from error
    if script and options.isolated and not (declared or options.requirements):
        _refuse_empty_environment(script, source)
    interpreter = _build(choose_python(python_for_command(argv, options)), declared, options)
    _refuse_bypass(program, os.path.dirname(interpreter.python or ""), Path(cwd or ""))
    return interpreter


def python_for_command(argv: Sequence[str], options: Options) -> str | None:
    """Return the Python to build the command's environment on.

    By default, that is the one that it would run in alone.
    """
    return options.python or shutil.which(argv[0] if _PYTHON_PROGRAM.fullmatch(argv[0]) else "python")


def note_environment(record: Record, built: BuiltEnvironment | None) -> Record:
    """Note the built environment in the record, and warn if the workload saw other releases.

    PYTHONPATH, or a script that activates another environment, can put those in front.
    """
    record.built_environment = built
    if built and record.outcome == "crashed" and (missing := _MISSING_MODULE.search(record.ending)):
        record.ending = f"{record.ending.rstrip('.')}. The built environment lacks it. {_how_to_add([missing[1]])}"
    if built is None or not record.packages:
        return record
    wrong = [name for name, version in built.packages.items() if not same_release(record.packages.get(name), version)]
    if wrong:
        seen = ", ".join(f"{name} {record.packages.get(name, 'absent')}" for name in wrong[:3])
        record.warnings.append(f"The workload did not use the built environment's releases. It saw: {seen}.")
    return record


def _builds(options: Options) -> bool:
    by_version = options.python is not None and is_version(options.python)
    return bool(options.requirements or options.as_of or options.as_reported or options.isolated or by_version)


def _build(python: Python, declared: list[str], options: Options) -> Interpreter:
    requirements = combine(declared, options.requirements)
    if options.as_of and not requirements:
        raise BadInputError("--as-of has no packages to date, as the workload declares none. Name them with --with.")
    # A workload that does not say what it needs would otherwise find nothing but --with.
    layered = not (declared or options.as_of or options.isolated)
    return _with_flags(ensure_environment(Recipe(python, requirements, options.as_of, layered)), options)


def _as_reported(selection: Selection, declared: list[str], options: Options) -> Interpreter:
    name, reported = selection.scenario.name, selection.scenario.metadata.reported
    if not (reported.versions or reported.date):
        raise BadInputError(
            f"{name} declares no reporter's versions, so there is nothing for --as-reported to build. "
            "Use --isolated for current releases, or --with and --as-of for others."
        )

    def recipe_for(setup: Setup) -> Recipe:
        python = choose_python(options.python or setup.python or reported.python)
        pins = [f"{package}=={version}" for package, version in setup.versions.items()]
        return Recipe(
            python, combine(declared, pins, options.requirements), options.as_of or setup.date or reported.date
        )

    changed = ", but for the options given" if options.requirements or options.as_of or options.python else ""
    nearest = reported.nearest
    # Once the nearest environment is built, the index is not asked again for the exact versions that it lacked.
    if nearest is None or _may_exist(reported):
        try:
            exact = recipe_for(reported)
            if nearest is None or is_cached(exact) or not is_cached(recipe_for(nearest)):
                basis = "As reported" if reported.versions else "The releases of the report's date"
                return _described(ensure_environment(exact), f"{basis}{changed}.", nearest=False)
        except (UninstallableError, NoSuchPythonError):
            if nearest is None:
                raise
    assert nearest
    wanted = ", ".join(f"{package} {version}" for package, version in reported.versions.items())
    remark = f"The reporter's {wanted} cannot be installed, so the nearest that can stands in{changed}."
    log.info("%s", remark)
    return _described(ensure_environment(recipe_for(nearest)), remark, nearest=True)


def _may_exist(setup: Setup) -> bool:
    """Return whether every version is a valid one.

    A report can name something like "2.0 nightly", which no index has.
    """
    return all(re.fullmatch(VERSION_PATTERN, version, re.VERBOSE | re.I) for version in setup.versions.values())


def _described(interpreter: Interpreter, remark: str, nearest: bool) -> Interpreter:
    assert interpreter.built
    interpreter.built.description = f"{remark} {interpreter.built.description}"
    interpreter.built.nearest = nearest
    return interpreter


def _with_flags(interpreter: Interpreter, options: Options) -> Interpreter:
    assert interpreter.built
    flags = []
    if options.as_reported:
        flags.append("--as-reported")
    if options.isolated:
        flags.append("--isolated")
    for requirement in options.requirements:
        flags += ["--with", without_credentials(requirement)]
    if options.as_of:
        flags += ["--as-of", options.as_of.isoformat()]
    if options.python:
        flags += ["--python", interpreter.built.python.rpartition(".")[0]]
    interpreter.built.flags = flags
    return interpreter


def _read_script(script: Path | None) -> str:
    if script is None or not os.path.isfile(script):
        return ""
    with script.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_FILE_BYTES)


def _refuse_empty_environment(script: Path, source: str) -> None:
    """Raise an error if the script has imports that are sure to fail. Any other import is explained when it fails."""
    tree = try_parse(source)
    statements = tree.body if tree else []
    names = [alias.name for node in statements if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in statements if isinstance(node, ast.ImportFrom) and not node.level]
    modules = dict.fromkeys(name.partition(".")[0] for name in names)
    folders = [script.parent, *map(Path, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))]
    outside = [
        module
        for module in modules
        if module not in sys.stdlib_module_names
        and not any((folder / module).is_dir() or (folder / f"{module}.py").is_file() for folder in folders)
    ]
    if missing := [module for module in outside if module in _installed_packages()]:
        raise BadInputError(
            f"--isolated would build an empty environment, because {script.name} declares no requirements. "
            f"But it imports {', '.join(missing)}. {_how_to_add(missing)}"
        )


@functools.cache
def _installed_packages() -> Mapping[str, list[str]]:
    """Map each imported name to its distributions, whose names can differ: sklearn comes from scikit-learn."""
    return importlib.metadata.packages_distributions()


def _how_to_add(modules: list[str]) -> str:
    flags = " ".join(f"--with {_installed_packages().get(module, [module])[0]}" for module in modules)
    return f"Add {flags}, or list the script's dependencies in a `# /// script` block."


def _refuse_bypass(program: str, folder: str, cwd: Path) -> None:
    """Raise an error if the program is tied to another Python.

    It would be measured there, under this environment's name.
    """
    found = shutil.which(cwd.absolute() / program if os.sep in program else program)
    if found is None or (os.sep not in program and shutil.which(program, path=folder)):
        return
    start = b""
    with contextlib.suppress(OSError), open(found, "rb") as file:
        start = file.read(500)
    if _PYTHON_PROGRAM.fullmatch(program) or _TIED_TO_A_PYTHON.search(start):
        raise BadInputError(
            f"{program} belongs to another Python, so it would not use the built environment. "
            "Start the command with `python` or `python -m`, or add the program's package with --with."
        )
