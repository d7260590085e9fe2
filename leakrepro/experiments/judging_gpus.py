"""Give the GPUs one verdict, from each allocator and from the driver. What could not be read is never healthy."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.failure import read_failure
from leakrepro.analysis.trend import devices
from leakrepro.analysis.trend.verdict import GRAVITY
from leakrepro.messages import gpu as words
from leakrepro.record import layers
from leakrepro.record.model import Measurement, Verdict

Judge = Callable[[Measurement], Verdict]


def judge_gpus(measurement: Measurement, judge: Judge) -> Verdict:
    """`judge` gives the verdict of a measurement that has one GPU."""
    if not (devices.has_allocator_readings(measurement) or devices.has_driver_readings(measurement)):
        return _without_readings(measurement, judge(measurement))
    verdict = _of_several(measurement, judge) if devices.is_on_several(measurement) else judge(measurement)
    if verdict.label in ("leak", "inconclusive"):
        return verdict
    is_healthy = verdict.label in ("stable", "plateau")
    if is_healthy and measurement.gpu_problem and not devices.has_driver_readings(measurement):
        return Verdict(label="inconclusive", reason=words.unread(measurement))
    for number, shared in devices.each_shared_device(measurement).items():
        whole = judge(shared)
        if whole.label == "leak" or (is_healthy and whole.label == "inconclusive" and whole.growth_bytes):
            return Verdict(label="inconclusive", reason=words.shared_growth(whole), gpu=number)
    return verdict


def _without_readings(measurement: Measurement, verdict: Verdict) -> Verdict:
    """With no curve, a job that ran out may as well have leaked, unless it ran out at once or by one request."""
    if verdict.label == "oversized" and measurement.steps == 0:
        if measurement.step_source != "time" or measurement.first_step:
            return verdict
        whole = measurement.timeline.readings(layers.GPU_DEVICE, highs=True)[1]
        most_held = max(whole) - whole[0] if whole else (math.inf if measurement.gpu_problem else 0)
        if (read_failure(measurement.traceback).asked or 0) > most_held:
            return verdict
    return Verdict(label="inconclusive", reason=words.unread(measurement))


def _of_several(measurement: Measurement, judge: Judge) -> Verdict:
    inside = [replace(judge(one), gpu=number) for number, one in devices.each_allocator(measurement).items()]
    outside = [replace(judge(one), gpu=number) for number, one in devices.each_device(measurement).items()]
    if not inside:
        return max(outside, key=_urgency, default=None) or judge(measurement)
    verdict = max(inside, key=_urgency)
    # The driver's figure includes what an allocator holds in reserve, so it counts only where it shows more growth.
    grown = [other for other in outside if other.growth_bytes and other.label != "oversized"]
    if not grown:
        return verdict
    by_driver = max(grown, key=_urgency)
    if by_driver.label == "leak":
        is_explained = verdict.label == "leak" and _rate(by_driver) <= th.SHARP_WEIGHT * _rate(verdict)
        return verdict if is_explained else by_driver
    is_graver = GRAVITY.index(by_driver.label) > GRAVITY.index(verdict.label)
    return by_driver if is_graver else verdict


def _rate(verdict: Verdict) -> float:
    return verdict.bytes_per_step or verdict.bytes_per_second or 0


def _urgency(verdict: Verdict) -> tuple[int, float]:
    return GRAVITY.index(verdict.label), -math.inf if verdict.steps_to_limit is None else -verdict.steps_to_limit
