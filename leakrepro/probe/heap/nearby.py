"""A short walk around a few objects, cheap enough to make after each line. It runs in the program's thread."""

from __future__ import annotations

import collections
import types
from typing import Any, NamedTuple

from ..frameworks import undisturbed
from ..interpreter.objects import collection_base, entries_of, is_a
from ..interpreter.references import referents
from . import arrays
from .kinds import Kind, classify

MOST_OBJECTS = 300
MOST_ENTRIES = 32  # of one collection
_SHARED_BY_ALL = (type, types.ModuleType, types.FrameType, types.FunctionType, types.BuiltinFunctionType)
_SMALL = frozenset(map(id, (int, float, bool, type(None))))


class Walk(NamedTuple):
    objects: list[Any]
    # This counts the references to each object, by id, from the starting list and from the other objects.
    references: collections.Counter[int]


class Nearby:
    def __init__(self) -> None:
        self._kinds: dict[int, Kind] = {}

    def walk(self, start: list[Any]) -> Walk:
        found = Walk([], collections.Counter())
        self._meet(start, found)
        for thing in found.objects:
            self._meet(self._inside(thing), found)
        return found

    def weigh(self, thing: Any) -> int:
        """Return the bytes of the object and of those nearest to it."""
        return sum(map(self._size_of, self.walk([thing]).objects))

    def _meet(self, things: list[Any], found: Walk) -> None:
        for thing in things:
            if id(thing) in found.references:
                found.references[id(thing)] += 1
            elif len(found.objects) < MOST_OBJECTS and self._is_data(thing):
                found.references[id(thing)] = 1
                found.objects.append(thing)

    def _is_data(self, thing: Any) -> bool:
        return id(type(thing)) not in _SMALL and not is_a(thing, _SHARED_BY_ALL) and self._kind(thing).role != "skip"

    def _kind(self, thing: Any) -> Kind:
        if id(type(thing)) not in self._kinds:
            self._kinds[id(type(thing))] = classify(type(thing))
        return self._kinds[id(type(thing))]

    def _inside(self, thing: Any) -> list[Any]:
        if self._kind(thing).role != "plain":
            return []
        base = collection_base(type(thing))
        if base is None or base.__len__(thing) <= MOST_ENTRIES:
            return referents(thing)[: 2 * MOST_ENTRIES]
        return list(entries_of(thing, stop=MOST_ENTRIES))

    def _size_of(self, thing: Any) -> int:
        kind = self._kind(thing)
        if kind.role != "array" or kind.family is None:
            return kind.size(thing)
        with undisturbed():
            buffer = arrays.buffer_of(thing, kind.family)
        return kind.size(thing) + (buffer.size if buffer else 0)
