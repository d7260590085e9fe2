"""Tell a /dev/shm that is too small from one that a job fills by keeping what it puts there."""

from leakrepro.analysis import thresholds as th
from leakrepro.record import layers
from leakrepro.record.model import Measurement
from leakrepro.record.shm import ShmShortage


def needs_more_at_once(measurement: Measurement, shortage: ShmShortage) -> bool:
    """Whether it would have run out even if it kept nothing."""
    request = shortage.request
    if request and (request.needed_bytes or 0) > shortage.size_bytes - shortage.earlier_bytes:
        return True
    if request and request.batches:
        return measurement.steps <= request.batches
    if measurement.step_source == "time":
        return measurement.step_site is None or measurement.first_step is not None
    return measurement.steps < th.MIN_POINTS


def keeps_batches(measurement: Measurement, shortage: ShmShortage) -> bool:
    """Each tensor from a worker has a descriptor. Those are counted at the steps, which may be too fast for a timer."""
    batches = shortage.request and shortage.request.batches
    steps, counts = measurement.samples.counts(layers.OPEN_DESCRIPTORS)
    if not batches or measurement.step_source == "time" or len(counts) < th.REPEATS:
        return False
    return counts[-1] - counts[0] >= max(th.REPEATS, th.MOST * (steps[-1] - steps[0]))
