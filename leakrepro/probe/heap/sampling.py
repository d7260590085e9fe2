"""Estimate a long collection from some of its entries: which to take, and how many each stands for."""

from __future__ import annotations

import functools
import gc
import itertools
import types
from typing import Any, Callable, Container, Iterator

from ..interpreter.objects import entries_of, is_a, length_of
from ..interpreter.references import reference_counts, referents
from .references import trial_deletion

SAMPLE = 400  # This many entries of a longer collection are walked, and the rest is estimated.
# In a large heap, this many objects are visited under those of one type, at one distance from a variable.
WIDEST = 10_000
FEWEST_KEPT = 5
MAX_CLUSTER = 100
_TRIES = 3  # After this many misses, a collection's entries are taken to be truly shared.
_PERIODS, _RUN = (2, 3, 5), 30  # The kind of item may repeat at these periods. The run is a multiple of them all.


def stride_for(count: int, wanted: int) -> int:
    stride = count // wanted + 1
    while any(stride % factor == 0 and stride > factor for factor in _PERIODS):
        stride += 1  # Otherwise items that alternate in kind would be sampled as one kind.
    return stride


def _one_in(entries: Callable[..., Iterator[Any]], stride: int) -> list[Any]:
    """Pick one entry in `stride`, but not at a fixed stride if that could be the items' own period.

    `entries` takes a start, a stop and a step.
    """
    if stride not in _PERIODS:
        return list(entries(0, None, stride))
    if stride == 2:
        picks = [True] * _RUN + [False] * _RUN
    else:  # Take each place in turn. Runs would be so far apart that they miscount a stretch of large entries.
        picks = [place == turn for turn in range(stride) for place in range(stride)]
    return list(itertools.compress(entries(0, None, 1), itertools.cycle(picks)))


def thinned(level: list[tuple[Any, float]], widest: int) -> list[tuple[Any, float]]:
    """Keep some of each type, with larger weights, so that about `widest` objects lie directly under each type's."""
    if len(level) <= FEWEST_KEPT:
        return level
    groups: dict[int, list[tuple[Any, float]]] = {}
    for pair in level:
        groups.setdefault(id(type(pair[0])), []).append(pair)
    kept = []
    for group in groups.values():
        some = group[:: stride_for(len(group), FEWEST_KEPT)]
        fan_out = sum(min(SAMPLE, length_of(thing) or 1) for thing, _ in some) / len(some)
        picked = group[:: stride_for(len(group), max(FEWEST_KEPT, int(widest / fan_out)))]
        scale = sum(weight for _, weight in group) / sum(weight for _, weight in picked)
        kept += [(thing, weight * scale) for thing, weight in picked]
    return kept


def sample(collection: Any, base: Any) -> tuple[list[Any], float]:
    """Return some entries, with as many keys for a dict, and the number that each stands for."""
    length = base.__len__(collection)
    stride = stride_for(length, SAMPLE)
    picked = _one_in(functools.partial(entries_of, collection), stride)
    weight = length / max(1, len(picked))
    if base is dict:
        picked[:0] = _one_in(functools.partial(itertools.islice, dict.keys(collection)), stride)
    return picked, weight


def with_weights(things: list[Any], weight: float, unshared: Container[int]) -> list[tuple[Any, float]]:
    """Pair each object with its weight. One with many referrers is likelier to be sampled, so it stands for fewer."""
    if weight == 1:
        return [(thing, 1.0) for thing in things]
    return [
        (thing, weight if id(thing) in unshared else max(1.0, weight / max(1, count)))
        for thing, count in zip(things, reference_counts(things))
    ]


def find_unshared(entries: list[Any], seen: Container[int]) -> set[int]:
    """Return the ids of the entries whose other referrers are their own parts, and the ids of those parts.

    An example is a parent whose child links back to it.
    """
    unshared: set[int] = set()
    misses = 0
    for index, count in enumerate(reference_counts(entries)):
        if count > 1 and gc.is_tracked(entries[index]):
            own = _own_parts(entries[index], count - 1, seen)
            unshared |= own
            misses += not own
            if misses >= _TRIES and not unshared:
                break
    return unshared


def _own_parts(entry: Any, other_referrers: int, seen: Container[int]) -> set[int]:
    own, _ = trial_deletion(_cluster(entry, seen), counts={id(entry): other_referrers})
    return own if id(entry) in own else set()


def _cluster(entry: Any, seen: Container[int]) -> list[Any]:
    """Return the nearest objects that have not been counted yet."""
    parts, known = [entry], {id(entry)}
    for part in parts:
        for inner in referents(part)[:MAX_CLUSTER]:
            is_new = id(inner) not in known and id(inner) not in seen and not is_a(inner, (type, types.ModuleType))
            if is_new and len(parts) < MAX_CLUSTER:
                known.add(id(inner))
                parts.append(inner)
    return parts
