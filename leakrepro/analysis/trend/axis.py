"""What a curve is judged against: steps, or time where no steps were found."""

from typing import NamedTuple

import msgspec
import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.record import layers
from leakrepro.record.model import Curve, Measurement

TICK_SECONDS = 0.01  # stands in for a step, so that rates too small to matter stay so


class Axis(NamedTuple):
    """The horizontal axis of a curve. With `by_time`, a position is a number of ticks since `origin` seconds."""

    by_time: bool
    origin: float = 0.0
    step_name: str = "step"

    def seconds(self, position: float) -> float:
        return self.origin + (position - 1) * TICK_SECONDS

    def position(self, seconds: float) -> float:
        return (seconds - self.origin) / TICK_SECONDS + 1

    @property
    def unit(self) -> str:
        return "second" if self.by_time else "step"

    @property
    def noun(self) -> str:
        """The unit, for people."""
        return "second" if self.by_time else self.step_name


def on_axis(measurement: Measurement) -> tuple[Measurement, Axis]:
    """The measurement to judge, and its axis.

    Without steps, it is a copy whose steps are ticks of the clock, less start-up and shutdown where they are known.
    """
    if measurement.step_source != "time":
        return measurement, Axis(
            by_time=False, step_name="request" if measurement.step_source == "requests" else "step"
        )
    inside, outside = measurement.samples, measurement.timeline
    if inside.seconds:
        first, last = inside.seconds[0], inside.seconds[-1]
    else:
        first, last = (outside.seconds[0], _before_shutdown(outside)) if outside.seconds else (0.0, 0.0)

    def ticked(curve: Curve) -> Curve:
        ticks = np.floor((np.asarray(curve.seconds) - first) / TICK_SECONDS) + 1
        return msgspec.structs.replace(curve, step=ticks.clip(0).astype(int).tolist())

    ticks = int((last - first) / TICK_SECONDS) + 2
    ticking = msgspec.structs.replace(measurement, steps=ticks, samples=ticked(inside), timeline=ticked(outside))
    return ticking, Axis(by_time=True, origin=first)


def _before_shutdown(timeline: Curve) -> float:
    """The time at which the program began to exit. Memory falls then, which does not mean that a leak was freed."""
    seconds, sizes = map(np.asarray, timeline.readings(layers.TREE, by_time=True))
    if not len(seconds):
        return 0.0
    closing = seconds >= max(seconds[-1] - th.SHUTDOWN_SECONDS, (1 - th.SOME) * seconds[-1])
    return float(seconds[closing][::-1][np.argmax(sizes[closing][::-1])])
