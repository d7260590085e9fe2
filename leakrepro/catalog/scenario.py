"""Find a scenario file and read it."""

import ast
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from leakrepro.catalog.knobs import Knob, Value, flag_name, read_knobs
from leakrepro.catalog.metadata import Metadata, read_metadata
from leakrepro.errors import BadInputError, suggest
from leakrepro.source.files import parse_source, read_source
from leakrepro.units import parse_size


class Scenario(NamedTuple):
    name: str
    path: Path
    builtin: bool
    source: str
    dependencies: list[str]
    metadata: Metadata
    knobs: dict[str, Knob]

    def knob(self, name: str) -> Knob:
        if flag_name(name) not in self.knobs:
            raise BadInputError(f"{self.name} has no knob {name!r}. {suggest(flag_name(name), self.knobs)}")
        return self.knobs[flag_name(name)]

    def check_knobs(self, given: Mapping[str, object]) -> dict[str, Value]:
        return {flag_name(name): self.knob(name).check(value) for name, value in given.items()}


def builtin_paths() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    # The scenarios are inside the package once it is installed, and beside it in a checkout.
    folder = package / "scenarios" if (package / "scenarios").is_dir() else package.parent / "scenarios"
    return {flag_name(path.stem): path for path in sorted(folder.glob("*.py"))}


def builtin_scenarios() -> list[Scenario]:
    return [_read_scenario(path, builtin=True) for path in builtin_paths().values()]


def find_scenario(name_or_path: str, base: Path | None = None) -> Scenario:
    """Find a built-in scenario by its name, or a scenario file by its path from `base`."""
    builtins = builtin_paths()
    if flag_name(name_or_path) in builtins:
        return _read_scenario(builtins[flag_name(name_or_path)], builtin=True)
    path = (base or Path()) / os.path.expanduser(name_or_path)
    if name_or_path.lower().endswith(".py") or os.sep in name_or_path:
        return _read_scenario(path, builtin=False)
    own_file = f"{name_or_path}.py"
    advice = f"Did you mean ./{own_file}?" if os.path.isfile(f"{path}.py") else suggest(name_or_path, builtins)
    raise BadInputError(f"There is no scenario {name_or_path!r}. {advice}")


def _read_scenario(path: Path, *, builtin: bool) -> Scenario:
    source = read_source(path)
    tree = parse_source(source, path)
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "run"]
    if not functions:
        raise BadInputError(
            f"{path} has no `def run(probe)`. `leakrepro new NAME` writes a scenario to start from, "
            "and with --from it makes one of a plain script."
        )
    try:
        dependencies, metadata = read_metadata(source)
        knobs = read_knobs(functions[-1], source)
        scenario = Scenario(flag_name(path.stem), path.absolute(), builtin, source, dependencies, metadata, knobs)
        _check_variants(scenario)
    except BadInputError as error:
        raise BadInputError(f"{path}: {error}") from error
    return scenario


def _check_variants(scenario: Scenario) -> None:
    for name, variant in scenario.metadata.variants.items():
        try:
            variant.knobs = scenario.check_knobs(variant.knobs)
            if variant.memory_limit is not None:
                parse_size(variant.memory_limit, "memory-limit")
        except BadInputError as error:
            raise BadInputError(f"in the variant {name!r}, {error}") from error
