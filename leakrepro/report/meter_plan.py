"""Set up the standalone meter for one record: what it reads, how often, and which leak it looks for."""

import bisect

from leakrepro.record import layers
from leakrepro.record.model import Record
from leakrepro.report import meter
from leakrepro.report.embedding import embed
from leakrepro.units import MIB, format_size
from leakrepro.views.content import summary

ROWS = 20  # The script prints about this many rows.
READINGS = 200  # The script takes at least this many readings.
_COLUMNS = {
    layers.LIVE: "malloc",
    layers.OBJECTS: "objects",
    layers.TREE: "processes",
    layers.GPU_RESERVED: "GPU reserved",
    layers.GPU_PROCESS: "GPU reserved",
    layers.GPU_ALLOCATED: "GPU",
}
# The meter for each way of counting steps. See steps.py.
_METERS = {
    "probe": meter.ScenarioMeter,
    "marked": meter.MarkedMeter,
    "loop": meter.Meter,
    "optimizer": meter.OptimizerMeter,
    "keras": meter.KerasMeter,
    "batches": meter.BatchMeter,
    "time": meter.TimedMeter,
}
_GPU_READERS = {"torch": meter.read_torch_gpu, "jax": meter.read_jax_gpu, "tensorflow": meter.read_tensorflow_gpu}


def meter_source(record: Record, plan: meter.Plan, counting: str, *, uses_leakrepro: bool) -> str:
    """Return the source of `_make_meter()`."""
    arguments = ["plan"]
    if record.verdict.layer == layers.TREE or record.is_worker or record.processes:
        arguments.append("ProcessTree()")
    readers = [reader for framework, reader in _GPU_READERS.items() if framework in record.versions]
    if readers and record.settings.device == "gpu":
        arguments.append(f"read_gpu={readers[0].__name__}")
    defaults = meter.Plan._field_defaults
    settings = [f"    {name}={value!r}," for name, value in plan._asdict().items() if defaults.get(name, ...) != value]
    lines = ["plan = Plan(", *settings, ")"]
    if uses_leakrepro:
        lines.append("provide_leakrepro()")
    lines.append(f"return {_METERS[counting].__name__}({', '.join(arguments)})")
    return embed(meter, "_make_meter()", "\n".join(lines))


def make_plan(record: Record, counting: str) -> meter.Plan:
    verdict, is_command = record.verdict, record.workload.is_command
    steps = (record.steps if is_command else record.settings.steps or record.steps) or 1
    if counting == "time":
        read_every = max(0.01, min(record.seconds / READINGS, 5))
        readings, warmup = record.seconds / read_every, 0
        read_every = float(f"{read_every:.1g}")
    else:
        read_every = max(1, (record.steps or steps) // READINGS)
        readings = (record.steps or steps) // read_every
        warmup = verdict.growth_steps[0] if verdict.growth_steps else verdict.warmup_steps or 1
    leaks = {("open files", "fd"): verdict.descriptors, ("threads", "task"): verdict.threads}
    plan = meter.Plan(
        column="processes" if record.is_worker else _COLUMNS.get(verdict.layer or "", "resident"),
        steps=steps,
        seconds=round(record.seconds, 1),
        read_every=read_every,
        print_every=max(1, int(readings // ROWS)),
        warmup_steps=warmup,
        measured=_measured(record),
        counts=tuple(count for count, leak in leaks.items() if leak),
        stops_early=is_command and (record.settings.steps is not None or record.outcome != "completed"),
        limit=(record.ceiling_bytes or 0) // MIB,
    )
    return _with_reported_leak(plan, record, counting) if verdict.label == "leak" else plan


def _with_reported_leak(plan: meter.Plan, record: Record, counting: str) -> meter.Plan:
    verdict = record.verdict
    if other := verdict.only_other_leak:
        length = record.steps if other.unit == "step" else record.seconds
        counted = "threads" if verdict.threads else "open files"
        return plan._replace(reported_rate=other.rate, reported_total=other.rate * length, reported_count=counted)
    rate, total = verdict.bytes_per_step or 0, verdict.growth_bytes or 0
    positions, objects = record.samples.readings(layers.OBJECTS)
    if verdict.layer == layers.OBJECTS and verdict.growth_steps and objects:
        # The meter can only count these objects, and the record may have weighed them.
        start = min(bisect.bisect_left(positions, verdict.growth_steps[0]), len(objects) - 1)
        total = round((objects[-1] - objects[start]) * layers.BYTES_PER_OBJECT)
        rate = total / max(1, positions[-1] - positions[start])
    if (total if counting == "time" else rate) <= 0:
        return plan
    return plan._replace(reported_rate=float(f"{rate / MIB:.3g}"), reported_total=float(f"{total / MIB:.3g}"))


def _measured(record: Record) -> str:
    verdict, seconds_per_step = record.verdict, summary.seconds_per_step(record)
    if verdict.label != "leak":
        return f"The reported run's verdict was: {verdict.label}."
    sentence = f"The reported run grew by {verdict.pace}"
    if record.workload.is_command and verdict.leaks_memory and verdict.bytes_per_step and seconds_per_step:
        sentence += f", or {format_size(verdict.bytes_per_step / seconds_per_step)} a second"
    return f"{sentence}."
