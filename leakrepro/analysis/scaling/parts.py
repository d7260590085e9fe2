"""Match the parts of a step across a sweep's runs, so that each can be followed by itself.

The peak is the highest part. A part that grows with the knob can lie under one that does not, such as the optimizer's
update, at every size that was run.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from leakrepro.analysis.scaling.projection import Place, Sizes, bend_of, is_straight, last_row, noise_of
from leakrepro.record.allocations import Moment

MOST_STRAY = 0.03  # of a part; a larger difference between runs is not put down to chance
SQUARE_TOLERANCE = 0.05  # A block's size is exact, apart from a header or an odd row.


class Part(NamedTuple):
    line: str
    used: Sizes  # anonymous memory, without the free space in malloc's heap
    free: Sizes  # the resident part of that free space
    stray: Sizes  # what was taken out of `used`, as it seems to differ by chance
    is_fixed: bool = False  # It is known by a block whose size is the same in every run.


class Temporary(NamedTuple):
    """Blocks of one stack that are freed again, and whose size follows the knobs."""

    size: Sizes  # of its largest block
    held: Sizes
    sizes_at_last: Sequence[int]  # of all its kinds of block, at the largest place


class Step:
    """The parts that every run has."""

    def __init__(self, runs: Mapping[Place, Sequence[Moment]]) -> None:
        self._last = max(runs)
        self.whole = _part(runs)  # the highest part of each run, whichever it is
        self.blocks = {place: max(moment.block_bytes for moment in moments) for place, moments in runs.items()}
        self.parts: list[Part] = []
        self.temporaries: list[Temporary] = []
        for (stack, size), group in _matched(runs).items():
            if size is None:
                self._add_varying(stack, group)
            elif stack:  # A size alone is too little to know a native thread's block by.
                self.parts.append(_part(group)._replace(is_fixed=True))

    def _add_varying(self, stack: str, group: Mapping[Place, Sequence[Moment]]) -> None:
        sizes = {place: max(moment.size for moment in moments) for place, moments in group.items()}
        held = {place: max(moment.own_bytes for moment in moments) for place, moments in group.items()}
        self.parts.append(_part(group))
        self.temporaries.append(
            Temporary(sizes, held if stack else sizes, [moment.size for moment in group[self._last]])
        )
        if not stack:
            # Native threads overlap differently in each run, but memory rises at least as their largest block does.
            largest = max(group[self._last], key=lambda moment: moment.size)
            used = {place: largest.used_bytes - largest.size + size for place, size in sizes.items()}
            self.parts.append(self.parts[-1]._replace(line="", used=used))

    def squared_bytes(self) -> list[float]:
        """For each knob, the bytes in blocks that follow it as a square, as attention's scores follow the length."""
        return [
            sum(found.held[self._last] for found in self.temporaries if _is_square(found.size, knob))
            for knob in range(len(self._last))
        ]


def _matched(runs: Mapping[Place, Sequence[Moment]]) -> dict[tuple[str, int | None], dict[Place, list[Moment]]]:
    """Group the moments by stack and size. The size is None for all those of a stack that some run lacks."""
    known = {place: [moment for moment in moments if moment.stack or moment.size] for place, moments in runs.items()}
    fixed = set.intersection(*({(moment.stack, moment.size) for moment in moments} for moments in known.values()))
    groups: dict[tuple[str, int | None], dict[Place, list[Moment]]] = {}
    for place, moments in known.items():
        for moment in moments:
            size = moment.size if (moment.stack, moment.size) in fixed else None
            groups.setdefault((moment.stack, size), {}).setdefault(place, []).append(moment)
    return {key: group for key, group in groups.items() if len(group) == len(runs)}


def _part(group: Mapping[Place, Sequence[Moment]]) -> Part:
    used = {place: max(moment.used_bytes for moment in moments) for place, moments in group.items()}
    whole = {place: max(moment.anonymous_bytes for moment in moments) for place, moments in group.items()}
    line = _highest(group[max(group)]).line
    free = {place: max(0, whole[place] - used[place]) for place in group}
    stray = _stray(used, {place: max(moment.block_bytes for moment in moments) for place, moments in group.items()})
    return Part(line, {place: used[place] - stray[place] for place in group}, free, stray)


def _stray(used: Sizes, blocks: Sizes) -> Sizes:
    """Blocks are counted exactly, but the rest can be a little larger in one run, which would look like a bend."""
    rest = {place: used[place] - blocks[place] for place in used}
    rows = [list(last_row(rest, knob).values()) for knob in range(len(max(rest)))]
    rises = any(all(after - before > noise_of(used) for before, after in pairwise(row)) for row in rows)
    is_large = max(rest.values()) - min(rest.values()) > MOST_STRAY * max(used.values())
    if rises or is_large or (is_straight(used) and bend_of(used) <= bend_of(blocks)):
        return dict.fromkeys(used, 0)
    return {place: size - rest[max(rest)] for place, size in rest.items()}


def _highest(moments: Iterable[Moment]) -> Moment:
    return max(moments, key=lambda moment: moment.used_bytes)


def _is_square(sizes: Sizes, knob: int) -> bool:
    *smaller, (last, largest) = last_row(sizes, knob).items()
    if not smaller or last <= 0:
        return False
    expected = ((size, largest * (value / last) ** 2) for value, size in smaller)
    return all(abs(size - square) <= SQUARE_TOLERANCE * square for size, square in expected)
