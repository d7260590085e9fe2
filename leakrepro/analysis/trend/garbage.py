"""Garbage that waits for Python's collector: a little is how a healthy program works, and ever more is a leak."""

from itertools import pairwise

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.trend.envelope import Rate, troughs
from leakrepro.analysis.trend.readings import Caveat, LayerTrend, as_flat, bytes_by_step, freed_by, rise
from leakrepro.analysis.trend.shape import Shape, Trend
from leakrepro.record import layers
from leakrepro.record.model import Measurement


def _has_collected(measurement: Measurement, first: float, last: float) -> bool:
    return (measurement.samples.counter_rise(layers.COLLECTED, (first, last)) or 0) > 0


def unless_garbage(measurement: Measurement, finding: LayerTrend) -> LayerTrend:
    shape = finding.shape
    if shape.trend in (Trend.FLAT, Trend.STOPPED) or not 0 < shape.growth < _tolerated(measurement, shape):
        return finding
    if _seen_during(measurement, finding) >= th.GARBAGE_FREED and _has_collected(measurement, shape.start, shape.end):
        return as_flat(finding)
    collected, objects = (freed_by(measurement, "gc", layer) or 0 for layer in (finding.layer, layers.OBJECTS))
    cleared = max(0, freed_by(measurement, "caches", finding.layer) or 0)
    if objects <= 0 or collected + cleared < th.GARBAGE_FREED * shape.growth:
        return finding
    # Start-up leaves garbage too, so count only as many of the freed objects as were made during the growth.
    recent = min(1, (rise(measurement, layers.OBJECTS, shape) or 0) / objects)
    if finding.layer == layers.OBJECTS:
        return as_flat(finding) if recent >= th.SOME else finding._replace(caveat=Caveat.MAY_BE_GARBAGE)
    is_garbage = collected >= th.GARBAGE_COLLECTED * shape.growth and collected * recent >= th.SOME * shape.growth
    return as_flat(finding) if is_garbage else finding


def _tolerated(measurement: Measurement, shape: Shape) -> float:
    """The bytes of waiting garbage that are still healthy.

    A full collection waits until the heap has gained a quarter more objects, so a large process has more waiting.
    """
    level = min(bytes_by_step(measurement, layers.ANON)[1], default=0)
    waiting = th.SOME * level if _has_collected(measurement, shape.start, shape.end) else 0.0
    return float(np.clip(waiting, th.SMALL_GARBAGE, th.MUCH_GARBAGE))


def _seen_during(measurement: Measurement, finding: LayerTrend) -> float:
    """The share of the growth that snapshots saw to be garbage, if two of them span half of it."""
    samples, shape = measurement.samples, finding.shape
    seen = []
    snapshots = measurement.inspection.snapshots if measurement.inspection else []
    for snapshot in snapshots:
        step = np.interp(snapshot.seconds, samples.seconds, samples.step)
        done = (step - shape.start) / max(1, shape.end - shape.start)
        if snapshot.garbage and snapshot.pid == measurement.pid and done < 1:
            in_objects = snapshot.garbage.objects * layers.BYTES_PER_OBJECT
            seen.append((max(0.0, done), in_objects if finding.layer == layers.OBJECTS else snapshot.garbage.bytes))
    spanned = seen[-1][0] - seen[0][0] if seen else 0
    return float((seen[-1][1] - seen[0][1]) / (spanned * shape.growth)) if spanned >= th.MOST else 0.0


def rising_teeth(measurement: Measurement) -> Shape | None:
    """A sawtooth that the collector makes, and whose teeth get far higher as it runs more rarely."""
    steps, values = map(np.asarray, bytes_by_step(measurement, layers.LIVE))
    if len(steps) < th.MIN_POINTS:
        return None
    ends = troughs(values, th.IN_USE.jump)
    teeth = [(first, last) for first, last in pairwise([0, *ends, len(steps)]) if last - first >= th.TOOTH_POINTS]
    tops = [first + int(np.argmax(values[first:last])) for first, last in teeth]
    if len(tops) < 2:
        return None
    highest = int(np.argmax(values[tops]))
    rises, widths = np.diff(values[tops[: highest + 1]]), np.diff(steps[tops[: highest + 1]])
    # The first tooth may be only a part of one.
    is_clear = rises.sum() >= th.MUCH_GARBAGE and rises[1:].sum() >= th.MOST * th.MUCH_GARBAGE
    # A few tall teeth cannot show that they have stopped rising.
    is_doubtful = len(tops) < th.BLOCKS and values[tops[highest]] - values[teeth[highest][0]] >= th.MUCH_GARBAGE
    if not highest or steps[tops[highest]] < measurement.steps / 2 or not (is_clear or is_doubtful):
        return None
    falls = zip(tops, (end for _, end in teeth[:-1]), strict=False)
    later = np.append(steps[1:], steps[-1])  # A collection is counted once it is over, which can be a reading later.
    if np.mean([_has_collected(measurement, steps[top - 1], later[end]) for top, end in falls]) <= th.MOST:
        return None
    rate = Rate(float(rises.sum() / widths.sum()), float(min(rises / widths)), float(max(rises / widths)))
    start, trend = int(steps[tops[0]]), Trend.GROWING if is_clear else Trend.MASKED
    return Shape(trend, start, start, measurement.steps, float(rises.sum()), rate, 0.0, peaks_only=True)
