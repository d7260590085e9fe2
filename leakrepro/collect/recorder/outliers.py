"""Find the one sample that would hide the shape of a stack's curve.

The recorder samples seldom while a program allocates fast, as it does during imports, and for a moment after that. A
small block that is sampled in that moment stands for megabytes. It makes a slow, steady leak look like one jump.
"""

import math
from typing import Any, NamedTuple

import numpy as np

LEAST_OTHER_RISES = 10  # With fewer, the rest of the curve says too little to overrule the sample.
TIMES_LARGER = 4  # An outlier is this many times as large as any other rise.
# One sample's weight is its own standard error. A jump that is much larger than the whole stack's error is real.
LEAST_ERRORS, MOST_ERRORS = 0.7, 1.5


class Outlier(NamedTuple):
    cell: int  # It is in the curve from this cell on.
    bytes: float
    dispersion: float  # the most that the other samples can have


def find_outlier(curve: Any, dispersion: float) -> Outlier | None:
    gains = np.diff(curve, prepend=0)
    cell = int(gains.argmax())
    others = np.delete(gains, cell)
    others = others[others > 0]
    if len(others) < LEAST_OTHER_RISES or gains[cell] < TIMES_LARGER * others.max():
        return None
    error = math.sqrt(dispersion * curve.max())
    if not LEAST_ERRORS * error <= gains[cell] <= MOST_ERRORS * error:
        return None
    # Each of the other rises is at least one sample.
    return Outlier(cell, min(float(gains[cell]), error), min(dispersion, float(np.median(others))))
