"""Reduce repeated runs to one entry, and measure one entry against another."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from leakrepro.analysis.spread import direction
from leakrepro.record import layers
from leakrepro.record.comparison import Direction, Effect, Entry, Quantity, Role, Spread
from leakrepro.record.model import MEASURED_OUTCOMES, Record
from leakrepro.units import MIB

# Identical runs differ a little, so a difference counts only above these: an absolute amount, a share for repeated
# runs, and a share for single runs.
_LEAST: dict[Quantity, tuple[float, float, float]] = {
    "bytes_per_step": (0, 0.1, 0.25),
    "bytes_per_second": (0, 0.1, 0.25),
    "peak_bytes": (2 * MIB, 0.01, 0.05),
    "gpu_peak_bytes": (2 * MIB, 0.01, 0.05),
    "gpu_driver_peak_bytes": (32 * MIB, 0.01, 0.05),  # PyTorch reserves 20 MiB at a time.
    "in_use_bytes": (4 * MIB, 0.01, 0.05),
    "seconds_per_step": (1e-4, 0.05, 0.2),
}
TRICKLE = 0.1  # of a leak's rate and size; so far below it that noise cannot be the difference
SHORTER = 0.5  # of another run's time, where there are no steps; time varies too much for a closer call

Obstacle = Literal["device", "workload", "attached"]


def summarise(name: str, role: Role, runs: Sequence[Record]) -> Entry:
    """Reduce repeats to one entry. The worst ending stands for all, since what fails once in three does not work."""
    measured = [run for run in runs if run.outcome in MEASURED_OUTCOMES]
    failed = [run for run in runs if run.outcome in ("crashed", "timeout")]
    worst = failed or [run for run in runs if run.exhausted] or measured or runs
    counted = measured or runs
    labels = [run.verdict.label for run in counted]
    readings = [_quantities(run) for run in counted]
    columns = {key: [value for row in readings if (value := row[key]) is not None] for key in _LEAST}
    return Entry(
        name=name,
        role=role,
        label=labels[0] if len(set(labels)) == 1 else "inconclusive",
        labels=labels,
        spreads={key: Spread(median=statistics.median(got), values=got) for key, got in columns.items() if got},
        record=sorted(worst, key=lambda run: run.peak_bytes or 0)[len(worst) // 2],
    )


def _late_step(record: Record) -> float:
    """Use the same stretch of every run, since warm-ups differ and early steps may do less work."""
    return max(record.steps / 2, record.verdict.warmup_steps or 1)


def seconds_per_step(record: Record) -> float | None:
    samples, late = record.samples, _late_step(record)
    timed = zip(samples.step, samples.step_seconds, strict=True)
    times = [seconds for step, seconds in timed if seconds is not None and step > late]
    rows = [row for row in zip(samples.step, samples.seconds, strict=True) if row[0] >= late]
    if not times and rows and rows[-1][0] > rows[0][0]:  # a watched loop's steps are counted, but not timed
        times = [(rows[-1][1] - rows[0][1]) / (rows[-1][0] - rows[0][0])]
    return statistics.fmean(times) if times and min(times) >= 0 and max(times) > 0 else None


def _quantities(record: Record) -> dict[Quantity, float | None]:
    samples, late = record.samples, _late_step(record)
    layer = layers.GPU_ALLOCATED if record.settings.device == "gpu" else layers.LIVE
    in_use = [value for step, value in zip(*samples.readings(layer, highs=True), strict=True) if step > late]
    return {
        "bytes_per_step": record.verdict.bytes_per_step,
        "bytes_per_second": record.verdict.bytes_per_second,
        "peak_bytes": record.peak_bytes,
        "gpu_peak_bytes": record.gpu_peak_bytes,
        "gpu_driver_peak_bytes": record.gpu_driver_peak_bytes,
        "in_use_bytes": max(in_use, default=None),
        "seconds_per_step": seconds_per_step(record),
    }


def repeated(before: Entry, after: Entry) -> bool:
    return min(len(before.labels), len(after.labels)) > 1


def changes(before: Entry, after: Entry) -> dict[Quantity, Direction]:
    if before.failed or after.failed:
        return {}
    found: dict[Quantity, Direction] = {}
    for quantity, (amount, with_repeats, without) in _LEAST.items():
        if quantity in before.spreads and quantity in after.spreads and _comparable(quantity, before, after):
            smaller = min(before.spreads[quantity].median, after.spreads[quantity].median)
            least = max(amount, smaller * (with_repeats if repeated(before, after) else without))
            found[quantity] = direction(before.spreads[quantity].values, after.spreads[quantity].values, least)
    old, new = before.record.verdict.interval, after.record.verdict.interval
    if after.rate in found and old and new and old[0] <= new[1] and new[0] <= old[1]:
        found[after.rate] = "same"
    return found


def _comparable(quantity: Quantity, before: Entry, after: Entry) -> bool:
    same_steps = before.record.step_source == after.record.step_source
    if quantity in ("bytes_per_step", "bytes_per_second"):
        of_memory = not (before.record.verdict.only_other_leak or after.record.verdict.only_other_leak)
        return same_steps and of_memory and before.label == after.label == "leak"
    if before.ran_out or after.ran_out:  # it stopped short of its peak, and of its hardest steps
        return False
    if quantity == "seconds_per_step":
        return same_steps and same_hardware(before.record, after.record)
    # A leak's level says only how long it ran.
    return "leak" not in (before.label, after.label) or before.record.steps == after.record.steps > 0


def same_hardware(one: Record, other: Record) -> bool:
    first, second = (
        (machine.cpu, machine.cores, [gpu.name for gpu in machine.gpus]) for machine in (one.machine, other.machine)
    )
    return first == second


def needs_more_room(before: Entry, after: Entry) -> bool:
    """Whether `after` got through only because it was given a higher limit."""
    limit, higher = before.record.settings.memory_limit_bytes, after.record.settings.memory_limit_bytes
    if before.record.exhausted != "cpu" or limit is None or (higher is not None and higher <= limit):
        return False
    held = after.record.timeline.readings(layers.TREE, highs=True)[1]  # A memory limit applies to this layer.
    return max(held, default=after.record.peak_bytes or 0) > limit


def nearly_stopped(before: Entry, after: Entry) -> bool:
    """Whether `after` grows far less than the leak in `before`, though too faintly for a verdict of its own."""
    old, new = before.record.verdict, after.record.verdict
    if before.label != "leak" or set(after.labels) != {"inconclusive"} or not (old.interval and new.interval):
        return False
    as_long = after.record.steps >= before.record.steps > 0
    slower = new.interval[1] < TRICKLE * old.interval[0]
    return as_long and slower and (new.growth_bytes or 0) < TRICKLE * (old.growth_bytes or 0)


def effect(before: Entry, after: Entry, found: dict[Quantity, Direction]) -> Effect:
    if before.failed or after.failed:
        return "unknown"
    if after.ran_out and not before.ran_out:
        return "worsens"
    if after.ran_out:
        return "none"
    if before.label == after.label == "leak":
        by_rate: dict[str | None, Effect] = {"lower": "improves", "same": "none", "higher": "worsens"}
        return by_rate.get(found.get(after.rate), "unknown")
    if after.label == "leak":
        return "worsens" if before.label in ("stable", "plateau") else "unknown"
    if nearly_stopped(before, after):
        return "improves"
    peaks = {found.get("peak_bytes"), found.get("gpu_peak_bytes"), found.get("gpu_driver_peak_bytes")}
    if before.label == "leak" or before.ran_out:
        if (before.label == "leak" and after.label == "inconclusive") or needs_more_room(before, after):
            return "unknown"
        return "mixed" if "higher" in peaks else "fixes"
    if "higher" in peaks:
        return "mixed" if "lower" in (*peaks, found.get("in_use_bytes")) else "worsens"
    if "lower" in peaks:
        return "improves"
    return "unknown" if "inconclusive" in (before.label, after.label) else "none"


def obstacle(entries: Sequence[Entry]) -> Obstacle | None:
    """Why these entries cannot be compared, if so. Two of the user's own files can be: one may be the other's fix."""
    records = [entry.record for entry in entries]
    if len({record.settings.device for record in records}) > 1:
        return "device"
    workloads = [record.workload for record in records]
    builtins = {workload.name for workload in workloads if workload.is_builtin}
    if len(builtins) > 1 or len({workload.is_command for workload in workloads}) > 1:
        return "workload"
    return "attached" if len({workload.is_attached for workload in workloads}) > 1 else None


def shorter(one: Record, other: Record) -> bool:
    return one.steps < other.steps if one.steps and other.steps else one.seconds < SHORTER * other.seconds


def met_limit(record: Record) -> bool:
    return record.exhausted == "cpu" and (record.peak_bytes or 0) >= (record.settings.memory_limit_bytes or math.inf)
