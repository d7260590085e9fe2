"""On which line do the user's objects gain a reference that outlasts their variables?

An object's *unseen* references are those that come from no variable of the user's and from no object near one. If a
call adds one that is still there when the variables have let go, then that call has kept the object, or has lost it.
"""

from __future__ import annotations

import struct
from types import FrameType
from typing import Any, NamedTuple

from .. import linux
from ..channel import plain_text
from ..interpreter.frames import is_function, variables_of
from ..interpreter.objects import name_of
from ..interpreter.references import reference_counts
from ..interpreter.unpatched import time
from ..program import files
from ..program.files import Line, site_of
from .nearby import Nearby

MOST_SECONDS = 0.4  # The search may take this long in one trace.
MOST_REMEMBERED = 5000
MOST_REPORTED = 8
_HEADER = struct.Struct("nP")  # Every object begins with its reference count and its type.
_MOST_REFERENCES = 1 << 16


class _Count(NamedTuple):
    kind: int  # The type's id, since an address can be used again.
    unseen: int


class _Escape(NamedTuple):
    line: Line
    before: _Count
    type_name: str
    bytes: int


class Escapes:
    """Finds the lines on which objects gain unseen references. It keeps only the ids of the program's objects."""

    def __init__(self) -> None:
        self._nearby = Nearby()
        self._counts: dict[int, _Count] = {}  # These objects were in view after the last line.
        self._escapes: dict[int, _Escape] = {}
        self._began = self._latest = 0.0
        self.cost = 0.0

    def note_line(self, line: Line | None, frame: FrameType | None) -> None:
        """`line` has just run, and `frame` runs next."""
        if self.cost > MOST_SECONDS or len(self._escapes) > MOST_REMEMBERED:
            return
        began = time.thread_time()
        self._latest = time.monotonic()
        self._began = self._began or self._latest
        objects, seen = self._nearby.walk(_users_variables(frame))
        references = reference_counts(objects)
        counts = {}
        for thing, total in zip(objects, references):
            count = counts[id(thing)] = _Count(id(type(thing)), total - seen[id(thing)])
            self._compare(thing, count, line)
        self._counts = counts
        self.cost += time.thread_time() - began

    def _compare(self, thing: Any, count: _Count, line: Line | None) -> None:
        escape = self._escapes.get(id(thing))
        if escape:
            if not _has_gained(escape.before, count):
                del self._escapes[id(thing)]
            return
        before = self._counts.get(id(thing))
        if line and before and _has_gained(before, count):
            self._escapes[id(thing)] = _Escape(line, before, name_of(type(thing)), self._nearby.weigh(thing))

    def as_fields(self) -> list[dict[str, Any]]:
        """Return the escapes by line, the most bytes first. An object that is still in view may yet be given back."""
        by_line: dict[Line, list[_Escape]] = {}
        escapes = {address: escape for address, escape in list(self._escapes.items()) if address not in self._counts}
        for address, header in linux.read_own_memory(list(escapes), _HEADER.size).items():
            escape = escapes[address]
            if _is_alive(header, escape.before.kind):
                by_line.setdefault(escape.line, []).append(escape)
        found = [
            {
                "at": site_of(line),
                "kind": plain_text(max(alive, key=lambda escape: escape.bytes).type_name, 100),
                "count": len(alive),
                "bytes": sum(escape.bytes for escape in alive),
                "seconds": self._latest - self._began,
            }
            for line, alive in by_line.items()
        ]
        return sorted(found, key=lambda fields: -fields["bytes"])[:MOST_REPORTED]  # type: ignore[operator]


def _is_alive(header: bytes, kind: int) -> bool:
    """A freed object's count of references is zero, or its allocator has put a pointer there."""
    references, its_type = _HEADER.unpack(header)
    return bool(its_type == kind and 0 < references < _MOST_REFERENCES)


def _has_gained(before: _Count, now: _Count) -> bool:
    return now.kind == before.kind and now.unseen > before.unseen


def _users_variables(frame: FrameType | None) -> list[Any]:
    """Return their values: those of the innermost function first, and those of the modules last."""
    values: list[Any] = []
    modules = {}
    while frame is not None:
        if files.is_user_file(frame.f_code.co_filename):
            modules[id(frame.f_globals)] = frame.f_globals
            if is_function(frame):
                values += variables_of(frame).values()
        frame = frame.f_back
    for variables in modules.values():
        # The latest names are the likeliest to be a step's own.
        named = reversed(list(dict.items(variables)))
        values += [value for name, value in named if type(name) is str and not name.startswith("__")]
    return values
