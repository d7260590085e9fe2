"""How to read one layer of a measurement, and what is found there."""

import dataclasses
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from leakrepro.analysis.thresholds import GPU_IN_USE, IN_USE, RESIDENT
from leakrepro.analysis.trend.shape import Shape, Trend
from leakrepro.record import layers
from leakrepro.record.model import Curve, Measurement

SENSITIVITY = {
    layers.LIVE: IN_USE,
    layers.OBJECTS: IN_USE,
    layers.ANON: RESIDENT,
    layers.TREE: RESIDENT,
    layers.GPU_ALLOCATED: GPU_IN_USE,
    layers.GPU_RESERVED: RESIDENT,
    layers.GPU_PROCESS: RESIDENT,
}


class Caveat(Enum):
    """Why growth that the shape shows is not called a leak."""

    FILLS_RESERVED = auto()
    MAY_SETTLE = auto()
    MAY_BE_START_UP = auto()
    MAY_BE_GARBAGE = auto()


class LayerTrend(NamedTuple):
    layer: str
    shape: Shape
    caveat: Caveat | None = None
    room: float | None = None  # bytes that are left in the buffer that it is filling

    @property
    def sharp(self) -> bool:
        """Whether the layer counts what is in use, and not what an allocator holds."""
        return SENSITIVITY[self.layer] is not RESIDENT


def as_flat(finding: LayerTrend) -> LayerTrend:
    return LayerTrend(finding.layer, dataclasses.replace(finding.shape, trend=Trend.FLAT))


def curve_of(measurement: Measurement, layer: str) -> Curve:
    return measurement.samples if layer in measurement.samples.layers else measurement.timeline


def bytes_by_step(measurement: Measurement, layer: str, highs: bool = False) -> tuple[list[float], list[float]]:
    """The layer's steps and sizes, without start-up (which the timer sees as step 0) or what follows the last step."""
    curve = curve_of(measurement, layer)
    last = measurement.steps - 1 if curve is measurement.timeline else measurement.steps
    rows = [row for row in zip(*curve.sizes(layer, highs=highs), strict=True) if 1 <= row[0] <= last]
    return [step for step, _ in rows], [value for _, value in rows]


def rise_between(measurement: Measurement, layer: str, first: float, last: float) -> float | None:
    steps, values = bytes_by_step(measurement, layer)
    return float(np.interp(last, steps, values) - np.interp(first, steps, values)) if steps else None


def rise(measurement: Measurement, layer: str, shape: Shape) -> float | None:
    """How much another layer rose while `shape` grew."""
    return rise_between(measurement, layer, shape.start, shape.end)


def freed_by(measurement: Measurement, action: str, layer: str) -> float | None:
    column, scale = layers.in_bytes(layer, measurement.samples.layers)
    freed = (release.freed for release in measurement.releases if release.action == action)
    return next((by_layer[column] * scale for by_layer in freed if column in by_layer), None)


def read_in_mid_step(measurement: Measurement, layer: str) -> bool:
    on_timer = measurement.step_source in ("loop", "time") or measurement.is_worker
    return on_timer and layer in (layers.LIVE, layers.GPU_ALLOCATED)
