"""Judge a layer of what an allocator holds, which rises and falls for reasons of its own."""

import dataclasses

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.trend.envelope import even_grid, largest_bump, robust_rate
from leakrepro.analysis.trend.readings import (
    Caveat,
    LayerTrend,
    as_flat,
    bytes_by_step,
    read_in_mid_step,
    rise,
)
from leakrepro.analysis.trend.shape import Shape, Trend, find_ended_rise, find_shape
from leakrepro.record import layers
from leakrepro.record.model import MappingGrowth, Measurement


def examine_resident(
    measurement: Measurement, layer: str, steps: list[float], values: list[float], highs: list[float]
) -> LayerTrend | None:
    finding = _examine_curve(measurement, layer, steps, values, highs)
    return finding and (_as_filling(measurement, finding) or finding)


def _examine_curve(
    measurement: Measurement, layer: str, steps: list[float], values: list[float], highs: list[float]
) -> LayerTrend | None:
    shape = find_shape(steps, values, th.RESIDENT, highs)
    if shape is None:
        return None
    line = find_shape(steps, values, th.RESIDENT_LINE, highs)
    if (
        line
        and line.trend is Trend.GROWING
        and line.evenness >= th.STRAIGHT
        and line.end - line.start >= th.STRAIGHT_STEPS
    ):
        return _unless_reserved(measurement, LayerTrend(layer, line))
    wander = _heap_wander(measurement, shape) if layer == layers.ANON else 0.0
    if shape.trend is Trend.GROWING and shape.growth < wander:
        return as_flat(LayerTrend(layer, shape))
    if shape.trend is Trend.GROWING:
        # A staircase's rate can be unclear too, but a staircase does not fall.
        fall = largest_bump(np.asarray(values)[np.asarray(steps) >= shape.warmup])
        is_erratic = shape.rate.low <= 0 and fall >= th.SOME * shape.growth
        caveat = Caveat.MAY_SETTLE if is_erratic or shape.growth < th.RESIDENT.jump + wander else None
        return _unless_reserved(measurement, LayerTrend(layer, shape, caveat))
    if shape.trend.unsettled and shape.growth < th.RESIDENT.jump:
        # A doubt about a late rise that is too small to count must not hide a large rise that came before it.
        shape = find_ended_rise(steps, values, th.RESIDENT) or shape
    if (shape.trend.unsettled or wander) and shape.growth < th.RESIDENT.jump + wander:
        return as_flat(LayerTrend(layer, shape))
    if shape.trend is Trend.STOPPED and _may_only_pause(measurement, shape):
        shape = _after_a_pause(measurement, layer, shape)
        if shape.trend.unsettled and shape.growth < th.RESIDENT.jump:
            return as_flat(LayerTrend(layer, shape))
    finding = LayerTrend(layer, shape)
    return _unless_reserved(measurement, finding) if shape.trend is Trend.GROWING else finding


def _heap_wander(measurement: Measurement, shape: Shape) -> float:
    """How much of a rise may be chance: a heap of large temporaries drifts up and down by whole blocks."""
    steps, free = map(np.asarray, bytes_by_step(measurement, layers.HEAP_FREE))
    judged = free[steps >= th.WARMUP_SHARE * measurement.steps]
    has_stayed = shape.trend is Trend.STOPPED and measurement.steps - shape.end >= th.STRAIGHT_STEPS
    if has_stayed or len(judged) < th.MIN_POINTS or read_in_mid_step(measurement, layers.LIVE):
        return 0.0
    in_use = rise(measurement, layers.LIVE, shape) or 0
    if in_use >= th.SOME * shape.growth or (rise(measurement, layers.HEAP_FREE, shape) or 0) < th.SOME * shape.growth:
        return 0.0
    swing = largest_bump(judged)
    return min(th.NOISE_MARGIN * swing, th.RESIDENT.jump) if swing >= th.RESIDENT.sustained else 0.0


def _may_only_pause(measurement: Measurement, shape: Shape) -> bool:
    """Whether the growth may only have paused. A fragmenting heap grows in bursts, so it needs a longer rest."""
    in_use = rise(measurement, layers.LIVE, shape)
    return (
        in_use is not None
        and in_use < th.SOME * shape.growth
        and measurement.steps - shape.end < (shape.end - shape.start) / 2
    )


