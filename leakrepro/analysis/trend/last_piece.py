"""Tell whether one piece of work took the memory at the end of a job, and not a loop that kept it."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.allocations import at_peak, growth_span
from leakrepro.record import layers
from leakrepro.record.model import Measurement, Verdict


class LastPiece(NamedTuple):
    """The work at the end of a run during which no loop went round."""

    bytes: float
    seconds: float
    is_most: bool  # It took more than all that loops had kept, together with all that has no recorded stack.
    is_from_a_framework: bool  # The largest stack of the run, a piece or not, passes through one.
    kept_seconds: float  # how long loops took to gain what they kept


def last_piece(measurement: Measurement) -> LastPiece | None:
    """Return None unless the host's memory ran out, and pieces of work were measured."""
    measured = [stack for stack in measurement.stacks_on("cpu") if stack.piece_bytes is not None]
    stacks = [stack for stack in measured if stack.kind != "import"]
    read_at, held = measurement.timeline.readings(layers.TREE, highs=True, by_time=True)
    if measurement.exhausted != "cpu" or not measurement.recording or not held or not stacks:
        return None
    times = np.asarray(measurement.recording.seconds)
    sizes = np.array([at_peak(measurement, stack) for stack in stacks])
    # The block that was being written to is one piece too, whatever loop it is in.
    pieces = sizes - [stack.peak_bytes - (stack.piece_bytes or 0) for stack in stacks]
    # These have what was gained from each time until the end.
    gains = (sizes[:, None] - np.array([stack.curve or [0] * len(times) for stack in stacks])).clip(0)
    in_pieces = np.minimum(gains, pieces[:, None]).sum(axis=0)
    in_all = np.maximum(gains.sum(axis=0), max(held) - np.interp(times, read_at, held))
    is_other_growth = (in_all >= th.FATAL_SHARE * max(held)) & (in_pieces < th.MOST * in_all)
    first = int(np.flatnonzero(is_other_growth).max(initial=-1)) + 1
    imports = sum(stack.peak_bytes for stack in measured if stack.kind == "import")
    size = float(in_pieces[first:].max(initial=0))
    began = times[np.flatnonzero(in_pieces >= (1 - th.LITTLE) * size).max()]
    kept = max(0, max(held) - imports - pieces.sum())
    frames = stacks[int(sizes.argmax())].frames
    in_loops = gains.sum(axis=0) - in_pieces
    rising = times[(in_loops > th.LITTLE * in_loops.max()) & (in_loops < (1 - th.LITTLE) * in_loops.max())]
    return LastPiece(
        bytes=min(size, max(held) - imports),
        seconds=float(read_at[-1] - began),
        is_most=bool(size > kept),
        is_from_a_framework=any(frame.owner == "framework" and "/numpy/" not in frame.file for frame in frames),
        kept_seconds=float(np.ptp(rising)) if len(rising) else 0.0,
    )


def grew_in_one_piece(measurement: Measurement, verdict: Verdict) -> bool:
    """Whether the growth that the verdict found is from one piece of work that was still going on at the end."""
    span, recording = growth_span(measurement, verdict), measurement.recording
    stacks = [stack for stack in measurement.stacks_on("cpu") if stack.curve and stack.kind != "import"]
    if not span or not recording or not any(stack.piece_bytes for stack in stacks):
        return False
    # A cell has its fewest bytes, and the work may have freed its memory in the cell where the growth ends.
    end = recording.seconds[max(0, bisect_right(recording.seconds, span[1]) - 2)]
    # A loop's last pass is a piece too, and so is a model that was built before a leak. Neither spans both quarters.
    marks = span[0] + (end - span[0]) * np.array([0, 0.5, 0.75, 1])
    sizes = np.array([np.interp(marks, recording.seconds, stack.curve) for stack in stacks])
    earlier = np.array([[stack.peak_bytes - (stack.piece_bytes or 0)] for stack in stacks])
    in_pieces, in_all = np.diff((sizes - earlier).clip(0).sum(axis=0)), np.diff(sizes.sum(axis=0))
    is_going_on = (in_pieces > th.MOST * in_all.clip(0))[1:].all()
    return bool(is_going_on and in_pieces.sum() >= th.MOST * (verdict.growth_bytes or 0))
