"""Tell a difference from the noise between runs."""

import math
import statistics
from collections.abc import Sequence

from leakrepro.record.comparison import Direction


def t95(freedom: float) -> float:
    """Student's t for a 95% interval, by its series in 1/freedom: at most 2% too large from one degree up."""
    return 1.96 + 2.372 / freedom + 2.822 / freedom**2 + 2.556 / freedom**3 + 3.0 / freedom**4


def direction(before: Sequence[float], after: Sequence[float], least: float) -> Direction:
    """Whether `after` is lower, higher or the same.

    A difference has to exceed `least`, lie outside both ranges, and pass Welch's test where there are repeats.
    """
    gap = statistics.median(after) - statistics.median(before)
    overlap = min(after) <= max(before) and min(before) <= max(after)
    if overlap or abs(gap) <= least or abs(statistics.fmean(after) - statistics.fmean(before)) <= _noise(before, after):
        return "same"
    return "higher" if gap > 0 else "lower"


def _noise(before: Sequence[float], after: Sequence[float]) -> float:
    """The margin of Welch's test.

    Ranges alone would tell two pairs of identical runs apart one time in three.
    """
    repeated = [(statistics.variance(runs) / len(runs), len(runs)) for runs in (before, after) if len(runs) > 1]
    variance = sum(share for share, _ in repeated)
    if not variance:
        return 0.0
    freedom = 1 / sum((share / variance) ** 2 / (count - 1) for share, count in repeated)
    return t95(freedom) * math.sqrt(variance)
