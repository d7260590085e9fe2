"""Measure how much a run still grew in its second half, to set a changed program against the original.

A verdict looks at one run, and excuses some growth, such as a buffer that is filling. This does not.
"""

import numpy as np

from leakrepro.analysis.trend.readings import bytes_by_step, curve_of
from leakrepro.record import layers
from leakrepro.record.model import Record

MIDDLE, END = (0.4, 0.6), (0.8, 1.0)  # as shares of the run
SPAN = END[0] - MIDDLE[0]
FEWEST_READINGS = 5


def levels(record: Record, layer: str) -> tuple[float, float] | None:
    """The layer's bytes in the middle of the run, and at its end. None if it was read too seldom."""
    places, sizes = bytes_by_step(record, layer)
    if record.step_source == "time":
        places, sizes = curve_of(record, layer).sizes(layer, by_time=True)
    if len(set(places)) < FEWEST_READINGS:
        return None
    # A program may let go of everything in its last step.
    rows = [(place, size) for place, size in zip(places, sizes, strict=True) if place < places[-1]]
    first, last = rows[0][0], rows[-1][0]

    def level(start: float, end: float) -> float:
        """The lowest reading stands for a stretch, since a step's scratch space only ever adds to the level."""
        ends = [first + share * (last - first) for share in (start, end)]
        inside = [size for place, size in rows if ends[0] <= place <= ends[1]]
        return min([*inside, float(np.interp(ends[0], places, sizes))])

    return level(*MIDDLE), level(*END)


def late_growth(record: Record, layer: str) -> float | None:
    found = levels(record, layer)
    return found[1] - found[0] if found else None


def keeps_growing(record: Record) -> bool:
    """Whether there is growth to stop. Data that the program collects for later is no leak, but can kill it too."""
    verdict = record.verdict
    if verdict.label != "plateau" or not (verdict.layer and verdict.growth_bytes):
        return verdict.label == "leak"
    return (late_growth(record, verdict.layer) or 0) >= SPAN * verdict.growth_bytes / 2


def share_left(before: Record, after: Record, layer: str) -> float | None:
    """The share of the original's growth that the changed program still has, in `layer` or in the one that it grows."""
    original = max(late_growth(before, layer) or 0, SPAN * (before.verdict.growth_bytes or 0) / 2)
    moved = after.verdict.layer if after.verdict.label != "stable" else None
    if moved and after.verdict.label != "leak" and moved in layers.RESIDENT_LAYERS:
        moved = None  # An allocator's free space comes and goes.
    growths = [growth for name in {layer, moved or layer} if (growth := late_growth(after, name)) is not None]
    return max(0, *growths) / original if growths and original > 0 else None
