"""The shape of one growth: how much, from when to when, and whether it came bit by bit."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakrepro.analysis import thresholds as th

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Rise:
    """The climb of a curve to its highest level. Memory that was freed again on the way does not count."""

    times: Array
    floor: Array  # the level that the curve stays at or above, so it never falls
    fall: float  # the largest fall on the way up
    left: float  # the bytes of the rise that remain at the end of the run

    @property
    def bytes(self) -> float:
        return float(self.floor[-1] - self.floor[0])

    @property
    def _gains(self) -> Array:
        return np.diff(self.floor)

    @property
    def _rise_times(self) -> Array:
        """The times at which the floor was seen to be higher than before."""
        return self.times[1:][self._gains > self.bytes / (th.NOTCHES * th.MANY_RISES)]

    @property
    def count(self) -> int:
        return len(self._rise_times)

    @property
    def lesser_rises(self) -> int:
        """The number of rises that are more than noise, not counting the two largest."""
        return max(0, int((self._gains > self.bytes / th.NOTCHES).sum()) - 2)

    @property
    def start(self) -> float:
        has_begun = self.floor > self.floor[0] + th.LEVEL_TOLERANCE * self.bytes
        return float(self.times[max(0, int(has_begun.argmax()) - 1)])

    @property
    def end(self) -> float:
        return float(self.times[(self.floor >= self.floor[-1] - th.SPENT * self.bytes).argmax()])

    @property
    def longest_pause(self) -> float:
        rise_times = self._rise_times
        return float(np.diff(rise_times[rise_times <= self.end]).max(initial=0))

    @property
    def fluctuates(self) -> bool:
        """Whether most of the memory comes and goes, as temporaries do, or a list that is emptied at each epoch."""
        return self.fall >= th.MOST * self.bytes

    @property
    def is_given_back(self) -> bool:
        return self.left < th.MOST * self.bytes

    @property
    def is_gradual(self) -> bool:
        return bool(np.sort(self._gains)[:-2].sum() >= th.MOST * self.bytes > 0)

    @property
    def is_repeated(self) -> bool:
        """Whether a jump came again after a pause, as a leak does once an epoch."""
        large = np.flatnonzero(self._gains >= th.MOST * self._gains.max(initial=0))
        return len(large) > 1 and large[-1] - large[0] > 1

    @property
    def keeps_pace(self) -> bool:
        """Whether the second half still grew by a fair share. A cache slows down as it fills.

        A run's last points are the furthest apart, so nothing finer than halves can be tested.
        """
        return self.between((self.start + self.end) / 2, self.end) >= th.SOME * self.bytes

    def between(self, first: float, last: float) -> float:
        before, after = np.interp([first, last], self.times, self.floor)
        return float(after - before)

    def has_rested_by(self, seconds: float) -> bool:
        """Whether, by that time, the curve has been level for long enough to call the growth over."""
        rest = seconds - self.end
        return rest > 0 and rest >= max(th.SOME * (self.end - self.start), th.DOUBTFUL * self.longest_pause)


def rise_of(times: Array, levels: Array) -> Rise:
    top = int(levels.argmax())
    highest = np.maximum.accumulate(levels[: top + 1])
    fall = float((highest - levels[: top + 1]).max())
    climb = levels[: _end_of_climb(times[: top + 1], highest, fall) + 1]
    floor = np.minimum.accumulate(climb[::-1])[::-1]
    return Rise(times[: len(climb)], floor, fall, float(levels[-1] - floor[0]))


def _end_of_climb(times: Array, highest: Array, fall: float) -> int:
    """The index at which the curve first came near its top and stayed there.

    A full cache wobbles, so the highest point itself comes by chance.
    """
    began = times[max(0, int((highest > highest[0]).argmax()) - 1)]
    gained, to_come = highest - highest[0], highest[-1] - highest
    is_far_slower = to_come * (times - began) <= th.LITTLE * gained * (times[-1] - times)
    has_stopped = (to_come <= fall) & (gained > to_come) & is_far_slower
    return int(has_stopped.argmax()) if has_stopped.any() else len(highest) - 1
