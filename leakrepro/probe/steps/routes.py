"""Name a request by a pattern. No part of its path is kept unless the program's own source has that word."""

from __future__ import annotations

import contextlib
import dis
import re
import types
from typing import Any

from .. import linux
from ..channel import plain_text
from ..interpreter.objects import attributes_of
from ..program import files, roots

MOST_ROUTES = 100
MOST_SEGMENTS = 8
MOST_FILES = 200
OTHER = "other routes"
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_PATH_LITERAL = re.compile(r"""["']([^"'\s]*/[^"'\s]*)["']""")


class Route:
    def __init__(self, name: str, handler: object) -> None:
        self.name, self.handler = name, _lines_of(handler)
        self.requests = self.weighed = self.gained = self._largest = 0

    def add_weight(self, gain: int) -> None:
        """Add one request's gain. The largest is left out, or something loaded on first use would look like a leak."""
        self.gained += min(gain, self._largest)
        self._largest = max(gain, self._largest)
        self.weighed += 1

    def as_fields(self) -> dict[str, Any]:
        fields = {"pattern": self.name, "requests": self.requests, "weighed": self.weighed, "gained": self.gained}
        return {**fields, **self.handler}


class Routes:
    def __init__(self) -> None:
        self.known: dict[tuple[object, str], Route] = {}
        self._words: set[str] | None = None

    def find(self, method: object, path: object, pattern: object, handler: object) -> Route:
        path = path.partition("?")[0] if type(path) is str else ""
        if type(pattern) is not str:
            pattern = self._masked(path)
        # The pattern is mounted under a prefix. A pattern with a `path` parameter takes slashes itself.
        elif path.count("/") > pattern.count("/") and "path" not in pattern:
            pattern = self._masked(path.rsplit("/", pattern.count("/"))[0]) + pattern
        key = method if method in _METHODS else "OTHER", pattern
        if key not in self.known:
            if len(self.known) >= MOST_ROUTES:
                return self.known.setdefault(("", OTHER), Route(OTHER, None))
            self.known[key] = Route(plain_text(f"{key[0]} {pattern}", 200), handler)
        return self.known[key]

    def _masked(self, path: str) -> str:
        words = self._words = _words_in_source() if self._words is None else self._words
        segments = path.split("/", MOST_SEGMENTS)
        return "/".join([segment if segment in words else "*" for segment in segments])


def _words_in_source() -> set[str]:
    paths = {root.file for root, _ in roots.modules() if files.is_user_file(root.file) and root.file.endswith(".py")}
    words = {""}
    for path in sorted(paths)[:MOST_FILES]:
        with contextlib.suppress(OSError):
            for literal in _PATH_LITERAL.findall(linux.read_file(path).decode(errors="replace")):
                words.update(word for word in literal.split("/") if not word.isdigit())
    return words


def _lines_of(handler: object) -> dict[str, Any]:
    for _ in range(10):  # This unwraps its decorators.
        handler = attributes_of(handler).get("__wrapped__", handler)
    if type(handler) is not types.FunctionType or not files.is_user_file(handler.__code__.co_filename):
        return {}
    code = handler.__code__
    last_line = max(line or 0 for _, line in dis.findlinestarts(code))
    return {"handler": files.site_of((code.co_filename, code.co_firstlineno)), "last_line": last_line}
