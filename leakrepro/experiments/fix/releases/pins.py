"""Raise a package's pin where the project has it: in requirements files, pyproject.toml or a script's own block."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli
from packaging.specifiers import Specifier

from leakrepro.experiments.fix.releases.suspects import requirement_in
from leakrepro.probe.program.distributions import canonical
from leakrepro.runner.envs.requirements import is_pinned

_LISTS = ("requirements*.txt", "*-requirements.txt", "requirements*.in", "requirements/*.txt", "constraints*.txt")
_CLAUSE = r"[<>=!~]=?=?[ \t]*[\w.*+!-]+"
_REQUIREMENT = rf"(?P<name>[\w.-]+)(?:[ \t]*\[[^]\n]*\])?(?:[ \t]*(?P<clauses>{_CLAUSE}(?:[ \t]*,[ \t]*{_CLAUSE})*))?"
_IN_A_LIST = re.compile(rf"^(?:\xef\xbb\xbf)?[ \t]*{_REQUIREMENT}(?=(?P<rest>[^#\\\r\n]*))", re.MULTILINE)
_IN_QUOTES = re.compile(rf"""(?<=(?P<quote>["'])){_REQUIREMENT}(?=(?P<rest>.*?)(?<!\\)(?P=quote))""")
_IN_POETRY = re.compile(r"""^(?P<name>[\w.-]+) *= *(?:\{.*version *= *)?["'](?P<clauses>[^"']*)""", re.MULTILINE)
_SCRIPT_BLOCK = re.compile(r"^# /// script\r?\n((?:#.*\n)+?)# ///", re.MULTILINE)


class Pins:
    def __init__(self, cwd: Path, script: Path, script_content: bytes, python: str) -> None:
        self._python, self._fallback = python, cwd / "requirements.txt"
        root = next((above for above in (cwd, *cwd.parents) if os.path.exists(above / ".git")), cwd)
        folders = [folder for folder in (*script.parents, cwd, *cwd.parents) if folder.is_relative_to(root)]
        # Latin-1 gives back every byte as it was.
        self._texts = {script: script_content.decode("latin-1")}
        for path in (path for folder in folders for name in (*_LISTS, "pyproject.toml") for path in folder.glob(name)):
            with contextlib.suppress(OSError):
                self._texts[path] = path.read_bytes().decode("latin-1")
        self._script = script

    def raised(self, wanted: Mapping[str, Specifier]) -> dict[Path, bytes]:
        """Return the files that change. If none names the first package, it is added to requirements.txt."""
        texts, named = dict(self._texts), set()
        for package, least in wanted.items():
            for path in texts:
                # The last comes first, so that the places of the others stay right.
                for found in reversed(list(self._mentions(path, texts[path], package))):
                    named.add(package)
                    if "--hash" not in texts[path]:  # Only the tool that wrote such a file can give it new hashes.
                        texts[path] = self._with_pin(found, least)
        package, least = next(iter(wanted.items()))
        text = texts.get(self._fallback, "")
        if package not in named and "\0" not in text and "--hash" not in text:  # PowerShell saves it as UTF-16.
            newline = "\r\n" if "\r\n" in text else "\n"
            texts[self._fallback] = text + (newline if text[-1:].strip() else "") + f"{package}{least}{newline}"
        return {path: text.encode("latin-1") for path, text in texts.items() if text != self._texts.get(path)}

    def _mentions(self, path: Path, text: str, package: str) -> Iterator[re.Match[str]]:
        is_list = path != self._script and path.suffix != ".toml"
        patterns = [_IN_A_LIST] if is_list else [_IN_QUOTES, _IN_POETRY]
        for found in sorted((found for pattern in patterns for found in pattern.finditer(text)), key=re.Match.start):
            if canonical(found["name"]) != package:
                continue
            if found.re is not _IN_POETRY:
                rest = found["rest"].partition(" --")[0].replace('\\"', '"')
                requirement = requirement_in(found["name"] + (found["clauses"] or "") + rest, self._python)
                if requirement is None or requirement.url:
                    continue
            # A string that only looks like a requirement can be changed with no effect on the dependencies.
            marked = f"{text[: found.end()]}?{text[found.end() :]}"
            if is_list or _dependencies(marked, path == self._script) != _dependencies(text, path == self._script):
                yield found

    def _with_pin(self, found: re.Match[str], least: Specifier) -> str:
        old = found["clauses"] or ""
        if found.re is _IN_POETRY:
            new = least.version if old[:1].isdigit() and least.operator == ">=" else str(least)
        else:
            requirement = requirement_in(f"x{old}", self._python)
            assert requirement
            limits = (each for each in requirement.specifier if each.operator in ("<", "<=", "!="))
            kept = sorted(str(each) for each in limits if least.operator == ">=" and each.contains(least.version))
            space = " " if re.match("[<>=!~]+ ", old) else ""
            operator = "==" if is_pinned(requirement) and least.operator == ">=" else least.operator
            new = ",".join([f"{operator}{space}{least.version}", *kept])
        return found.string[: found.end() - len(old)] + new + found.string[found.end() :]


def _dependencies(text: str, is_script: bool) -> list[Any]:
    if is_script:
        block = _SCRIPT_BLOCK.search(text)
        text = re.sub(r"(?m)^# ?", "", block[1]) if block else ""
    try:
        table = tomli.loads(text.encode("latin-1").decode("utf-8-sig", "replace"))
    except tomli.TOMLDecodeError:
        return []
    return list(_values_under_dependencies(table))


def _values_under_dependencies(table: Mapping[str, Any]) -> Iterator[Any]:
    for key, value in table.items():
        if "dependenc" in key:  # such as optional-dependencies and dependency-groups
            yield value
        elif isinstance(value, dict):
            yield from _values_under_dependencies(value)
