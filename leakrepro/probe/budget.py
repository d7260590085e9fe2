"""How much of the program's time the probe may take: for readings, for waking, and for --explain."""

from __future__ import annotations

from typing import Callable

from .interpreter.unpatched import time

# Whatever it costs, a reading is taken each time the run has got this much further. That gives even a short run a
# curve, at a cost that grows only with the logarithm of its length.
LEAST_DENSITY = 1.04
IDLE_SECONDS = 0.25  # A timer never sleeps for longer than this.
BACKOFF_SHARE = 0.025  # A timer sleeps for this share of the time for which it has seen nothing new.


def backoff_seconds(least: float, calm_seconds: float) -> float:
    """Return how long a timer should sleep. Waking takes the GIL, so it slows down while it sees nothing new."""
    return min(IDLE_SECONDS, max(least, BACKOFF_SHARE * calm_seconds))


def due_after(seconds: float) -> float:
    """Return when a timer is next due. Idle timers are aligned, so that the thread wakes once for all of them."""
    now = time.monotonic()
    return now + seconds - (now % IDLE_SECONDS if seconds >= IDLE_SECONDS else 0)


class Pacer:
    """Limits how often costly work is done: it may take `allowance` seconds, plus `share` of the time.

    Whatever it costs, the work is also due each time the run's progress has grown by the factor `density`.
    """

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


class _TokenBucket:
    """Seconds to spend. The bucket starts full, and refills by `share` of the time that passes."""

    def __init__(self, seconds: float, share: float) -> None:
        self.left, self._size, self._share = seconds, seconds, share

    def refill(self, elapsed: float) -> None:
        self.left = min(self._size, self.left + self._share * elapsed)


class Budget:
    """The time that --explain may take. Work may start while time is left, and any overrun delays the next."""

    USUAL = 1.5, 0.02  # the seconds that can be saved up, and the share of the time
    RESERVE = 15.0, 0.15  # This is spent only while the memory plainly grows, so a healthy run never pays it.

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._refilled = clock, clock()
        self._usual, self._reserve = _TokenBucket(*self.USUAL), _TokenBucket(*self.RESERVE)
        self.is_pressing = False  # While this is true, time is taken from the reserve.

    def has_room(self) -> bool:
        return self._bucket().left > 0

    def spend(self, seconds: float) -> None:
        self._bucket().left -= seconds

    def _bucket(self) -> _TokenBucket:
        now = self._clock()
        elapsed, self._refilled = now - self._refilled, now
        self._usual.refill(elapsed)
        self._reserve.refill(elapsed)
        return self._reserve if self.is_pressing else self._usual
