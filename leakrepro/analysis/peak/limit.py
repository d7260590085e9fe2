"""How much memory a job had when it ran out. The limit that it met may be lower than the one that is stated."""

from typing import NamedTuple

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.failure import could_be_defragmented, read_failure
from leakrepro.analysis.trend.devices import each_allocator
from leakrepro.record import layers
from leakrepro.record.model import Measurement
from leakrepro.record.peak import PeakBreakdown, PeakSample


class Limit(NamedTuple):
    """The true limit is between these two."""

    least: int
    most: float
    others: int = 0  # what the job's other processes had, such as a DataLoader's workers


def limit_of(measurement: Measurement, found: PeakBreakdown, sample: PeakSample) -> Limit | None:
    """Return None if no one limit is to blame, or if too little is known of it."""
    if found.device == "gpu":
        return _of_gpu(measurement, found)
    reached = int(max([sample.resident, *measurement.timeline.readings(layers.TREE, highs=True)[1]]))
    refused = (found.asked_bytes or 0) if measurement.traceback else 0
    limit = _between(measurement.ceiling_bytes or 0, reached, refused)
    return limit._replace(others=reached - sample.resident) if limit and measurement.processes else limit


def _of_gpu(measurement: Measurement, found: PeakBreakdown) -> Limit | None:
    failure = read_failure(measurement.traceback)
    if len(each_allocator(measurement)) > 1:  # The parts are sums over the GPUs, and only one of those ran out.
        return None
    if could_be_defragmented(measurement):
        return None
    if failure.allocated is not None and failure.free is not None:
        reserved = failure.allocated + (failure.unused or 0)
        return _between(reserved + failure.free, reserved, failure.asked or 0)
    stated = int(min(measurement.samples.readings(layers.GPU_LIMIT)[1], default=0))
    return _between(stated, found.bytes, failure.asked or 0)


def _between(stated: int, reached: int, refused: int) -> Limit | None:
    """A job that ran out below the stated limit met another, such as `ulimit -v` or what other programs had left."""
    if stated and reached + refused >= (1 - th.SAME_PEAK) * stated:
        return Limit(stated, stated)
    if not reached or refused > reached:
        return None
    # The last reading of a job that was killed may be well below its peak.
    return Limit(reached, reached + refused if refused else stated or float("inf"))
