"""The parts of a run that have a verdict of their own, as the accounts need them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.accounts.series import Series
from leakrepro.analysis.allocations import growth_span
from leakrepro.record.model import Measurement, Role, Verdict
from leakrepro.source.program import Line


class Stage(NamedTuple):
    """A loop, a script or a worker. Times are seconds on its process's curves."""

    measurement: Measurement
    verdict: Verdict  # of the host's memory
    role: Role = "main"
    where: str = ""
    counts: bool = True  # Its verdict can be the whole run's.
    lines: Sequence[Line] = ()  # on its stack, outermost first
    trains: bool = False
    runs_model: bool = False

    @property
    def has_steps(self) -> bool:
        return self.measurement.step_source != "time" and bool(self.measurement.samples.step)

    @property
    def span(self) -> tuple[float, float]:
        seconds = self.measurement.samples.seconds or self.measurement.timeline.seconds or [0.0]
        return seconds[0], seconds[-1]

    @property
    def growth_span(self) -> tuple[float, float]:
        return growth_span(self.measurement, self.verdict) or self.span

    @property
    def leaks(self) -> bool:
        return self.counts and self.verdict.leaks_memory

    def steps_between(self, first: float, last: float) -> float:
        samples = self.measurement.samples
        return float(np.diff(np.interp([first, last], samples.seconds, samples.step))[0]) if self.has_steps else 0.0

    def share_in(self, series: Series) -> float:
        """The bytes of this stage's growth that are in that series."""
        return series.rise.between(*self.growth_span)

    def grows_in(self, series: Series) -> bool:
        """Whether the series grows until the stage's growth ends, as a fair share of it or as a leak of its own."""
        (first, last), size = self.growth_span, self.share_in(series)
        is_late = series.rise.between((first + last) / 2, last) >= th.LITTLE * size
        if size < max(th.LEAST_STACK_GROWTH, series.error(size)) or not is_late:
            return False
        if series.is_resident:
            return size >= max(th.LEAST_KEPT, th.MOST * (self.verdict.growth_bytes or 0)) and series.rise.is_gradual
        if size >= th.SOME * (self.verdict.growth_bytes or 0):
            return True
        least = max(th.IN_USE.sustained, th.IN_USE.rate * self.steps_between(first, last))
        return size >= least and series.rise.is_gradual and not series.rise.fluctuates
