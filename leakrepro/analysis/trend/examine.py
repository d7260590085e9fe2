"""Judge each layer of a measurement on its own."""

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.trend.axis import TICK_SECONDS
from leakrepro.analysis.trend.envelope import (
    Rate,
    block_lows,
    largest_bump,
    recurring_bump,
    robust_rate,
    rolling_median,
)
from leakrepro.analysis.trend.garbage import rising_teeth, unless_garbage
from leakrepro.analysis.trend.readings import (
    SENSITIVITY,
    Caveat,
    LayerTrend,
    as_flat,
    bytes_by_step,
    curve_of,
    read_in_mid_step,
    rise_between,
)
from leakrepro.analysis.trend.resident import examine_resident
from leakrepro.analysis.trend.shape import Shape, Trend, find_shape
from leakrepro.record import layers
from leakrepro.record.model import Device, Measurement


def judged_layers(measurement: Measurement, device: Device) -> list[str]:
    if device == "gpu":
        return list(layers.OWN_GPU)
    timeline = measurement.timeline
    counts = zip(timeline.step, timeline.counters.get("processes", []), strict=False)
    several = sum((count or 0) > 1 for step, count in counts if step >= 1) >= 3
    shared = max(timeline.readings(layers.TREE_SHARED)[1], default=0) > th.RESIDENT.sustained
    outside_only = not measurement.samples.step
    # With one process and little shared memory, the tree is the memory that the probe reads, but sampled in mid-step.
    return [*layers.OWN_HOST, layers.TREE] if several or shared or outside_only else list(layers.OWN_HOST)


def examine(measurement: Measurement, device: Device) -> list[LayerTrend]:
    examined = {layer: _examine_layer(measurement, layer) for layer in judged_layers(measurement, device)}
    if not any(examined.values()):
        return []
    findings = [finding or _sparse_rise(measurement, layer) for layer, finding in examined.items()]
    kept = [
        _rising_floor(measurement, finding) if _is_scratch_space(measurement, finding) else finding
        for finding in filter(None, findings)
    ]
    sound = list(filter(None, kept))
    is_growing = any(finding.layer == layers.LIVE and finding.shape.trend is Trend.GROWING for finding in sound)
    if device == "cpu" and not is_growing and (teeth := rising_teeth(measurement)):
        sound = [LayerTrend(layers.LIVE, teeth), *(finding for finding in sound if finding.layer != layers.LIVE)]
    sound = [as_flat(finding) if _follows_a_plateau(measurement, finding, sound) else finding for finding in sound]
    return [_allow_for_start_up(measurement, finding) for finding in sound]


def _follows_a_plateau(measurement: Measurement, finding: LayerTrend, findings: list[LayerTrend]) -> bool:
    """Whether the rise is only the heap settling around a cache that is full and still replaces its entries."""
    if finding.caveat is not Caveat.MAY_SETTLE:
        return False
    full = [other.shape for other in findings if other.sharp and other.shape.trend is Trend.STOPPED]
    later = [(rise_between(measurement, finding.layer, shape.end, measurement.steps), shape) for shape in full]
    return any(size is not None and size <= th.SHARP_WEIGHT * shape.growth for size, shape in later)


def _sparse_rise(measurement: Measurement, layer: str) -> LayerTrend | None:
    """A large rise in a layer with too few readings for a shape. It still forbids calling the run stable."""
    rows = [
        row
        for row in zip(*bytes_by_step(measurement, layer), strict=True)
        if row[0] >= th.LAST_STRETCH * measurement.steps
    ]
    if len(rows) < 3:
        return None
    (start, first), (end, _) = rows[0], rows[-1]
    growth = min(value for _, value in rows[-2:]) - first
    if growth < max(SENSITIVITY[layer].sustained, th.IN_USE.jump) * 2 or end == start:
        return None
    rate = growth / (end - start)
    return LayerTrend(layer, Shape(Trend.SPARSE, int(start), int(start), int(end), growth, Rate(rate, rate, rate), 0.0))


def _is_scratch_space(measurement: Measurement, finding: LayerTrend) -> bool:
    """Whether the finding may be only the scatter of a timer that catches steps half done.

    A rise within that scatter shows nothing, unless it is a straight line.
    """
    shape = finding.shape
    if not read_in_mid_step(measurement, finding.layer):
        return False
    if shape.trend is Trend.FLAT:
        return shape.rate.high * measurement.steps > th.IN_USE.jump  # too loose a bound to quote
    steps, values = map(np.asarray, bytes_by_step(measurement, finding.layer))
    scatter, judged = recurring_bump(values), values[steps >= th.WARMUP_SHARE * steps[-1]]
    if largest_bump(rolling_median(judged, th.MEDIAN_OF)) > th.NOISE_MARGIN * scatter:
        return False  # It climbed over many steps, and fell once.
    is_line = shape.trend is Trend.GROWING and shape.evenness >= th.LINE
    return shape.trend is Trend.NOISY or not (is_line or shape.growth > scatter)


