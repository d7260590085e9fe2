"""Carry one measured size to other values of the knobs, with the range that its points allow.

Memory follows a knob in straight pieces, or as a square. So the last piece is continued, and any bend that the
points show widens the range by as much as it would add if it went on.
"""

import bisect
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from leakrepro.record.sweep import Number
from leakrepro.units import KIB

Place = tuple[Number, ...]  # the value of each knob
Sizes = Mapping[Place, float]

MIN_VALUES = 3  # two fix a line, and the third tests it
# Identical runs differ by at least this much, however well a few points happen to line up.
LEAST_NOISE = 100 * KIB
LEAST_NOISE_SHARE = 0.001
SQUARE_SLACK = 1.5  # A bend may be this many times what the known squares explain, since some blocks are not seen.
STRAIGHT = 5  # times the noise; a point that is nearer to a line or a parabola is on it


class Range(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low


def noise_of(sizes: Sizes) -> float:
    return max(LEAST_NOISE, LEAST_NOISE_SHARE * abs(statistics.fmean(sizes.values())))


def is_straight(sizes: Sizes) -> bool:
    """Whether the three largest values of each knob are in line, with the other knob at its largest."""
    return bend_of(sizes) <= STRAIGHT * noise_of(sizes)


def bend_of(sizes: Sizes) -> float:
    """The most by which a knob's largest value is off the line through the two before it. Infinite with too few."""
    rows = (last_row(sizes, knob) for knob in range(len(max(sizes))))
    return max(_Curve(list(row), list(row.values()), 0).bend() if len(row) >= MIN_VALUES else math.inf for row in rows)


def last_row(sizes: Sizes, knob: int) -> dict[Number, float]:
    """The sizes along one knob, in the row of the largest place."""
    last = max(sizes)
    return {at[knob]: size for at, size in sorted(sizes.items()) if (*at[:knob], last[knob], *at[knob + 1 :]) == last}


def project(sizes: Sizes, place: Place, squared: Sequence[float] = (0, 0)) -> Range | None:
    """The size at that place, or None if there are too few points.

    `squared` has, for each knob, the bytes at the largest place that are known to follow it as a square.
    """
    if not sizes:
        return None
    noise = noise_of(sizes)
    ranges = {at: Range(size, size, size) for at, size in sizes.items()}
    for knob, target in enumerate(place):
        rows: dict[Place, dict[Number, Range]] = {}
        for (value, *others), found in sorted(ranges.items()):
            rows.setdefault(tuple(others), {})[value] = found
        usable = {others: row for others, row in rows.items() if len(row) >= MIN_VALUES or target in row}
        ranges = {others: _along(row, target, noise, squared[knob]) for others, row in usable.items()}
    return ranges.get(())


def _along(row: Mapping[Number, Range], target: Number, noise: float, squared: float) -> Range:
    if target in row:
        return row[target]
    values = list(row)
    middle, lows, highs = (
        _Curve(values, sizes, noise).at(target, squared) for sizes in zip(*row.values(), strict=True)
    )
    return Range(middle.value, min(middle.low, lows.low), max(middle.high, highs.high))


class _Curve:
    """Sizes at three or more ascending values of one knob."""

    def __init__(self, values: Sequence[Number], sizes: Sequence[float], noise: float) -> None:
        self._values, self._sizes, self._noise = values, sizes, noise

    def at(self, target: Number, squared: float) -> Range:
        if target > self._values[-1]:
            return self._beyond(target, squared)
        after = bisect.bisect(self._values, target)
        if after == 0:
            size = max(0, self._line(0, 1, target))
            is_in_line = abs(self._line(0, 1, self._values[2]) - self._sizes[2]) <= STRAIGHT * self._noise
            return Range(size, min(size, self._sizes[0]), size if is_in_line else max(size, self._sizes[0]))
        size = self._line(after - 1, after, target)
        # A corner between the two points would follow the neighbouring piece.
        other = self._line(after - 2, after - 1, target) if after > 1 else self._line(1, 2, target)
        least, most = sorted(self._sizes[after - 1 : after + 1])
        other = min(max(other, least), most)
        return Range(size, min(size, other), max(size, other))

    def _beyond(self, target: Number, squared: float) -> Range:
        last, line, parabola = self._sizes[-1], self._line(-2, -1, target), self._parabola(target)
        if parabola > line and self._is_square(squared):
            doubt = self._doubt(target)
            return Range(parabola, max(line, parabola - doubt), parabola + doubt)
        size, chord = max(last, line), self._line(-3, -1, target)
        doubt = self._noise * (target - self._values[-2]) / (self._values[-1] - self._values[-2])
        if not squared:  # Noise alone bends three points a little, and a parabola magnifies that.
            excess = max(0, abs(parabola - line) - self._doubt(target))
            parabola = line + math.copysign(excess, parabola - line)
        low = min(line, chord if self.is_straight() else size, max(last, parabola))
        return Range(size, max(0, low - doubt), max(size, chord, parabola) + doubt)

    def _line(self, first: int, second: int, target: Number) -> float:
        slope = (self._sizes[second] - self._sizes[first]) / (self._values[second] - self._values[first])
        return self._sizes[second] + slope * (target - self._values[second])

    def _parabola(self, target: Number) -> float:
        """Through the last three points."""
        first, _, last = self._values[-3:]
        before, after = self._line(-3, -2, target), self._line(-2, -1, target)
        return ((target - first) * after - (target - last) * before) / (last - first)

    def bend(self) -> float:
        return abs(self._line(-3, -2, self._values[-1]) - self._sizes[-1])

    def is_straight(self) -> bool:
        return self.bend() <= STRAIGHT * self._noise

    def _is_square(self, squared: float) -> bool:
        """Whether the bend is a square's. Three points alone cannot tell that from the corner of two lines."""
        if self.is_straight() or self._values[0] < 0:
            return False
        has_fourth = len(self._values) > MIN_VALUES
        if has_fourth and abs(self._parabola(self._values[-4]) - self._sizes[-4]) <= STRAIGHT * self._noise:
            return True
        last = self._values[-1]
        square_part = (self._sizes[-1] + self._parabola(-last)) / 2 - self._parabola(0)
        return square_part <= SQUARE_SLACK * squared

    def _doubt(self, target: Number) -> float:
        """How far the parabola moves at the target if its last point is off by the noise."""
        first, middle, last = self._values[-3:]
        return self._noise * (target - first) * (target - middle) / ((last - first) * (last - middle))
