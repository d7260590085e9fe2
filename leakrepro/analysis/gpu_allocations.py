"""Ask the stacks on a GPU what grew. They are exact, but are read only now and then, and often in mid-step."""

from collections.abc import Sequence

from msgspec.structs import replace

from leakrepro.analysis.allocations import growth_span
from leakrepro.record.allocations import AllocationStack
from leakrepro.record.model import Measurement, Verdict

# A step's temporaries can make a few readings rise by chance. With this many, that happens to one stack in 20.
FEWEST_IN_MID_STEP = 9
_SLACK_SECONDS = 0.05  # Stacks are read just after the layers.


def with_gpu_growth(measurement: Measurement, verdict: Verdict) -> list[AllocationStack]:
    """The GPU's stacks with their growth filled in, for as much of the verdict's span as they were read."""
    stacks = measurement.stacks_on("gpu")
    span, recording = growth_span(measurement, verdict), measurement.gpu_recording
    if span and recording:
        rows = [row for row, at in enumerate(recording.seconds) if span[0] <= at <= span[1] + _SLACK_SECONDS]
        on_timer = measurement.step_source in ("loop", "time") or measurement.is_worker
        if len(rows) >= (FEWEST_IN_MID_STEP if on_timer else 2):
            times = [recording.seconds[row] for row in rows]
            curves = ([stack.curve[row] if stack.curve else 0 for row in rows] for stack in stacks)
            growths = [_growth(times, sizes, on_timer) for sizes in curves]
            stacks = [replace(stack, growth_bytes=growth) for stack, growth in zip(stacks, growths, strict=True)]
    return sorted(stacks, key=lambda stack: (-(stack.growth_bytes or 0), -stack.peak_bytes))


def _growth(times: Sequence[float], sizes: Sequence[int], on_timer: bool) -> int:
    """The rise of a stack whose late readings are all above its early ones. Any other stack has not grown."""
    third = max(1, len(sizes) // 3)
    early, late = sizes[:third], sizes[-third:]
    if min(late) <= max(early) or times[-third] <= times[0]:
        return 0
    if not on_timer or list(sizes) == sorted(sizes):  # No temporaries are in these readings.
        return sizes[-1] - sizes[0]
    # The lowest readings have the fewest temporaries. A steady leak went on through the last third, so scale it up.
    scaled = (min(late) - min(early)) * (times[-1] - times[0]) / (times[-third] - times[0])
    return round(min(scaled, sizes[-1] - min(early)))
