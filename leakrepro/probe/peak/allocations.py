"""Which lines took the memory that is in use now, told from the rises and falls of its level."""

from __future__ import annotations

from typing import Sequence, Tuple

from .place import Place

MOST_ENTRIES = 4000
RECENT = 12  # entries, among which a fall looks for a rise of its own size
MATCH = 0.02

Entry = Tuple[Place, int]


class Allocations:
    """A fall undoes a recent rise of the same size, or else the latest rises: temporaries mostly go in that order."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def note(self, change: int, place: Place) -> None:
        entries = self.entries
        if change > 0:
            entries.append((place, change))
            if len(entries) > MOST_ENTRIES:
                self._merge()
            return
        left = -change
        for index in reversed(range(max(0, len(entries) - RECENT), len(entries))):
            if abs(entries[index][1] - left) <= MATCH * left:
                del entries[index]
                return
        while entries and left > 0:
            owner, size = entries.pop()
            if size > left:
                entries.append((owner, size - left))
            left -= size

    def _merge(self) -> None:
        totals: dict[Place, int] = {}
        for place, size in self.entries[:-RECENT]:
            totals[place] = totals.get(place, 0) + size
        self.entries[:-RECENT] = list(totals.items())[-MOST_ENTRIES // 2 :]


def latest(entries: Sequence[Entry], size: int) -> dict[Place, int]:
    """Where the last `size` bytes were taken."""
    totals: dict[Place, int] = {}
    for place, taken in reversed(entries):
        if size <= 0:
            break
        totals[place] = totals.get(place, 0) + min(size, taken)
        size -= taken
    return totals
