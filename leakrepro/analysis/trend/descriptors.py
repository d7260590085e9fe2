"""Whether open file descriptors pile up. They can run out long before the memory does."""

from msgspec.structs import replace

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.trend.axis import TICK_SECONDS, Axis
from leakrepro.analysis.trend.shape import Trend, find_shape
from leakrepro.record.layers import DESCRIPTOR_LIMIT, OPEN_DESCRIPTORS
from leakrepro.record.model import DescriptorLeak, Measurement


def find_descriptor_leak(measurement: Measurement, axis: Axis) -> DescriptorLeak | None:
    counters = measurement.samples.counters
    columns = measurement.samples.step, counters.get(OPEN_DESCRIPTORS, []), counters.get(DESCRIPTOR_LIMIT, [])
    rows = [row for row in zip(*columns, strict=False) if row[0] >= 1 and None not in row]
    if not rows:
        return None
    steps, counts, limits = zip(*rows, strict=True)
    shape = find_shape(steps, counts, th.DESCRIPTORS)
    if shape is None or shape.trend is not Trend.GROWING or shape.rate.low <= 0:
        return None
    leak = DescriptorLeak(open=round(counts[-1]), limit=round(limits[-1]), rate=shape.rate.value)
    return replace(leak, rate=leak.rate / TICK_SECONDS, unit="second") if axis.by_time else leak
