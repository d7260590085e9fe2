"""Among garbage, which cycle keeps most, and which object is it built around?"""

from __future__ import annotations

import collections
from typing import Any, Callable, Container, Dict, Iterable, List, NamedTuple

from ..interpreter.references import referents

MOST_CANDIDATES = 20  # This many types in one cycle are considered as its centre.

Links = Dict[int, List[int]]  # by id


class MainCycle(NamedTuple):
    objects: list[Any]  # The object that the cycle is built around comes first.
    copies: int  # There are this many such cycles.
    bytes: float  # They keep this much together.


def main_cycle(
    garbage: dict[int, Any], weigh: Callable[[Any], float], rank_of: Callable[[Any], int]
) -> MainCycle | None:
    """Return the kind of cycle that keeps most.

    `weigh` must count nothing twice. `rank_of` is 0 for a bare container, and highest for an object of the user's.
    """
    links = {
        address: [inner for inner in map(id, referents(thing)) if inner in garbage]
        for address, thing in garbage.items()
    }
    # Cycles that are alike reach about as many objects.
    groups: dict[int, list[int]] = collections.defaultdict(list)
    sizes: dict[int, float] = collections.defaultdict(float)
    for top, reached in _tops(links):
        groups[reached.bit_length()].append(top)
        sizes[reached.bit_length()] += weigh(garbage[top])
    if not groups:
        return None
    heaviest = max(sizes, key=sizes.__getitem__)
    tops = groups[heaviest]
    # Nothing outside a top's own cycles leads to it, so all that leads to it is in them.
    members = _reach([tops[len(tops) // 2]], _reversed(links), set())
    ranks = {address: rank_of(garbage[address]) for address in members}
    centre = _centre(ranks, links, garbage)
    cycle = _shortest_cycle(centre, links, ranks)
    return MainCycle([garbage[address] for address in cycle], len(tops), sizes[heaviest])


def _reach(start: Iterable[int], links: Links, seen: set[int], walls: Container[int] = ()) -> list[int]:
    """Return what `start` reaches without entering `seen` or `walls`, and add that to `seen`."""
    reached = [address for address in start if address not in seen]
    seen.update(reached)
    for address in reached:
        for inner in links.get(address, ()):
            if inner not in seen and inner not in walls:
                seen.add(inner)
                reached.append(inner)
    return reached


def _tops(links: Links) -> list[tuple[int, int]]:
    """Return one object of each cycle that no other garbage keeps, with the number of objects that it reaches."""
    seen: set[int] = set()
    starts = [address for address in links if _reach([address], links, seen)]
    # A start can only be reached from a later one, or it would have been seen already.
    seen = set()
    counted = [(address, len(_reach([address], links, seen))) for address in reversed(starts)]
    return [(address, count) for address, count in counted if count]


def _reversed(links: Links) -> Links:
    referrers: Links = {}
    for address, targets in links.items():
        for target in targets:
            referrers.setdefault(target, []).append(address)
    return referrers


def _centre(ranks: dict[int, int], links: Links, garbage: dict[int, Any]) -> int:
    """Among the members with the highest rank, return the one that reaches most without passing through another."""
    highest = max(ranks.values())
    named = {address for address, rank in ranks.items() if rank == highest}
    one_of_each_type = {id(type(garbage[address])): address for address in sorted(named)}
    candidates = list(one_of_each_type.values())[:MOST_CANDIDATES]
    return max(candidates, key=lambda address: len(_reach([address], links, set(), walls=named)))


def _shortest_cycle(start: int, links: Links, members: Container[int]) -> list[int]:
    came_from: dict[int, int] = {}
    pending = collections.deque([start])
    while pending and start not in came_from:
        address = pending.popleft()
        for inner in links[address]:
            if inner in members and inner not in came_from:
                came_from[inner] = address
                pending.append(inner)
    backwards = []
    address = came_from.get(start, start)
    while address != start:
        backwards.append(address)
        address = came_from[address]
    return [start, *reversed(backwards)]
