"""Whether open file descriptors or threads pile up. They can run out long before the memory does."""

import numpy as np
from msgspec.structs import replace

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.trend.axis import TICK_SECONDS, Axis
from leakrepro.analysis.trend.shape import Trend, find_shape
from leakrepro.record.layers import DESCRIPTOR_LIMIT, OPEN_DESCRIPTORS, THREADS
from leakrepro.record.model import DescriptorLeak, Measurement, ThreadLeak


def find_descriptor_leak(measurement: Measurement, axis: Axis) -> DescriptorLeak | None:
    found, limits = _piling_up(measurement, OPEN_DESCRIPTORS), measurement.samples.counts(DESCRIPTOR_LIMIT)[1]
    if found is None or not limits:
        return None
    leak = DescriptorLeak(open=found[0], limit=round(limits[-1]), rate=found[1])
    return replace(leak, rate=leak.rate / TICK_SECONDS, unit="second") if axis.by_time else leak


def find_thread_leak(measurement: Measurement, axis: Axis) -> ThreadLeak | None:
    found = _piling_up(measurement, THREADS)
    if found is None:
        return None
    leak = ThreadLeak(running=found[0], rate=found[1])
    return replace(leak, rate=leak.rate / TICK_SECONDS, unit="second") if axis.by_time else leak


def _piling_up(measurement: Measurement, counter: str) -> tuple[int, float] | None:
    """The counter's last value and its rate, if it is still growing at the end."""
    rows = [row for row in zip(*measurement.samples.counts(counter), strict=True) if row[0] >= 1]
    if len(rows) < th.MIN_POINTS:
        return None
    # Readings become rarer once their allowance is spent, and the first long gap must not pass for a pause.
    steps = np.unique(np.linspace(rows[0][0], rows[-1][0], th.MAX_POINTS).round())
    shape = find_shape(steps.tolist(), np.interp(steps, *np.transpose(rows)).tolist(), th.HANDLES)
    if shape is None or shape.rate.low <= 0:
        return None
    # A count has no noise to allow for.
    if not (shape.trend is Trend.GROWING or (shape.trend is Trend.FAINT and shape.growth >= th.HANDLES.sustained)):
        return None
    return round(rows[-1][1]), shape.rate.value
