"""The one plain sentence that goes with a verdict."""

from typing import NamedTuple

from leakrepro.analysis.axis import Axis
from leakrepro.analysis.findings import IN_USE, RESIDENT, Caveat, Finding, bytes_by_step
from leakrepro.analysis.shape import MIN_POINTS, Trend
from leakrepro.record import layers
from leakrepro.record.model import Device, Label, Measurement
from leakrepro.units import format_size


def _subject(layer: str) -> str:
    title = "memory in Python's small objects (estimated)" if layer == layers.OBJECTS else layers.TITLES[layer]
    return title[0].upper() + title[1:]


class Wording(NamedTuple):
    """Each sentence comes without its full stop, as advice may follow."""

    measurement: Measurement
    axis: Axis

    def _pace(self, size: float) -> str:
        return f"{self.axis.rate(size)} a {self.axis.unit}"

    def finding(self, label: Label, finding: Finding, findings: list[Finding]) -> str:
        axis, shape, subject = self.axis, finding.shape, _subject(finding.layer)
        growth, pace = format_size(shape.growth), self._pace(shape.rate.value)
        since = f"{growth} since {axis.at(shape.start)}"
        if label == "leak":
            low, high = axis.rate(shape.rate.low), axis.rate(shape.rate.high)
            verb = "peaks ever higher" if shape.peaks_only else "is still growing at the end"
            if shape.resting:
                verb = "is at rest for now, but grows in bursts while kept objects pile up"
            sentence = (
                f"{subject} {verb}, by {pace}{'' if low == high else f' (95% interval {low} to {high})'}: {since}"
            )
            most = max(findings, key=lambda other: other.shape.growth)
            if most.shape.growth > max(3 * shape.growth, RESIDENT.jump):
                sentence += f", while {layers.TITLES[most.layer]} grew by {format_size(most.shape.growth)}"
            return sentence
        if label == "plateau":
            began = "at" if shape.end - shape.start <= 1 else f"from {axis.at(shape.start)} to"
            level = axis.span(self.measurement.steps - shape.end)
            return f"{subject} grew by {growth} {began} {axis.at(shape.end)}, then held level for {level}"
        if label == "stable":
            return self._stable(finding, findings)
        doubts = {
            Caveat.FILLS_RESERVED: f"grew by {since}, but only into memory that was reserved earlier, which has an end",
            Caveat.MAY_SETTLE: f"grew by {since}, which is no more than an allocator takes while it settles",
            Caveat.MAY_BE_START_UP: f"grew by {since}, but with no steps found, that may all be start-up",
            Caveat.MAY_BE_GARBAGE: f"grew by {since}, which may be garbage that Python has yet to collect",
            Trend.SLOWING: f"grew by {since} but has slowed to {pace}, so it may yet level off",
            Trend.LATE_RISE: f"grew by {since}, and rose too close to the end to tell whether it goes on",
            Trend.JUMPS: f"grew by {since} in a few jumps, and another may be due",
            Trend.FAINT: f"rises by {pace}, but {since} is too little to call",
            Trend.MASKED: "seems to drift upward, but by less than it rises and falls",
            Trend.SPARSE: f"grew by {since}, but could be read too seldom to show how",
            Trend.NOISY: "varies too much to show a trend",
        }
        return f"{subject} {doubts[finding.caveat or shape.trend]}"

    def _stable(self, finding: Finding, findings: list[Finding]) -> str:
        shape = finding.shape
        sentence = f"{_subject(finding.layer)} is level from {self.axis.at(shape.warmup)} to the end"
        if shape.swing >= IN_USE.jump:
            sentence += f", apart from swings of {format_size(shape.swing)} that it gives back"
        sentence += f", growing by at most {self._pace(max(1, shape.rate.high))}"
        if not finding.sharp:
            marking = self.measurement.step_source in ("loop", "time") and self.measurement.samples.step
            advice = ", which marking steps with leakrepro.step() would show" if marking else ""
            return f"{sentence}; its free space can hide a small leak{advice}"
        for other in findings:
            if other is not finding and not other.sharp and other.shape.growth >= RESIDENT.sustained:
                settled = format_size(other.shape.growth)
                return f"{sentence}; {layers.TITLES[other.layer]} rose by {settled}, as it does while allocators settle"
        return sentence

    def next_step(self, steps: int | None) -> str:
        measurement = self.measurement
        by_outcome = {
            "out-of-memory": "run it with more memory or a smaller model, so that it gets further",
            "timeout": "run it again with a longer --timeout",
            "crashed": "fix the crash and run it again",
            "interrupted": "let it run longer",
        }
        if measurement.outcome in by_outcome or measurement.uncaught:
            return by_outcome.get(measurement.outcome, by_outcome["crashed"])
        if self.axis.by_time:
            return "watch it for longer, or mark its steps with leakrepro.step()"
        if measurement.settings.steps is None or measurement.steps < measurement.settings.steps:
            return f"make its loop run for {steps:,} steps"
        return f"run it again with --steps {steps}"

    def short_run(self, device: Device) -> str:
        measurement = self.measurement
        if self.axis.by_time:
            return "No steps were found, and it ran too briefly to judge against time"
        gpu_layers = (layers.GPU_ALLOCATED, layers.GPU_PROCESS)
        if device == "gpu" and measurement.steps and not any(bytes_by_step(measurement, la)[0] for la in gpu_layers):
            return "Neither the framework nor NVML showed this run's GPU memory"
        if measurement.steps >= MIN_POINTS:
            return f"Its {measurement.steps:,} steps went by too fast for enough readings"
        return f"It takes {MIN_POINTS} steps to show a trend, and there were {measurement.steps}"

    def oversized(self, device: Device, small_leak: Finding | None) -> str:
        sentence = f"It ran out of {'GPU memory' if device == 'gpu' else 'memory'}"
        if self.measurement.steps == 0:
            return f"{sentence} before the end of its first step, so it is too large as it stands"
        sentence += f" in {self.axis.at(self.measurement.steps + 1)}"
        if small_leak:
            leaked = format_size(small_leak.shape.growth)
            return f"{sentence}, which the {leaked} that leaked before is too little to explain"
        return f"{sentence} with no sustained growth before that, so it needs more at once than there is"

    def fast_exhaustion(self, layer: str, rate: float) -> str:
        when = self.axis.at(self.measurement.steps)
        return f"{_subject(layer)} grew by {self._pace(rate)} until it ran out after {when}"
