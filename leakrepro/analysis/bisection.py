"""Sort runs of one workload on different releases or commits into the affected and the rest."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from leakrepro.analysis.refusal import Refusal
from leakrepro.record import layers
from leakrepro.record.bisection import Per
from leakrepro.record.model import MEASURED_OUTCOMES, Record

# Two runs differ if one surely grows this many times as fast. A smaller ratio can come from doing more work a step.
DIFFERENT = 3
# Under this share of the leak's rate, growth is something else, even beside a release that has none.
RESIDUE = 0.1


class Growth(NamedTuple):
    least: float
    most: float
    per: Per


class GrowthLine(NamedTuple):
    rate: float
    per: Per

    def affected(self, record: Record) -> bool:
        growth = growth_of(record)
        if growth.per != self.per:
            raise Refusal("other-unit", per=growth.per, others=self.per)
        if growth.least <= self.rate < growth.most:
            raise Refusal("either-side", rate_bytes=self.rate, per=self.per)
        return growth.least > self.rate


class PeakLine(NamedTuple):
    bytes: int

    def affected(self, record: Record) -> bool:
        _require_measured(record)
        if record.peak_bytes is None:
            raise Refusal("no-peak")
        if record.outcome == "out-of-memory" and record.peak_bytes <= self.bytes:
            raise Refusal("ran-out-below", peak_bytes=record.peak_bytes)
        return record.peak_bytes > self.bytes


def growth_of(record: Record) -> Growth:
    """The rate of growth at the end of the run, which is zero for a level curve. Raises Refusal if it is unknown."""
    _require_measured(record)
    verdict = record.verdict
    per: Per = "second" if record.step_source == "time" else "step"
    if verdict.label in ("stable", "plateau"):
        return Growth(0, 0, per)
    if verdict.label == "oversized":
        raise Refusal("oversized")
    if verdict.only_other_leak:
        raise Refusal("descriptors")
    if verdict.interval is None:
        raise Refusal("quoted", text=verdict.reason)
    least, most = (max(0.0, rate) for rate in verdict.interval)
    if verdict.label == "leak":
        return Growth(least, most, per)
    if record.outcome == "out-of-memory":
        raise Refusal("quoted", text=verdict.reason)
    # Jumps do not show in the final rate, and an allocator that is still settling proves no growth.
    average = (verdict.growth_bytes or 0) / max(1, record.seconds if per == "second" else record.steps)
    return Growth(least if verdict.layer in layers.IN_USE else 0, max(most, average), per)


def draw_line(records: Iterable[Record]) -> GrowthLine | None:
    """The rate that separates affected runs from the rest, or None if the runs do not differ.

    It lies between the fastest growth and the slowest, on a scale of ratios.
    """
    growths = [growth_of(record) for record in records]
    if not growths:
        return None
    fastest = max(growths, key=lambda growth: growth.least)
    slowest = min(growth.most for growth in growths if growth.per == fastest.per)
    if fastest.least <= DIFFERENT * slowest:
        return None
    return GrowthLine(max(math.sqrt(fastest.least * slowest), RESIDUE * fastest.least), fastest.per)


def _require_measured(record: Record) -> None:
    if record.outcome not in MEASURED_OUTCOMES:
        raise Refusal("quoted", text=record.ending)
