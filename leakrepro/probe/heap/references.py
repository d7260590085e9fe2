"""Work out what would be freed, from reference counts, without freeing or changing anything."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from ..interpreter.references import reference_counts, referents


def trial_deletion(
    things: list[Any],
    inside: Callable[[Any], list[Any]] = referents,
    counts: Mapping[int, int] | None = None,
    emptied: int = 0,
) -> tuple[set[int], list[int]]:
    """As the collector does: what has more references than these objects hold is alive, with all that it reaches.

    Gives the ids of the rest, and of those that have such a reference. `counts` replaces some objects' reference
    counts, by id. The object whose id is `emptied` keeps nothing alive. The caller must hold only the list.
    """
    outside = {**dict(zip(map(id, things), reference_counts(things))), **(counts or {})}
    links = {id(thing): [address for address in map(id, inside(thing)) if address in outside] for thing in things}
    for targets in links.values():
        for address in targets:
            outside[address] -= 1
    anchored = [address for address, count in outside.items() if count > 0 and address != emptied]
    pending = list(anchored)
    while pending:
        pending += [address for address in links.pop(pending.pop(), ()) if address != emptied]
    return set(links), anchored
