"""Robust statistics of a memory curve. Spikes point up, so they all work from its lower edge."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.spread import t95

Array = NDArray[np.float64]


class Rate(NamedTuple):
    value: float
    low: float
    high: float


def even_grid(steps: Array, values: Array, reduce: np.ufunc = np.minimum) -> tuple[Array, Array]:
    """At most th.MAX_POINTS evenly spaced points, each the lowest reading near it, or else the last one before it."""
    span = steps[-1] - steps[0] + 1
    width = max(np.ceil(span / th.MAX_POINTS), span // len(np.unique(steps)))
    cells = ((steps - steps[0]) // width).astype(int)
    filled, starts = np.unique(cells, return_index=True)
    grid = np.arange(cells[-1] + 1)
    points = values[np.searchsorted(cells, grid, side="right") - 1]
    points[filled] = reduce.reduceat(values, starts)
    return steps[0] + grid * width, points


def rolling_low(values: Array, width: int) -> Array:
    """Item i is the lowest of values[i : i + width], which removes anything narrower."""
    lows: Array = np.lib.stride_tricks.sliding_window_view(values, min(max(1, width), len(values))).min(axis=1)
    return lows


def rolling_median(values: Array, width: int) -> Array:
    """Centred, with the ends repeated so that a rising line stays as it is."""
    if len(values) < 4 * width:
        return values
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, width // 2, mode="edge"), width)
    medians: Array = np.median(windows, axis=1)
    return medians


def never_returned(values: Array) -> Array:
    """At each point, the level that the curve stays at or above until the end."""
    return np.minimum.accumulate(values[::-1])[::-1]


def largest_bump(values: Array) -> float:
    """The most that the curve rose by and then gave back: the scale of its noise, teeth included."""
    return float((values - np.maximum(np.minimum.accumulate(values), never_returned(values))).max())


def recurring_bump(values: Array) -> float:
    """Like `largest_bump`, but without a fall that happens only once, as when a loop frees what it kept as it ends."""
    bump = largest_bump(values)
    falls = troughs(values, th.MOST * bump) if bump else []
    if len(falls) != 1:
        return bump
    top = int(np.argmax(values[: falls[0]]))
    return max(largest_bump(values[: top + 1]), largest_bump(values[falls[0] :]))


def jitter(values: Array) -> float:
    """The typical change from one point to the next, less the trend."""
    changes = np.diff(values)
    return float(np.median(np.abs(changes - np.median(changes))))


def luck_of_lows(values: Array, blocks: int, slope: float) -> float:
    """How far a block's lowest point typically lies under its third lowest: the part of a low that is chance."""
    level = values - slope * np.arange(len(values))
    return float(np.median([np.ptp(np.sort(block)[:3]) for block in np.array_split(level, blocks)]))


def troughs(values: Array, depth: float) -> list[int]:
    """The index of the lowest point after each fall of at least `depth`."""
    found: list[int] = []
    high, falling = values[0], False
    for index, value in enumerate(values):
        if not falling:
            high = max(high, value)
            if high - value >= depth:
                found.append(index)
                falling = True
        elif value < values[found[-1]]:
            found[-1] = index
        elif value - values[found[-1]] >= depth:
            high, falling = value, False
    return found


def block_lows(steps: Array, values: Array, blocks: int) -> tuple[Array, Array]:
    """Where each of `blocks` equal stretches starts, and its lowest value."""
    starts = np.linspace(0, len(values), blocks, endpoint=False).round().astype(int)
    return steps[starts], np.minimum.reduceat(values, starts)


def robust_rate(steps: Array, values: Array, blocks: int = th.RATE_BLOCKS) -> Rate:
    """The mean slope between the lows of neighbouring blocks, with a 95% interval. Needs three points.

    Readings in a row are far from independent, which would make a regression's interval much too narrow.
    """
    at, lows = block_lows(steps, values, min(blocks, len(values)))
    slopes = np.diff(lows) / np.diff(at)
    if len(slopes) >= 4:
        distance = np.abs(slopes - np.median(slopes))
        second, first = np.argsort(distance)[-2:]
        if distance[first] > max(th.OUTLIER * distance[second], th.MOST * abs(np.median(slopes))):
            slopes = np.delete(slopes, first)  # a one-off jump is not a rate
    mean = float(slopes.mean())
    margin = t95(len(slopes) - 1) * float(slopes.std(ddof=1)) / len(slopes) ** 0.5
    return Rate(mean, mean - margin, mean + margin)
