"""Test a diagnosis by running again with one thing changed."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from leakrepro.analysis import allocator
from leakrepro.analysis.diagnosis.causes import FRAGMENTATION
from leakrepro.analysis.thresholds import SOME
from leakrepro.analysis.trend.axis import on_axis
from leakrepro.analysis.trend.readings import bytes_by_step
from leakrepro.record import layers
from leakrepro.record.model import MEASURED_OUTCOMES, Measurement, Record, Settings
from leakrepro.units import format_size

_log = logging.getLogger(__name__)

MeasureAgain = Callable[[Settings], Measurement]


def second_test(record: Record) -> str | None:
    """What a second run would do, if it could tell more."""
    is_testable = record.inspection is not None and record.outcome in MEASURED_OUTCOMES
    return f"try {allocator.AS_TYPED}" if is_testable and record.diagnosis.cause == FRAGMENTATION.name else None


def second_log(log: Path) -> Path:
    return log.with_stem(f"{log.stem}-again")


def retest(record: Record, settings: Settings, measure_again: MeasureAgain) -> None:
    """Adds what the second run shows to the record's diagnosis."""
    _log.info("Running it again, to %s.", second_test(record))
    if record.outcome == "out-of-memory" and record.steps:
        settings = replace(settings, steps=record.steps)  # without the growth it might run for days
    again = measure_again(replace(settings, explain=False, env=settings.env | allocator.SETTING))
    _compare_allocators(record, again)
    if again.outcome == "interrupted":
        record.warnings.append("The second run was interrupted.")


def _resident_gain(measurement: Measurement, first_step: float) -> float:
    steps, sizes = bytes_by_step(on_axis(measurement)[0], layers.ANON)
    return float(np.median(sizes[-5:]) - np.interp(first_step, steps, sizes)) if steps else 0.0


def _compare_allocators(record: Record, again: Measurement) -> None:
    diagnosis, start = record.diagnosis, (record.verdict.growth_steps or (1,))[0]
    if again.outcome not in MEASURED_OUTCOMES:
        diagnosis.evidence.append(f"A second run, with {allocator.AS_TYPED}, did not finish. {again.ending}")
        return
    before, after = _resident_gain(record, start), max(0.0, _resident_gain(again, start))
    cured = after < SOME * before and again.outcome == "completed"
    diagnosis.confirmed = diagnosis.confirmed or cured
    diagnosis.evidence.append(
        f"With {allocator.AS_TYPED} a second run {'' if cured else 'still '}grew {format_size(after)}, "
        f"against {format_size(before)}."
    )
