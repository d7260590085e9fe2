"""From the order and sizes of a meter's moves, work out whose gains lasted."""

from __future__ import annotations

import collections
import itertools
from typing import Any, Dict, Hashable, List, Tuple

Moves = List[Tuple[Any, float]]  # each one's line, and its change
Gains = Dict[Any, float]

EXACT = 0.01  # how closely a free has to match what it frees
MOST_OPEN = 48  # allocations that a free is matched against; an older one has lasted
MOST_TOGETHER = 8  # of the latest, that may be freed at once, as when a function returns


def nets(moves: Moves) -> Gains:
    totals: dict[Hashable, float] = collections.defaultdict(float)
    for line, change in moves:
        totals[line] += change
    return totals


def lasting_counts(moves: Moves) -> Gains:
    """Temporaries nest, so what is taken away is taken from what was added last."""
    added: Moves = []
    for line, change in moves:
        while change < 0 and added:
            line, amount = added.pop()
            change += amount
        if change > 0:
            added.append((line, change))
    return nets(added)


def lasting_bytes(moves: Moves, least: float) -> tuple[Gains, float]:
    """Each free cancels the allocations of its size. Moves under `least` are left out.

    Also gives the bytes that matched none, and were taken from the smallest allocation that was large enough.
    """
    added: list[list[Any]] = []
    unmatched = 0.0
    for line, change in moves:
        if change > least:
            added.append([line, change])
        elif change < -least:
            recent = added[-MOST_OPEN:]
            freed = _matching(recent, -change, least)
            for entry in freed:
                entry[1] = 0
            if not freed:
                unmatched -= change
                _take(recent, -change)
            added[-MOST_OPEN:] = [entry for entry in recent if entry[1] > 0]
    return nets([(line, size) for line, size in added]), unmatched


def _matching(added: list[list[Any]], size: float, least: float) -> tuple[list[Any], ...]:
    """The fewest that add up to that size."""
    latest = added[::-1]
    for count in range(1, MOST_TOGETHER + 1):
        groups = itertools.combinations(latest if count == 1 else latest[:MOST_TOGETHER], count)
        best = min(groups, key=lambda group: abs(sum(entry[1] for entry in group) - size), default=())
        if best and abs(sum(entry[1] for entry in best) - size) <= max(least, EXACT * size):
            return best
    return ()


def _take(added: list[list[Any]], size: float) -> None:
    large = [entry for entry in reversed(added) if entry[1] >= size]
    for entry in [min(large, key=lambda entry: entry[1])] if large else reversed(added):
        taken = min(size, entry[1])
        entry[1], size = entry[1] - taken, size - taken
