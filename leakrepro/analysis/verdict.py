"""From the findings of each layer to one label, with its evidence."""

import statistics

import msgspec
import numpy as np

from leakrepro.analysis.axis import TICK_SECONDS, Axis, on_axis
from leakrepro.analysis.descriptors import with_descriptors
from leakrepro.analysis.envelope import never_returned
from leakrepro.analysis.examine import examine, judged_layers
from leakrepro.analysis.findings import IN_USE, Finding, bytes_by_step
from leakrepro.analysis.reasons import Wording
from leakrepro.analysis.shape import Trend
from leakrepro.record import layers
from leakrepro.record.model import Device, Follows, Label, Measurement, Verdict

GRAVITY: tuple[Label, ...] = ("stable", "plateau", "inconclusive", "leak", "oversized")
LONGER = 4  # times the steps, for a run that could not be called
FOLLOWS_CORRELATION = 0.9
# Growth below this share of the peak is not what exhausted the memory.
FATAL_SHARE = 0.05


def judge_memories(measurement: Measurement) -> tuple[Verdict, Verdict | None, Verdict | None]:
    """The run's verdict. On a GPU that is the graver of the next two: the host's and the GPU's."""
    host = judge(measurement)
    if measurement.settings.device != "gpu":
        return host, None, None
    gpu = judge(measurement, "gpu")
    return max(gpu, host, key=lambda verdict: GRAVITY.index(verdict.label)), host, gpu


def judge(measurement: Measurement, device: Device = "cpu") -> Verdict:
    """The verdict on the host's memory, or on the GPU's."""
    measurement, axis = on_axis(measurement)
    words = Wording(measurement, axis)
    findings = examine(measurement, device)
    verdict = _judge_findings(words, device, findings) if findings else _judge_short_run(words, device)
    has_failed = measurement.outcome == "crashed" or measurement.uncaught
    if has_failed and axis.by_time and verdict.label in ("stable", "plateau"):
        verdict = Verdict(
            label="inconclusive", reason="It failed before any step was seen, so its level curve proves nothing"
        )
    if verdict.label == "inconclusive":
        if measurement.exhausted is None and not axis.by_time:
            verdict.suggested_steps = max(100, measurement.steps * LONGER)
        verdict.reason += f"; {words.next_step(verdict.suggested_steps or 100)}"
    if measurement.steps == 0 and measurement.outcome == "completed":
        verdict.reason = "No step was marked; loop over probe.steps(), or call probe.step() after each one"
    verdict.reason += "."
    verdict = _in_seconds(verdict, axis) if axis.by_time else verdict
    return with_descriptors(verdict, measurement, axis) if device == "cpu" else verdict


def _judge_findings(words: Wording, device: Device, findings: list[Finding]) -> Verdict:
    measurement = words.measurement
    label, finding = _weigh(findings)
    shape = finding.shape
    verdict = Verdict(
        label=label,
        reason=words.finding(label, finding, findings),
        bytes_per_step=round(shape.rate.value, 1),
        interval=(round(shape.rate.low, 1), round(shape.rate.high, 1)),
        layer=finding.layer,
        warmup_steps=shape.warmup,
    )
    if label != "stable":
        verdict.growth_steps, verdict.growth_bytes = (shape.start, shape.end), round(shape.growth)
        verdict.follows = _followed_counters(measurement, finding)
    if measurement.exhausted == device:
        return _after_exhaustion(words, device, verdict, finding)
    if label == "leak":
        _add_time_left(measurement, device, verdict, findings)
    return verdict


