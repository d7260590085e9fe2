"""The one budget of time for all that --explain does: walking the heap, and following lines."""

from __future__ import annotations

from typing import Callable

from .unpatched import time


class _Pot:
    """It starts full, and refills by `share` of the time that passes."""

    def __init__(self, seconds: float, share: float) -> None:
        self.left, self._size, self._share = seconds, seconds, share

    def refill(self, elapsed: float) -> None:
        self.left = min(self._size, self.left + self._share * elapsed)


class Budget:
    """Work may start while there is time left, and is paid for afterwards. A debt is waited out."""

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
