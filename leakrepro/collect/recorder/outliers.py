"""Find the few heavy samples that would hide the shape of a stack's curve.

The recorder samples seldom while a program allocates fast, as it does during imports, and for a moment after that. A
small block that is sampled in that moment stands for megabytes. It makes a slow, steady leak look like a jump.
"""

import math
from typing import Any, NamedTuple

import numpy as np

MOST_OUTLIERS = 3  # Four equal samples are two standard errors from zero, so they do show that something was allocated.
LEAST_OTHER_RISES = 10  # With fewer, the rest of the curve says too little to overrule a sample.
TIMES_LARGER = 4  # An outlier is this many times as large as any other rise.
# A sample's weight is its own standard error. Jumps that are much larger than the whole stack's error are real.
LEAST_ERRORS, MOST_ERRORS = 0.7, 1.5


class Outliers(NamedTuple):
    curve: Any  # a NumPy array of their bytes in each cell
    dispersion: float  # the most that the other samples can have


def find_outliers(curve: Any, dispersion: float) -> Outliers | None:
    gains = np.diff(curve, prepend=0)
    rises = np.sort(gains[gains > 0])[::-1]
    error = math.sqrt(dispersion * max(0, curve.max()))
    for count in range(min(MOST_OUTLIERS, len(rises) - LEAST_OTHER_RISES), 0, -1):
        jumps, others = rises[:count], rises[count:]
        if jumps[-1] >= TIMES_LARGER * others[0] and LEAST_ERRORS * error <= math.hypot(*jumps) <= MOST_ERRORS * error:
            sizes = np.where(gains >= jumps[-1], gains, 0).cumsum()
            # Each of the other rises is at least one sample.
            return Outliers(sizes, min(dispersion, float(np.median(others))))
    return None