def _in_seconds(verdict: Verdict, axis: Axis) -> Verdict:
    """Ticks are not steps, so nothing may be reported as if they were."""
    rate, interval, growth = verdict.bytes_per_step, verdict.interval, verdict.growth_steps
    return msgspec.structs.replace(
        verdict,
        bytes_per_step=None,
        warmup_steps=None,
        growth_steps=None,
        steps_to_limit=None,
        bytes_per_second=None if rate is None else round(rate / TICK_SECONDS, 1),
        interval=interval and (round(interval[0] / TICK_SECONDS, 1), round(interval[1] / TICK_SECONDS, 1)),
        growth_seconds=growth and (round(axis.seconds(growth[0]), 2), round(axis.seconds(growth[1]), 2)),
        follows=[msgspec.structs.replace(each, per_step=each.per_step / TICK_SECONDS) for each in verdict.follows],
    )


def _weigh(findings: list[Finding]) -> tuple[Label, Finding]:
    """The label, and the finding that it rests on."""

    def pace(finding: Finding) -> float:
        # What is in use is the sharper signal, so what an allocator holds has to outrun it by far.
        return finding.shape.rate.value * (3 if finding.sharp else 1)

    def size(finding: Finding) -> float:
        return finding.shape.growth * (3 if finding.sharp else 1)

    if leaks := [f for f in findings if f.shape.trend is Trend.GROWING and not f.caveat]:
        clearest = max(leaks, key=pace)
        # A small, clean leak can show that a far larger, noisy rise is one too, and then that is the rate to give.
        masked = [f for f in findings if f.sharp and f.shape.trend is Trend.MASKED and pace(f) > 5 * pace(clearest)]
        return "leak", next((f for f in masked if f.shape.start <= f.shape.end / 4 + 1), clearest)
    if doubts := [f for f in findings if f.shape.trend.unsettled or f.caveat]:
        return "inconclusive", max(doubts, key=size)
    if plateaus := [f for f in findings if f.shape.trend is Trend.STOPPED]:
        return "plateau", max(plateaus, key=size)
    return "stable", min(findings, key=lambda f: f.layer == layers.OBJECTS)  # which alone would prove little


def _peak(measurement: Measurement, device: Device) -> int:
    return (measurement.gpu_peak_bytes if device == "gpu" else measurement.peak_bytes) or 0


def _after_exhaustion(words: Wording, device: Device, verdict: Verdict, finding: Finding) -> Verdict:
    measurement, shape = words.measurement, finding.shape
    fatal = shape.growth >= FATAL_SHARE * _peak(measurement, device)
    if fatal and verdict.label == "leak":
        verdict.reason += f", and it ran out after {words.axis.at(measurement.steps)}"
    elif fatal and (finding.caveat or shape.trend in (Trend.SLOWING, Trend.MASKED) or _climbs(measurement, finding)):
        verdict.label = "inconclusive"
    else:
        verdict.reason = words.oversized(device, finding if verdict.label == "leak" else None)
        verdict.label = "oversized"
    return verdict


def _climbs(measurement: Measurement, finding: Finding) -> bool:
    """Whether it rose again and again on the way, which one large allocation does not."""
    if finding.shape.trend not in (Trend.LATE_RISE, Trend.JUMPS):
        return False
    steps, values = bytes_by_step(measurement, finding.layer)
    floor = np.minimum.accumulate(np.asarray(values)[np.asarray(steps) >= finding.shape.start][::-1])
    return int((-np.diff(floor) > finding.shape.growth / 100).sum()) >= 2 + (finding.shape.trend is Trend.LATE_RISE)


