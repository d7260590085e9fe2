"""Ask the recorder's stacks what grew, and what was there at the peak.

A cell is one interval of time on the recorder's curves. For each cell, a stack has the fewest bytes that it held.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from leakrepro.analysis import thresholds as th
from leakrepro.record import layers
from leakrepro.record.allocations import AllocationStack, Frame
from leakrepro.record.model import Device, Measurement, Verdict

Array = NDArray[np.float64]
SLACK_SECONDS = 0.002  # A reading is sent just after its cell has begun.


class AllocatingLine(NamedTuple):
    """The stacks that share the same innermost line of the user's code, or that have no such line."""

    stacks: list[AllocationStack]  # the largest first
    bytes: int

    @property
    def largest(self) -> AllocationStack:
        """The largest stack, preferring those that have all their frames."""
        return next((stack for stack in self.stacks if stack.kind != "other"), self.stacks[0])

    @property
    def frame(self) -> Frame | None:
        return self.largest.user_frame

    @property
    def is_known(self) -> bool:
        """Whether this line allocated the memory, and did not just reserve the pool that it is in."""
        return self.frame is not None and not self.largest.is_reserved_earlier

    @property
    def error(self) -> float:
        """The standard error of its growth."""
        return math.hypot(*(stack.error_bytes or 0 for stack in self.stacks))

    @property
    def curve(self) -> Array:
        return np.sum([curve for stack in self.stacks for curve in (stack.curve, stack.untouched) if curve], axis=0)  # type: ignore[no-any-return]


def growth_span(measurement: Measurement, verdict: Verdict) -> tuple[float, float] | None:
    """The start and end, in seconds, of the growth that the verdict found, or else of all that follows warm-up."""
    samples = measurement.samples
    if verdict.growth_seconds or not samples.seconds:
        return verdict.growth_seconds
    if measurement.step_source == "time":
        return samples.seconds[0], samples.seconds[-1]
    steps = verdict.growth_steps or (verdict.warmup_steps or 1, measurement.steps)
    first, last = np.interp(steps, samples.step, samples.seconds)
    # A jump lies between two readings, and either of the two may lie outside its steps.
    before = max((seconds for seconds in samples.seconds if seconds <= first), default=float(first))
    return before, next((seconds for seconds in samples.seconds if seconds >= last), float(last))


def with_growth(measurement: Measurement, verdict: Verdict) -> list[AllocationStack]:
    """The host's stacks with their growth, the most first. If none is known, the largest at the peak is first."""
    span, recording = growth_span(measurement, verdict), measurement.recording
    stacks = measurement.stacks_on("cpu")
    if span and recording:
        times, last_reading = np.asarray(recording.seconds), max(measurement.samples.seconds, default=span[1])
        span = _until_collected(measurement, verdict, times, span)
        span = without_earlier_work(times, span, min(measurement.samples.seconds, default=span[0]))
        stacks = [_with_growth(stack, times, span, last_reading) for stack in stacks]
    return sorted(stacks, key=lambda stack: (-(stack.growth_bytes or 0), -stack.peak_bytes))


def is_in_main_process(measurement: Measurement, verdict: Verdict) -> bool:
    """Whether the growth was read inside the main process. What its workers allocate is then no part of it."""
    return verdict.layer in layers.OWN_HOST and not measurement.is_worker


def _until_collected(
    measurement: Measurement, verdict: Verdict, times: Array, span: tuple[float, float]
) -> tuple[float, float]:
    """End the span at its highest reading, if garbage that piled up had been collected by the span's own end."""
    readings = zip(*measurement.samples.sizes(verdict.layer or "", by_time=True), strict=True)
    sizes = {seconds: size for seconds, size in readings if span[0] <= seconds <= span[1]}
    if not sizes or sizes[max(sizes)] - sizes[min(sizes)] >= th.MOST * (verdict.growth_bytes or -math.inf):
        return span
    # A cell has its fewest bytes, and that reading's own cell may also hold the collection.
    (highest,) = _cells_at(times, [max(sizes, key=sizes.__getitem__)])
    return span[0], float(times[max(0, highest - 1)])


def _cells_at(times: Array, moments: Sequence[float]) -> list[int]:
    return [max(0, int(np.searchsorted(times, moment + SLACK_SECONDS, side="right")) - 1) for moment in moments]


def without_earlier_work(times: Array, span: tuple[float, float], first_reading: float) -> tuple[float, float]:
    """The span without its first cell, which in a long run is wide enough to also hold the loading of a data set.

    A span of only a few cells keeps that cell, unless the cell began before the first reading.
    """
    first, last = _cells_at(times, span)
    is_needed = last - first < th.FEW_CELLS and times[first] >= first_reading - SLACK_SECONDS
    if is_needed or times[first] >= span[0] - SLACK_SECONDS or first + 1 == len(times):
        return span
    return float(times[first + 1]), span[1]


