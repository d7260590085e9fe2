"""Test a diagnosis by running again with one thing changed."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from leakrepro.analysis import allocator
from leakrepro.analysis.diagnosis.causes import CAUSES, Retest
from leakrepro.analysis.thresholds import MOST, SOME
from leakrepro.analysis.trend.axis import on_axis
from leakrepro.analysis.trend.readings import bytes_by_step
from leakrepro.record import layers
from leakrepro.record.model import MEASURED_OUTCOMES, Diagnosis, Measurement, Record, Settings
from leakrepro.units import format_size

_log = logging.getLogger(__name__)

MeasureAgain = Callable[[Settings], Measurement]


def _retest_of(diagnosis: Diagnosis) -> Retest | None:
    return CAUSES[diagnosis.cause].retest if diagnosis.cause else None


def second_test(record: Record) -> str | None:
    """What a second run would do, if it could tell more."""
    diagnosis = record.diagnosis
    if record.inspection is None or record.outcome not in MEASURED_OUTCOMES:
        return None
    if _retest_of(diagnosis) is Retest.OTHER_ALLOCATOR:
        return f"try {allocator.AS_TYPED}"
    if _retest_of(diagnosis) is Retest.NATIVE_STACKS or (diagnosis.cause is None and diagnosis.ruled_out):
        return "take native allocation stacks with memray" if _levels(record) else None
    return None


def second_log(log: Path) -> Path:
    return log.with_stem(f"{log.stem}-again")


def retest(record: Record, settings: Settings, measure_again: MeasureAgain) -> None:
    """Adds what the second run shows to the record's diagnosis."""
    _log.info("Running it again, to %s.", second_test(record))
    if record.outcome == "out-of-memory" and record.steps:
        settings = replace(settings, steps=record.steps)  # without the growth it might run for days
    if _retest_of(record.diagnosis) is Retest.OTHER_ALLOCATOR:
        again = measure_again(replace(settings, explain=False, env=settings.env | allocator.SETTING))
        _compare_allocators(record, again)
    else:
        again = measure_again(replace(settings, env=settings.env | {"LEAKREPRO_NATIVE_STACKS": _levels(record)}))
        _add_stacks(record.diagnosis, again)
        record.warnings += [warning for warning in again.warnings if warning not in record.warnings]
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


def _levels(record: Record) -> str:
    """The layer, and its sizes a quarter and two thirds of the way through the growth."""
    layer = layers.MAPPED if record.diagnosis.cause == "outside-malloc" else layers.LIVE
    measurement, axis = on_axis(record)
    steps, sizes = bytes_by_step(measurement, layer)
    span = record.verdict.growth_steps or tuple(map(axis.position, record.verdict.growth_seconds or ()))
    if not steps or not span:
        return ""
    low, high = np.interp(span, steps, np.minimum.accumulate(sizes[::-1])[::-1])
    return f"{layer},{low + (high - low) / 4:.0f},{low + (high - low) * 2 / 3:.0f}" if high > low else ""


def _add_stacks(diagnosis: Diagnosis, again: Measurement) -> None:
    found = max(again.inspection.stacks if again.inspection else [], key=lambda stacks: stacks.total, default=None)
    if again.inspection is None or found is None or not found.largest:
        diagnosis.evidence.append("A second run, under memray, gave no allocation stacks.")
        return
    top = found.largest[0]
    place = f" under {top.at.label}" if top.at else ""
    functions = f", by {' < '.join(top.functions)}" if top.functions else ""
    diagnosis.evidence.append(
        f"In a second run memray saw {format_size(found.total)} allocated and not freed: "
        f"{format_size(top.bytes)} of it{place}{functions}."
    )
    # With no cause, something may be keeping it, and then where it is allocated is not the line to change.
    if diagnosis.cause and top.at and top.bytes >= MOST * found.total:
        diagnosis.file, diagnosis.line = top.at.file, top.at.line
        diagnosis.code = again.inspection.code[top.at.file][top.at.line] or None