def _judge_short_run(words: Wording, device: Device) -> Verdict:
    """Too few readings for a shape. A leak can still be plain if it exhausts the memory that fast."""
    measurement = words.measurement
    readings = [(layer, *bytes_by_step(measurement, layer)) for layer in judged_layers(measurement, device)]
    readings = [reading for reading in readings if len(set(reading[1])) >= 2]
    exhausted = measurement.exhausted == device
    verdict = Verdict(label="inconclusive", reason="")
    gains = rises = np.zeros(0)
    if readings:
        layer, steps, values = max(readings, key=lambda reading: reading[2][-1] - reading[2][0] if exhausted else 0)
        at, first = np.unique(steps, return_index=True)
        gains = np.diff(np.asarray(values)[first])
        rises = gains / np.diff(at)
        verdict.layer, verdict.bytes_per_step = layer, float(np.median(rises))
    if not exhausted or (words.axis.by_time and len(rises) < 3):
        verdict.reason = words.short_run(device)
    elif gains[-3:].sum() < max(IN_USE.jump, FATAL_SHARE * _peak(measurement, device)):
        verdict.label, verdict.reason = "oversized", words.oversized(device, None)
    else:
        verdict.reason = words.fast_exhaustion(layer, verdict.bytes_per_step or 0)
        if len(rises) >= 3 and rises[-3:].min() > 0.5 * np.median(rises) > 0 and not words.axis.by_time:
            verdict.label, verdict.interval = "leak", (float(rises.min()), float(rises.max()))
            verdict.growth_steps, verdict.growth_bytes = (int(at[0]), int(at[-1])), round(values[-1] - values[0])
        else:
            verdict.reason += ", too soon to tell a leak from warm-up"
    return verdict


def _add_time_left(measurement: Measurement, device: Device, verdict: Verdict, findings: list[Finding]) -> None:
    if device == "gpu":
        # One device fills first, and which is unknown, so this is only sound with one.
        gpus = measurement.machine.gpus
        limit = gpus[0].total_bytes if len(gpus) == 1 else None
        held_layers = [layers.GPU_DEVICE, layers.GPU_PROCESS, layers.GPU_RESERVED, layers.GPU_ALLOCATED]
    else:
        limit, held_layers = measurement.settings.memory_limit_bytes, [layers.TREE, layers.ANON]
    # The limit is met at a high, and by the layer that grows fastest.
    highs = [bytes_by_step(measurement, layer, highs=True)[1] for layer in held_layers]
    held = max((max(values[-max(1, len(values) // 5) :]) for values in highs if values), default=None)
    rising = (f for f in findings if f.shape.trend is Trend.GROWING or f.shape.trend.unsettled)
    rate = max([verdict.bytes_per_step or 0, *(f.shape.rate.low for f in rising if not f.caveat)])
    if limit is None or held is None or rate <= 0:
        return
    verdict.steps_to_limit = round(max(0, limit - held) / rate)
    samples = measurement.samples if measurement.samples.step else measurement.timeline
    half = len(samples.step) // 2
    if samples.step and samples.step[-1] > samples.step[half]:
        pace = (samples.seconds[-1] - samples.seconds[half]) / (samples.step[-1] - samples.step[half])
        verdict.seconds_to_limit = round(verdict.steps_to_limit * pace, 1)


def _followed_counters(measurement: Measurement, finding: Finding) -> list[Follows]:
    """The counters that rose when the memory did, the closest first."""
    shape = finding.shape
    steps, values = bytes_by_step(measurement, finding.layer)
    scored = []
    for name, column in measurement.samples.counters.items():
        rows = [(s, c) for s, c in zip(measurement.samples.step, column, strict=True) if c is not None]
        rows = [(step, count) for step, count in rows if step >= shape.warmup]
        if len(rows) < 3 or shape.growth <= 0:
            continue
        at, counts = zip(*rows, strict=True)
        gained = float(np.interp(shape.end, at, counts) - np.interp(shape.start, at, counts))
        memory = np.interp(at, steps, values)
        if gained <= 0 or np.ptp(memory) == 0 or (name.endswith(" bytes") and gained < shape.growth / 4):
            continue
        # A step's temporaries can drown the growth, but not its lower edge.
        views = [view for view in (memory, never_returned(memory)) if np.ptp(view)]
        correlation = max(statistics.correlation(counts, view.tolist()) for view in views)
        if correlation >= FOLLOWS_CORRELATION:
            per_step = gained / max(1, shape.end - shape.start)
            scored.append((-round(correlation, 2), name, per_step, shape.growth / gained))
    return [Follows(counter=name, per_step=per_step, bytes_each=each) for _, name, per_step, each in sorted(scored)]
