"""Find and read the file that lists the checks."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from leakrepro.errors import BadInputError, suggest
from leakrepro.experiments.check.definition import Check, define_check, name_of, overridden, read_keys
from leakrepro.files import decode_as_saved, read_limited
from leakrepro.record.gate import Place
from leakrepro.units import MIB

MAX_CONFIG_BYTES = MIB
BASELINE_NAME = "leakrepro-baseline.json"
EXAMPLE = '[[tool.leakrepro.check]]\nname = "lstm"\nscenario = "flax-lstm"'

_TOP_KEYS = ("check", "baseline")
_HEADER = re.compile(r"[ \t]*\[\[?\s*(tool\s*\.\s*leakrepro\s*\.\s*)?check\s*\]")


class _Entry(NamedTuple):
    values: dict[str, Any]
    place: Place


class Config(NamedTuple):
    path: Path
    entries: dict[str, _Entry]  # by name
    baseline: Path | None  # if the file names one

    def check(self, name: str, overrides: Mapping[str, Any]) -> Check:
        values, place = self.entries[name]
        try:
            return define_check(overridden(values | {"name": name}, overrides), self.path.parent, place)
        except BadInputError as error:
            raise _located(error, place, name) from error


def find_config(given: str | None) -> Config | None:
    """Read the given file, or else the nearest pyproject.toml from here upward."""
    if given is not None:
        return _read_config(Path(given).expanduser())
    here = Path.cwd()
    candidates = (folder / "pyproject.toml" for folder in (here, *here.parents))
    nearest = next((path for path in candidates if path.is_file()), None)
    return _read_config(Path(os.path.relpath(nearest))) if nearest else None


def _read_config(path: Path) -> Config:
    text = _read_text(path)
    try:
        document = tomli.loads(text)
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise BadInputError(f"{path} is not valid TOML: {error}. Fix that line.") from error
    section = _our_section(document, path)
    tables = section.get("check", [])
    tables = [tables] if isinstance(tables, dict) else tables
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise BadInputError(f"{path}: each check must be a table, like this:", EXAMPLE)
    if not isinstance(baseline := section.get("baseline", ""), str):
        raise BadInputError(f"{path}: baseline must be a path in quotes, not {baseline!r}.")

    headers = [number for number, line in enumerate(text.split("\n"), 1) if _HEADER.match(line)]
    entries: dict[str, _Entry] = {}
    for index, table in enumerate(tables):
        place = Place(path, headers[index] if len(headers) == len(tables) else None)
        try:
            values = read_keys(table)
            if name_of(values) in entries:
                raise BadInputError(f"an earlier check is called {name_of(values)!r} too. Give each its own name.")
        except BadInputError as error:
            raise _located(error, place, table.get("name", index + 1)) from error
        if os.sep in values.get("python", ""):
            values["python"] = os.path.abspath(path.parent / os.path.expanduser(values["python"]))
        entries[name_of(values)] = _Entry(values, place)
    return Config(path, entries, path.parent / baseline if baseline else None)


def _our_section(document: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the table that holds the checks. A file that is only for leakrepro may leave out `tool.leakrepro`."""
    tools = document.get("tool")
    shared = isinstance(tools, dict) or path.name == "pyproject.toml"
    if isinstance(tools, dict):
        section = tools.get("leakrepro", {})
    elif shared:
        section = {}
    else:
        section = document
    if not isinstance(section, dict) or (shared and "check" in document):
        raise BadInputError(f"{path}: each check must be a table under tool.leakrepro, like this:", EXAMPLE)
    for key in section:
        if key not in _TOP_KEYS:
            raise BadInputError(f"{path}: there is no key {key!r} outside a check. {suggest(key, _TOP_KEYS)}")
    return section


def _read_text(path: Path) -> str:
    try:
        text = decode_as_saved(read_limited(path, MAX_CONFIG_BYTES, "Check the path, or split it."))
    except UnicodeDecodeError as error:
        raise BadInputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    return re.sub(r"\r\n?", "\n", text)


def _located(error: BadInputError, place: Place, name: object) -> BadInputError:
    line = f":{place.line}" if place.line else ""
    return BadInputError(f"{place.file}{line}, check {name!r}: {error}", error.detail)
