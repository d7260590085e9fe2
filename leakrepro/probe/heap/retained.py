"""Test a holder by its retained size: what would become unreachable without it. Nothing is emptied to find out."""

from __future__ import annotations

import collections
import types
from typing import Any, Iterator

from ..interpreter.objects import collection_base, is_a
from ..interpreter.references import reference_counts, referents
from ..program import roots
from . import arrays
from .census import VISITS_BETWEEN_CHECKS, Census
from .nodes import GRAPH_NODES, OBJECTS, Node
from .references import trial_deletion
from .sampling import SAMPLE, sample

MOST_FOR_EXACT = 10_000  # If a holder has more objects under it, its long collections are sampled.
MAX_PARTS = 40_000
MOST_TESTED = 12
_SHARED_BY_ALL = (type, types.ModuleType, types.CodeType, types.BuiltinFunctionType)


def retained_by(holders: list[Any], seen_as: Node, census: Census, running: roots.Running) -> tuple[float, ...]:
    """The totals of what only the holders keep. `census` must be new. In doubt, an object counts as shared.

    There are several if their path has [*] in it. Then some are tested, and stand for all.
    """
    tested = holders[:: len(holders) // MOST_TESTED + 1]
    for holder in tested:
        census.seen.claim(id(holder))
    if seen_as[0][GRAPH_NODES]:
        # Autograd's nodes have no reference counts to read, so first take out those that other variables reach.
        census.of_script(running)
    totals = []
    for holder in tested:
        _claim_shared(_parts_of(holder, census, exact=seen_as[0][OBJECTS] <= MOST_FOR_EXACT), census)
        # This reads reference counts too, so the list of parts has to be gone by now.
        totals.append(census.total_under(holder))
    return tuple([sum(column) * len(holders) / len(tested) for column in zip(*totals)])


def _claim_shared(parts: list[Any], census: Census) -> None:
    """Claim the parts and the tensors' storages that something else keeps too, so that they are not counted."""
    census.check_time()
    own, _ = trial_deletion(parts, _inside, emptied=id(parts[0]))
    other_users: collections.Counter[int] = collections.Counter()  # by the address of a tensor's storage
    for part in _in_time(parts, census):
        family = census.kind_of(part).family
        if id(part) not in own:
            census.seen.claim(id(part))
        elif family and family.graph_of(part) is None:
            buffer = arrays.buffer_of(part, family)
            if buffer is not None and buffer.address:
                other_users[buffer.address] = other_users.get(buffer.address, buffer.sharers) - 1
    for address in +other_users:  # The plus sign keeps only the positive counts.
        census.seen.claim(address)


def _in_time(parts: list[Any], census: Census) -> Iterator[Any]:
    for index, part in enumerate(parts):
        if index % VISITS_BETWEEN_CHECKS == 0:
            census.check_time()
        yield part


def _inside(thing: Any) -> list[Any]:
    inside = referents(thing)
    if not inside and arrays.family_of(type(thing)) is arrays.NUMPY:  # NumPy hides an array's base from the collector.
        inside.append(arrays.numpy_field(thing, "base"))
    return inside


def _parts_of(holder: Any, census: Census, exact: bool) -> list[Any]:
    """Return the nearest objects that it reaches. Those just beyond are claimed, so that they count as shared."""
    parts, known = [holder], {id(holder)}
    for part in _in_time(parts, census):
        base = collection_base(type(part))
        is_sampled = not exact and base is not None and base.__len__(part) > SAMPLE
        inside = sample(part, base)[0] if is_sampled else _inside(part)
        for inner, count in zip(inside, reference_counts(inside)):
            if count == 1 and census.kind_of(inner).role == "atom":
                continue  # It has one owner, and is freed or kept with that.
            if id(inner) in known or id(inner) in census.seen or is_a(inner, _SHARED_BY_ALL):
                continue
            if len(parts) < MAX_PARTS:
                known.add(id(inner))
                parts.append(inner)
            else:
                census.seen.claim(id(inner))
    return parts
