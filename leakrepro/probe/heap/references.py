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
    """Find what only these objects keep alive, as the collector does.

    An object with more references than the list's objects account for is *anchored*, and keeps alive all that it
    reaches. Return the ids of the objects that are not kept alive, and the ids of the anchored ones.

    `counts` replaces some objects' reference counts, by id. The object whose id is `emptied` keeps nothing alive. The
    caller must refer to the objects only through the list.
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
