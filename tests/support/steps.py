"""Made-up training steps, whose parts and peak are known at every size."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leakrepro.analysis.scaling.forecast import Forecast
from leakrepro.analysis.scaling.points import Sample
from leakrepro.record.allocations import Moment
from leakrepro.record.sweep import Point
from leakrepro.units import MIB


class Phase(NamedTuple):
    """A part of a step. Both functions take the knobs, and give MiB."""

    held: Callable  # all that is alive at its height, apart from the step's base
    block: Callable  # the block that is freed after it


def temporary(mib):
    return Phase(mib, mib)


class Step(NamedTuple):
    phases: list[Phase]
    base: float = 300
    files: float = 0
    noise: float = 0.1  # MiB

    def held(self, **knobs):
        return self.base + max(phase.held(**knobs) for phase in self.phases)

    def moments(self, knobs, rng, free=0):
        level = self.base + self.noise * rng.normal()
        return [
            Moment(
                stack=f"stack {index}",
                line=f"train.py:{index + 1}",
                size=(size := round(phase.block(**knobs) * MIB)),
                own_bytes=size,
                block_bytes=round(phase.held(**knobs) * MIB),
                used_bytes=(used := round((level + phase.held(**knobs)) * MIB)),
                anonymous_bytes=used + round(free * MIB),
            )
            for index, phase in enumerate(self.phases)
        ]

    def sample(self, knobs, rng, free=0, **facts):
        moments = self.moments(knobs, rng, free)
        held = max(moment.anonymous_bytes for moment in moments)
        return Sample(point(knobs, held / MIB + self.files, held_bytes=held), moments, **facts)

    def forecast(self, grid, rng=None, **facts):
        rng = rng or np.random.default_rng(0)
        return Forecast(list(grid), [self.sample(knobs, rng, **facts) for knobs in places(grid)])


def point(knobs, mib, outcome="completed", **fields):
    return Point(knobs=knobs, outcome=outcome, label="stable", peak_bytes=round(mib * MIB), **fields)


def places(grid):
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def random_step(rng):
    """A fixed update, and up to four parts that rise with `x`. The steeper ones start lower, so they start hidden."""
    update = rng.uniform(20, 800)
    phases = [temporary(lambda x: update)]
    for _ in range(rng.integers(1, 5)):
        start, slope = rng.uniform(0, update), rng.lognormal(0.5, 1)
        phases.append(
            Phase(lambda x, start=start, slope=slope: start + slope * x, lambda x, slope=slope: slope * x / 4)
        )
    return Step(phases, base=rng.uniform(50, 600), files=rng.uniform(10, 400))