def _with_growth(stack: AllocationStack, times: Array, span: tuple[float, float], end: float) -> AllocationStack:
    resident, untouched = (np.asarray(curve or [0] * len(times), float) for curve in (stack.curve, stack.untouched))
    # A buffer that is filling grows only in what is resident, and a block that is never written only in the sum.
    growth = round(max(rise(times, curve, span, end) for curve in (resident, resident + untouched)))
    is_earlier = stack.extended_seconds is not None and stack.extended_seconds < span[0] + th.SOME * (span[1] - span[0])
    error = round(math.sqrt(abs(growth) * stack.dispersion))
    return replace(stack, growth_bytes=growth, error_bytes=error, is_reserved_earlier=is_earlier)


def rise(times: Array, lows: Array, span: tuple[float, float], end: float) -> float:
    """The growth from the lowest point near the span's start to the lowest point near its end.

    Lowest points are used because temporaries can last for several cells. What happens after `end`, such as a
    function's return, is left out.
    """
    if span[0] > span[1]:
        return 0.0
    first, last, final = _cells_at(times, [*span, end])
    last = max(first, min(last, final - 1))  # The final cell lasts until the process ends.
    if last == first:
        return float(lows[min(last + 1, len(lows) - 1)] - lows[first]) if last + 1 < final else 0.0
    width = th.END_STRETCH * (times[last] - times[first])
    early, late = np.searchsorted(times, [times[first] + width, times[last] - width])
    before, late = lows[first : max(first + 1, early)].min(), min(late, last)
    # A steady leak went on through the last stretch, so scale it up. A jump counts if it stays after the span.
    scaled = (lows[late : last + 1].min() - before) * (times[last] - times[first]) / (times[late] - times[first])
    stayed = lows[last:final].min() - before if times[final] - times[last] >= width else -math.inf
    return float(max(min(scaled, lows[last] - before), stayed))


def by_line(stacks: Iterable[AllocationStack], size: Callable[[AllocationStack], int]) -> list[AllocatingLine]:
    """Group stacks by the user's line, the largest first. Failing that, use a library's line, or the innermost."""
    groups: dict[object, list[AllocationStack]] = {}
    for stack in sorted(stacks, key=lambda stack: -size(stack)):
        frame = stack.user_frame or stack.library_frame or next(iter(stack.frames), None)
        if size(stack):
            groups.setdefault(frame and frame.site, []).append(stack)
    lines = [AllocatingLine(group, sum(map(size, group))) for group in groups.values()]
    return sorted(lines, key=lambda line: -line.bytes)


def growing_lines(stacks: Sequence[AllocationStack]) -> list[AllocatingLine]:
    """The lines that grew by more than the error of sampling. Imports are left out, as they are start-up."""
    lines = by_line((stack for stack in stacks if stack.kind != "import"), lambda stack: stack.growth_bytes or 0)
    return [line for line in lines if line.bytes >= max(th.LEAST_STACK_GROWTH, th.SAMPLING_ERRORS * line.error)]


def at_peak(measurement: Measurement, stack: AllocationStack) -> int:
    """The stack's bytes at the peak.

    A block that was being written to when memory ran out had not been measured yet, so it gets the missing bytes.
    """
    if measurement.exhausted != "cpu" or not stack.unwritten_bytes:
        return stack.peak_bytes
    held = max(measurement.timeline.readings(layers.TREE, highs=True)[1], default=0)
    missing = held - sum(other.peak_bytes for other in measurement.stacks_on("cpu"))
    return stack.peak_bytes + int(min(stack.unwritten_bytes, max(0, missing)))


def peak_lines(measurement: Measurement, device: Device = "cpu") -> list[AllocatingLine]:
    stacks = (stack for stack in measurement.stacks_on(device) if stack.kind != "import")
    return [line for line in by_line(stacks, lambda stack: at_peak(measurement, stack)) if line.bytes > 0]


def lasting_bytes(measurement: Measurement, stack: AllocationStack, since: float) -> int:
    """The bytes that the stack kept throughout, from `since` or from the peak on. The rest was temporary."""
    if measurement.recording is None or not stack.curve:
        return 0
    times = measurement.recording.seconds
    first, peak = np.maximum(0, np.searchsorted(times, [since, measurement.recording.peak_seconds], side="right") - 1)
    last = max(first + 1, len(times) - 1)  # The final cell lasts until the process ends.
    after = stack.curve[peak + 1 : last] if measurement.exhausted is None else []
    return max(min(stack.curve[first:last]), min(after, default=0))