def _rising_floor(measurement: Measurement, finding: LayerTrend) -> LayerTrend | None:
    """Find growth in the lowest readings alone.

    Scratch space that grows with the leak, as a copy of the leaked data does, hides it in all other readings.
    """
    steps, values = map(np.asarray, bytes_by_step(measurement, finding.layer))
    judged = steps >= th.WARMUP_SHARE * measurement.steps
    steps, values = steps[judged], values[judged]
    if len(steps) < th.BLOCKS * th.FEWEST_TAIL_POINTS / 2:
        return None
    starts, lows = block_lows(steps, values, th.BLOCKS)
    rises = np.diff(lows)
    if rises.sum() < th.CLEAR_GROWTH or rises.min() < th.UNEVEN * np.median(rises) or rises.min() <= 0:
        return None
    rate, start, growth = robust_rate(steps, values, th.BLOCKS), int(starts[0]), float(rises.sum())
    return LayerTrend(finding.layer, Shape(Trend.GROWING, start, start, measurement.steps, growth, rate, 0.0))


def _allow_for_start_up(measurement: Measurement, finding: LayerTrend) -> LayerTrend:
    """Doubt or drop early growth in a run with neither steps nor a loop, where nothing marks the end of loading."""
    if measurement.step_source != "time" or measurement.step_site:
        return finding
    shape = finding.shape
    grew = shape.trend is Trend.GROWING or shape.growth >= th.IN_USE.jump
    # A probe takes no readings while the script is importing.
    only_imported = bool(measurement.versions) and not measurement.samples.step
    is_brief = measurement.steps * TICK_SECONDS < th.START_UP_SECONDS
    has_settled = shape.trend is Trend.FLAT and measurement.outcome == "completed"  # after its warm-up
    if grew and (only_imported or (is_brief and not has_settled)):
        return finding._replace(caveat=Caveat.MAY_BE_START_UP)
    if shape.trend is Trend.STOPPED and shape.end * TICK_SECONDS < th.START_UP_SECONDS:
        return as_flat(finding)
    return finding


def _examine_layer(measurement: Measurement, layer: str) -> LayerTrend | None:
    steps, values = bytes_by_step(measurement, layer)
    highs = bytes_by_step(measurement, layer, highs=True)[1]
    if curve_of(measurement, layer) is measurement.timeline:
        kept = _rows_before_exits(values)
        steps, values, highs = steps[:kept], values[:kept], highs[:kept]
    examine_kind = examine_resident if SENSITIVITY[layer] is th.RESIDENT else _examine_in_use
    return examine_kind(measurement, layer, steps, values, highs)


def _examine_in_use(
    measurement: Measurement, layer: str, steps: list[float], values: list[float], highs: list[float]
) -> LayerTrend | None:
    least, typical = SENSITIVITY[layer], rolling_median(np.asarray(values), th.MEDIAN_OF).tolist()
    if read_in_mid_step(measurement, layer):
        # The moment between two steps is seldom caught, so here the lows are luck and the middle is not.
        shape, other_view = find_shape(steps, typical, least), values
    else:
        shape, other_view = find_shape(steps, values, least, highs), typical[: -(th.MEDIAN_OF // 2)]
    if shape is None:
        return None
    # These other views leave out the last readings, so they cannot settle what happened in a gap before those.
    has_other_views = shape.trend not in (Trend.GROWING, Trend.STOPPED, Trend.SPARSE)
    if has_other_views:
        shape = _plain_line(steps, other_view, values[-1], least) or shape
    if has_other_views and shape.trend is not Trend.GROWING and layer == layers.LIVE:
        shape = _line_in_small_blocks(measurement, shape, least) or shape
    is_lumpy = shape.evenness < th.UNEVEN and shape.trend is not Trend.FAINT
    if layer == layers.OBJECTS and is_lumpy and shape.growth < th.SMALL_CACHES:
        return as_flat(LayerTrend(layer, shape))
    return unless_garbage(measurement, LayerTrend(layer, shape))


def _line_in_small_blocks(measurement: Measurement, whole: Shape, least: th.Sensitivity) -> Shape | None:
    """Find a slow leak in malloc's small blocks, provided that the curve of all blocks allows for its rate.

    Large temporaries that overlap differently in each step can hide such a leak.
    """
    steps, values = bytes_by_step(measurement, layers.LIVE_SMALL)
    typical = rolling_median(np.asarray(values), th.MEDIAN_OF).tolist()[: -(th.MEDIAN_OF // 2)]
    shape = _plain_line(steps, typical, values[-1], least) if values else None
    return shape if shape and whole.rate.high >= th.MOST * shape.rate.low else None


def _plain_line(steps: list[float], values: list[float], last: float, least: th.Sensitivity) -> Shape | None:
    """The shape of a second view of the curve, only if it is a long straight line that is not given back.

    Dips, as when a prefetch queue drains, can hide a slow leak from the lows. Scratch space can hide it from the
    median.
    """
    shape = find_shape(steps[: len(values)], values, least)
    if shape is None or shape.trend is not Trend.GROWING or shape.evenness < th.LINE or shape.rate.low <= 0:
        return None
    is_long = shape.end - shape.start >= max(th.STRAIGHT_STEPS, shape.end / 2)
    if is_long and last > np.interp(shape.start, steps[: len(values)], values) + th.MOST * shape.growth:
        return shape
    return None


def _rows_before_exits(values: list[float]) -> int:
    """The number of rows before the workers exit. Memory that goes with them was not given back by the program."""
    closing = values[-max(3, int(len(values) * th.LAST_STRETCH)) :]
    if not closing or max(closing) - closing[-1] < th.RESIDENT.sustained:
        return len(values)
    return len(values) - len(closing) + closing.index(max(closing)) + 1
