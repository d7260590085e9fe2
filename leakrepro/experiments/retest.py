"""Test a diagnosis by running again with one thing changed."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from leakrepro.analysis import allocator
from leakrepro.analysis.diagnosis.causes import FRAGMENTATION
from leakrepro.analysis.trend.axis import on_axis
from leakrepro.analysis.trend.readings import bytes_by_step
from leakrepro.experiments.explaining import explain
from leakrepro.record import layers
from leakrepro.record.inspection import SecondRun
from leakrepro.record.model import MEASURED_OUTCOMES, Measurement, Record, Settings

_log = logging.getLogger(__name__)

MeasureAgain = Callable[[Settings], Measurement]


def second_test(record: Record) -> str | None:
    """Say what a second run would try, or return None if it could tell nothing more."""
    is_testable = record.inspection is not None and record.outcome in MEASURED_OUTCOMES
    return f"try {allocator.AS_TYPED}" if is_testable and record.diagnosis.cause == FRAGMENTATION.name else None


def second_log(log: Path) -> Path:
    return log.with_stem(f"{log.stem}-again")


def offer_second_run(record: Record) -> None:
    _diagnose_with(record, SecondRun(outcome="offered"))


def retest(record: Record, settings: Settings, measure_again: MeasureAgain) -> None:
    """Run again, and add the second run to the record's evidence."""
    _log.info("Running it again, to %s.", second_test(record))
    if record.outcome == "out-of-memory" and record.steps:
        settings = replace(settings, steps=record.steps)  # without the growth it might run for days
    again = measure_again(replace(settings, explain=False, env=settings.env | allocator.SETTING))
    _diagnose_with(record, _compare_allocators(record, again))
    if again.outcome == "interrupted":
        record.warnings.append("The second run was interrupted.")


def _resident_gain(measurement: Measurement, first_step: float) -> float:
    steps, sizes = bytes_by_step(on_axis(measurement)[0], layers.ANON)
    return float(np.median(sizes[-5:]) - np.interp(first_step, steps, sizes)) if steps else 0.0


def _compare_allocators(record: Record, again: Measurement) -> SecondRun:
    if again.outcome not in MEASURED_OUTCOMES:
        return SecondRun(outcome="unfinished", ending=again.ending)
    start = (record.verdict.growth_steps or (1,))[0]
    return SecondRun(
        outcome="completed" if again.outcome == "completed" else "stopped",
        growth_before=_resident_gain(record, start),
        growth_after=max(0.0, _resident_gain(again, start)),
    )


def _diagnose_with(record: Record, second_run: SecondRun) -> None:
    """Diagnose again with the second run as evidence, since a diagnosis is never edited in place."""
    if record.inspection:
        record.inspection.second_run = second_run
        record.diagnosis = explain(record, record.verdict, record.workload)[0]
