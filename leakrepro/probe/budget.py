"""How much of the program's time the probe may take: for readings, for waking, and for --explain."""

from __future__ import annotations

from typing import Callable

from .interpreter.unpatched import time

# Whatever it costs, a reading is taken each time the run has got this much further. That gives even a short run a
# curve, at a cost that grows only with the logarithm of its length.
LEAST_DENSITY = 1.04
IDLE_SECONDS = 0.25  # the longest that a timer sleeps
CALM_SHARE = 0.025


def calm_gap(least: float, calm_seconds: float) -> float:
    """Waking takes the GIL and meets cold caches, so a timer slows down for as long as it sees nothing new."""
    return min(IDLE_SECONDS, max(least, CALM_SHARE * calm_seconds))


def due_after(seconds: float) -> float:
    """Timers that are idle fall on one beat, so that the thread wakes once for all of them."""
    now = time.monotonic()
    return now + seconds - (now % IDLE_SECONDS if seconds >= IDLE_SECONDS else 0)


class Pacer:
    """Says when something is due that may take `allowance` seconds, plus `share` of the time."""

    def __init__(self, share: float, allowance: float, density: float = LEAST_DENSITY) -> None:
        self._share = share
        self._allowance = allowance
        self.density = density
        self._affordable_at = 0.0
        self._progress = 0.0

    def due(self, now: float, progress: float) -> bool:
        restarted = progress < self._progress
        return now >= self._affordable_at or restarted or progress > self._progress * self.density

    def charge(self, now: float, progress: float, cost: float) -> None:
        self._progress = progress
        self._allowance -= cost
        self._affordable_at = now + cost / self._share if self._allowance <= 0 else 0.0


class _Pot:
    """It starts full, and refills by `share` of the time that passes."""

    def __init__(self, seconds: float, share: float) -> None:
        self.left, self._size, self._share = seconds, seconds, share

    def refill(self, elapsed: float) -> None:
        self.left = min(self._size, self.left + self._share * elapsed)


class Budget:
    """For all that --explain does. Work may start while there is time left, and a debt is waited out."""

    USUAL = 1.5, 0.02  # the seconds that can be saved up, and the share of the time
    RESERVE = 15.0, 0.15  # This is spent only while the memory plainly grows, so a healthy run never pays it.

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._refilled = clock, clock()
        self._usual, self._reserve = _Pot(*self.USUAL), _Pot(*self.RESERVE)
        self.is_pressing = False

    def has_room(self) -> bool:
        return self._pot().left > 0

    def spend(self, seconds: float) -> None:
        self._pot().left -= seconds

    def _pot(self) -> _Pot:
        now = self._clock()
        elapsed, self._refilled = now - self._refilled, now
        self._usual.refill(elapsed)
        self._reserve.refill(elapsed)
        return self._reserve if self.is_pressing else self._usual