def _after_a_pause(measurement: Measurement, layer: str, shape: Shape) -> Shape:
    """The shape of paused growth. Kept objects fragment a heap, so it is still growing if they still pile up."""
    rest = measurement.steps - shape.end
    at, sizes = map(np.asarray, bytes_by_step(measurement, layer))
    steps, values = even_grid(at, sizes)
    rate = robust_rate(steps[steps >= shape.start], values[steps >= shape.start])
    at, objects = map(np.asarray, measurement.samples.readings(layers.OBJECTS))
    recent = at >= shape.end - rest / 2
    piling_up = len(set(at[recent])) >= 3 and np.polyfit(at[recent], objects[recent], 1)[0] >= th.PILING_UP
    if not piling_up or rest > th.BRIEF_REST * (shape.end - shape.start) or rate.low <= 0:
        return dataclasses.replace(shape, trend=Trend.LATE_RISE)
    return dataclasses.replace(shape, trend=Trend.GROWING, end=measurement.steps, rate=rate, resting=True)


def _is_in_old_mappings(measurement: Measurement, finding: LayerTrend) -> bool:
    shape, mapped = finding.shape, rise(measurement, layers.MAPPED, finding.shape)
    private = rise(measurement, layers.ANON, shape) or 0
    in_this_process = finding.layer in layers.RESIDENT_LAYERS and private > th.MOST * shape.growth
    return in_this_process and mapped is not None and mapped <= th.SOME * shape.growth


def _mappings_during(measurement: Measurement, shape: Shape) -> list[MappingGrowth]:
    began = np.interp(shape.start, measurement.samples.step, measurement.samples.seconds)
    during = measurement.mappings_after(float(began))
    return during[1:] or during  # the first may reach back to before the growth


def _unless_reserved(measurement: Measurement, finding: LayerTrend) -> LayerTrend:
    """Doubt or drop growth that needs no new address space, since it may fill a buffer. Growth in a pool stands."""
    shape = finding.shape
    if not _is_in_old_mappings(measurement, finding):
        return finding
    during = _mappings_during(measurement, shape)
    pooled, filled = sum(mapping.pooled for mapping in during), sum(mapping.filled for mapping in during)
    if shape.growth >= th.RESIDENT.sustained and pooled > max(filled, th.LITTLE * shape.growth):
        return finding
    return as_flat(finding) if shape.growth < th.RESIDENT.jump else finding._replace(caveat=Caveat.FILLS_RESERVED)


def _as_filling(measurement: Measurement, finding: LayerTrend) -> LayerTrend | None:
    """The finding with the room that is left, if the growth is the first writing to a block from malloc."""
    shape, samples = finding.shape, measurement.samples
    # TensorFlow takes a pool from malloc, which looks the same.
    if shape.trend is Trend.STOPPED or shape.growth < th.IN_USE.jump or "tensorflow" in measurement.versions:
        return None
    if shape.growth - (rise(measurement, layers.ANON, shape) or 0) >= th.CLEAR_GROWTH and finding.layer != layers.ANON:
        return None  # another process grows too
    during = _mappings_during(measurement, shape) if _is_in_old_mappings(measurement, finding) else []
    filling = [mapping for mapping in during if mapping.filled > max(0, mapping.pooled)]
    is_enough = len(filling) >= th.REPEATS or (filling and shape.growth >= th.RESIDENT.sustained)
    if not is_enough or sum(mapping.filled for mapping in filling) < th.SOME * shape.growth:
        return None
    seconds, sizes = samples.readings(layers.ANON, by_time=True)
    # After the last step the buffer may have been freed, and a reading then sees only some other mapping.
    last = next((mapping for mapping in reversed(filling) if mapping.seconds <= seconds[-1]), filling[-1])
    is_recent = np.interp(last.seconds, samples.seconds, samples.step) >= measurement.steps / 2
    if not is_recent or last.unfilled > max(samples.readings(layers.LIVE)[1], default=0):
        return None
    room = max(0.0, last.unfilled - (sizes[-1] - float(np.interp(last.seconds, seconds, sizes))))
    return LayerTrend(finding.layer, dataclasses.replace(shape, trend=Trend.GROWING), room=room)
