"""A cheap check of whether memory grows. A healthy run should not pay for the closing experiments or for searches."""

from __future__ import annotations

from typing import Mapping, NamedTuple

from ..allocators.pymalloc import BYTES_PER_OBJECT


class _Threshold(NamedTuple):
    """The least growth that is worth explaining. Keep it below what a verdict needs, in analysis/thresholds.py."""

    total: int
    per_step: int  # over the recent steps
    stopped: int  # for growth that may have stopped
    warms_up: bool = False  # The layer also grows while an allocator warms up.


_IN_USE = _Threshold(64 << 10, 384, 2 << 20)
_RESIDENT = _Threshold(1 << 19, 3 << 10, 64 << 20, warms_up=True)
_THRESHOLDS = {
    "live": _IN_USE,
    "objects": _IN_USE,
    "object_bytes": _IN_USE,
    "anon": _RESIDENT,
    "gpu_reserved": _RESIDENT,
    "gpu_allocated": _Threshold(16 << 10, 150, 2 << 20),
    "open descriptors": _Threshold(8, 0, 8),
    "threads": _Threshold(16, 0, 16),
}
_EARLIEST_JUMP, _LATEST_WARM_UP = 4, 8  # These are doublings, which begin at steps 8 and 128.


class GrowthCheck:
    """Keeps each layer's lowest reading in each *doubling* of the run: step 1, steps 2 to 3, steps 4 to 7, and so on.

    A doubling is numbered by the bit length of its steps.
    """

    def __init__(self) -> None:
        self._progress = 0
        self._lows: dict[str, dict[int, float]] = {}  # by layer, and then by doubling
        self._latest: dict[str, tuple[float, ...]] = {}  # the last three readings of each layer

    def note(self, progress: float, layers: Mapping[str, float]) -> None:
        self._progress = int(progress)
        doubling = self._progress.bit_length()
        for layer in _THRESHOLDS.keys() & layers.keys():
            size = layers[layer] * (BYTES_PER_OBJECT if layer == "objects" else 1)
            lows = self._lows.setdefault(layer, {})
            lows[doubling] = min(size, lows.get(doubling, size))
            self._latest[layer] = (*self._latest.get(layer, ())[-2:], size)

    @property
    def has_steps(self) -> bool:
        return self._progress > 0

    def has_grown(self, clearly: bool = False) -> bool:
        """True also if no steps were seen. `clearly` leaves out what an allocator may gain as it warms up."""
        return not self._lows or bool(self.growing(clearly))

    def growing(self, clearly: bool = False) -> list[str]:
        """Return the layers and counters that have grown."""
        doubling = self._progress.bit_length()
        recent_steps = self._progress - (1 << max(0, doubling - 2))

        def gain(layer: str, since: int) -> float:
            lows = self._lows[layer]
            return min(self._latest[layer]) - min(low for at, low in lows.items() if at >= min(since, max(lows)))

        def keeps_rising(layer: str, least: _Threshold, times: int) -> bool:
            lows = sorted(self._lows[layer].items())[-times - 1 :]
            rises = [later - low > least.per_step * 2 ** (at - 1) for (at, low), (_, later) in zip(lows, lows[1:])]
            return len(rises) == times and all(rises)

        def has_grown(layer: str, least: _Threshold) -> bool:
            is_growing = gain(layer, doubling - 1) >= max(least.total, least.per_step * recent_steps)
            since = min(_LATEST_WARM_UP, doubling - 3)
            if not clearly:
                return is_growing or gain(layer, since) >= least.stopped
            # A framework takes its pools in its first steps, and a little more at the first few epochs.
            has_jumped = doubling >= _EARLIEST_JUMP and gain(layer, max(_EARLIEST_JUMP, since)) >= least.stopped
            is_steady = keeps_rising(layer, least, 2 if gain(layer, doubling - 1) >= least.stopped else 3)
            return has_jumped or (is_growing and is_steady and not least.warms_up)

        return [layer for layer in self._lows if has_grown(layer, _THRESHOLDS[layer])]
