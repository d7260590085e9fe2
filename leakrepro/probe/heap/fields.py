"""What a collection's entries are made of: the bytes under each attribute, key or position that they have."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import re
from typing import Any, Iterator, NamedTuple, Sequence

from ..channel import plain_text
from ..interpreter.objects import (
    Edge,
    attributes_of,
    bases_of,
    collection_base,
    entries_of,
    is_a,
    length_of,
    members_of,
    slots_of,
    spell,
)
from .census import Census, TooLarge
from .growth import MOST
from .nodes import BYTES, GPU_BYTES

# Entries are sampled in runs of neighbours, which share as much with each other as all entries do.
RUNS, RUN_LENGTH = 6, 5
MOST_PARTS = 64  # An entry with more is a collection itself, and not a record.
MOST_FIELDS = 16


class _Part(NamedTuple):
    edge: Edge
    value: Any


class _Sum:
    """The totals of one field, over the entries that were weighed."""

    def __init__(self) -> None:
        self.bytes = 0.0
        self.shapes: collections.Counter[str] = collections.Counter()
        self.keys: dict[Edge, _Sum] = collections.defaultdict(_Sum)  # A field that is a dict has totals by key.


class Fields(NamedTuple):
    described: Sequence[dict[str, Any]] = ()  # as the record has them, the largest first
    main: Edge | None = None  # the one that has most of the bytes


def fields_of(holders: list[Any], path: str, most_bytes: float, census: Census) -> Fields:
    """`census` must be new. There are several holders if their path has [*] in it."""
    holders = [holder for holder in holders if length_of(holder)]
    if not holders:
        return Fields()
    sampled = holders[:: len(holders) // RUNS + 1]
    runs = [run for holder in sampled for run in _runs_in(holder, RUNS // len(sampled))]
    weighed = sum(len(run) - 1 for run in runs)
    if not weighed:
        return Fields()
    # An entry may refer back to its collection, or to its neighbours.
    for thing in itertools.chain(holders, *runs):
        census.seen.claim(id(thing))
    try:
        sums = _sum_fields(runs, census)
    except TooLarge:
        return Fields()
    scale = sum(length_of(holder) or 0 for holder in holders) / weighed
    total = sum(field.bytes for field in sums.values())
    if total * scale > most_bytes:
        scale = most_bytes / total
    main = next((edge for edge, field in sums.items() if field.bytes > MOST * total), None)
    return Fields(_describe(sums, f"{path}[*]", scale), main)


def _runs_in(holder: Any, count: int) -> Iterator[list[Any]]:
    """Yield evenly spread runs of entries, with the newest in the last. A short collection is one run."""
    length = length_of(holder) or 0
    if length <= count * RUN_LENGTH:
        yield list(entries_of(holder))
        return
    for number in range(1, count + 1):
        end = length * number // count
        yield list(entries_of(holder, end - RUN_LENGTH, end))


def _sum_fields(runs: list[list[Any]], census: Census) -> dict[Edge, _Sum]:
    """The first entry of a run is walked and not counted, which leaves out what entries share, such as the model."""
    sums: dict[Edge, _Sum] = collections.defaultdict(_Sum)
    for first, *others in runs:
        census.shapes = None
        census.total([part.value for part in _parts_of(first, census)])
        for entry in others:
            for part in _parts_of(entry, census):
                _add(sums[part.edge], part.value, census)
    return sums


def _add(field: _Sum, value: Any, census: Census) -> None:
    if is_a(value, dict) and id(value) not in census.seen:
        for part in _parts_of(value, census):
            size, shapes = _weigh(part.value, census)
            for total in (field, field.keys[part.edge]):
                total.bytes += size
                total.shapes.update(shapes)
    size, shapes = _weigh(value, census)
    field.bytes += size
    field.shapes.update(shapes)


def _weigh(value: Any, census: Census) -> tuple[float, collections.Counter[str]]:
    shapes: collections.Counter[str] = collections.Counter()
    census.shapes = shapes
    totals = census.total([value])
    return totals[BYTES] + totals[GPU_BYTES], shapes


def _parts_of(entry: Any, census: Census) -> list[_Part]:
    """Return an entry's fields. Attributes come first, as an object that is also a dict is mostly read through them."""
    base = collection_base(type(entry))
    if census.kind_of(entry).role != "plain" or (length_of(entry) or 0) > MOST_PARTS:
        return []
    parts = []
    if type(entry) is not base:
        attributes = {**slots_of(entry), **dict(dict.items(attributes_of(entry)))}
        parts += [_Part(("attr", name), value) for name, value in attributes.items() if type(name) is str]
    if base is dict:
        named = {part.edge[1] for part in parts}
        parts += [
            _Part(("key", key), value) for key, value in dict.items(entry) if type(key) is str and key not in named
        ]
    elif base is tuple:
        known = {id(part.value) for part in parts}  # A struct sequence has its items as slots.
        items = zip(_positions_in(entry), entries_of(entry))
        parts += [_Part(edge, value) for edge, value in items if id(value) not in known]
    return parts[: 2 * MOST_PARTS]


def _positions_in(entry: Any) -> list[Edge]:
    """Return an edge for each position in a tuple. A named tuple's positions go by their names."""
    length = tuple.__len__(entry)
    for kind in bases_of(type(entry)):
        names = members_of(kind).get("_fields")
        if type(names) is tuple and len(names) == length and all(type(name) is str for name in names):
            return [("attr", name) for name in names]
    return [("item", position) for position in range(length)]


def _commonest(shapes: collections.Counter[str]) -> str:
    """Return the commonest shape. In a tie, as between a layer's weight and its bias, the largest wins."""

    def elements(shape: str) -> int:
        return functools.reduce(operator.mul, map(int, re.findall(r"\d+", shape.partition("[")[2])), 1)

    return max(shapes, key=lambda shape: (shapes[shape], elements(shape)), default="")


def _describe(sums: dict[Edge, _Sum], path: str, scale: float) -> list[dict[str, Any]]:
    fields = []
    for edge, field in sorted(sums.items(), key=lambda item: -item[1].bytes)[:MOST_FIELDS]:
        shape = _commonest(field.shapes)
        fields.append(
            {
                "name": plain_text(str(edge[1]), 100),
                "path": plain_text(path + spell(edge), 400),
                "bytes": round(field.bytes * scale),
                "shape": plain_text(shape, 100) if shape else None,
                "fields": _describe(field.keys, path + spell(edge), scale),
            }
        )
    return fields
