"""The one plain sentence that goes with a verdict."""

from msgspec.structs import replace

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.trend.axis import TICK_SECONDS, Axis
from leakrepro.analysis.trend.readings import Caveat, LayerTrend
from leakrepro.analysis.trend.shape import Trend
from leakrepro.analysis.trend.verdict import Assessment, Ground
from leakrepro.record import layers
from leakrepro.record.model import Device, Label, Verdict
from leakrepro.units import format_duration, format_size, plural


def describe_verdict(found: Assessment) -> Verdict:
    words, verdict = _Wording(found), found.verdict
    if found.ground is Ground.OTHER_LEAK and (threads := verdict.threads):
        reason = f"Threads keep piling up: it leaks {threads.pace}, and {threads.running:,} are running at the end"
    elif found.ground is Ground.OTHER_LEAK and (leak := verdict.descriptors):
        reason = f"Open files keep piling up: it leaks {leak.pace}, and {leak.open:,} are open at the end"
    elif found.measurement.steps == 0 and found.measurement.outcome == "completed":
        reason = "No step was marked; loop over probe.steps(), or call probe.step() after each one"
    elif verdict.label == "inconclusive":
        reason = f"{words.ground()}; {words.next_step(verdict.suggested_steps or th.LONG_PHASE)}"
    else:
        reason = words.ground()
    return replace(verdict, reason=f"{reason}.")


def position(axis: Axis, at: float) -> str:
    return f"second {axis.seconds(at):,.1f}" if axis.by_time else f"{axis.step_name} {round(at):,}"


def _subject(layer: str) -> str:
    title = layers.TITLES[layers.OBJECT_BYTES if layer == layers.OBJECTS else layer]
    return title[0].upper() + title[1:]


def _ran_out(device: Device) -> str:
    return f"It ran out of {'GPU memory' if device == 'gpu' else 'memory'}"


def _in_first_step(device: Device) -> str:
    return f"{_ran_out(device)} before the end of its first step, so it is too large as it stands"


class _Wording:
    """The sentences for one assessment. Each comes without its full stop, since advice may follow."""

    def __init__(self, found: Assessment) -> None:
        self.found, self.measurement, self.axis = found, found.measurement, found.axis

    def ground(self) -> str:
        found, verdict = self.found, self.found.verdict
        ran_out = f"ran out after {self._at(self.measurement.steps)}"
        match found.ground:
            case Ground.TREND if found.deciding:
                is_fatal = verdict.label == "leak" and self.measurement.exhausted == found.device
                sentence = self.finding(verdict.label, found.deciding, found.trends)
                if self.measurement.shm:
                    return f"{sentence}, and /dev/shm {ran_out}"
                return f"{sentence}, and it {ran_out}" if is_fatal else sentence
            case Ground.FILLING if found.deciding:
                return self.filling(found.deciding)
            case Ground.FLIGHT_RECORDER:
                most = self.measurement.samples.counts(layers.FLIGHT_RECORDER_LIMIT)[1][-1]
                return (
                    f"Memory grew by {format_size(verdict.growth_bytes or 0)}, which is no more than PyTorch's flight "
                    f"recorder takes as it fills. That keeps only the last {most:,.0f} collectives"
                )
            case Ground.RAN_OUT_IN_FIRST_STEP:
                return _in_first_step(found.device)
            case Ground.ASKED_TOO_MUCH:
                return f"{_ran_out(found.device)} by asking for more at once than all that it held"
            case Ground.ONE_PIECE if found.piece:
                return (
                    f"{_ran_out(found.device)} in one piece of work, which took {format_size(found.piece.bytes)} "
                    "while no loop in Python went round, so it needs more at once than there is"
                )
            case Ground.ONE_LONG_CALL if found.piece:
                return (
                    f"{_ran_out(found.device)} in one call that took {format_size(found.piece.bytes)} over "
                    f"{format_duration(found.piece.seconds)}, and either needs that much or leaks in a loop of its own"
                )
            case Ground.ENDED_IN_ONE_PIECE if self.measurement.outcome == "completed":
                return "Its memory grew in one piece of work near the end, and was then given back"
            case Ground.ENDED_IN_ONE_PIECE:
                return (
                    "Its memory was still growing, but in one piece of work, such as building a model or reading a "
                    "file, which may stop growing when it is done"
                )
            case Ground.SHM_FULL if shortage := self.measurement.shm:
                why = {
                    "oversized": "which is too small for what the job puts there at once",
                    "leak": "because it keeps the DataLoader's batches",
                    "inconclusive": "which is either too small or filled by a leak",
                }
                return f"It ran out of room in the {format_size(shortage.size_bytes)} of /dev/shm, {why[verdict.label]}"
            case Ground.CROWDED_OUT:
                return (
                    "It ran out of memory while it needed no more than before: something else in its cgroup, such as "
                    f"another process or files in memory, took {format_size(found.taken_by_others or 0)}"
                )
            case Ground.RAN_OUT_FAST:
                too_soon = "" if verdict.label == "leak" else ", too soon to tell a leak from warm-up"
                return f"{_subject(verdict.layer or '')} grew by {verdict.pace} until it {ran_out}{too_soon}"
            case Ground.RAN_OUT_WITHOUT_GROWTH | Ground.RAN_OUT_WITH_SMALL_LEAK:
                is_leaking = found.ground is Ground.RAN_OUT_WITH_SMALL_LEAK
                return self.oversized(found.device, found.deciding if is_leaking else None)
            case Ground.IDLE:
                return "It served no request, and a server that is idle shows nothing of its health"
            case Ground.FAILED_EARLY:
                return "It failed before any step was seen, so its level curve proves nothing"
        return self.short_run()

    def _at(self, at: float) -> str:
        return position(self.axis, at)

    def _span(self, length: float) -> str:
        return format_duration(length * TICK_SECONDS) if self.axis.by_time else plural(length, self.axis.step_name)

    def _rate(self, size: float) -> str:
        return format_size(size / TICK_SECONDS if self.axis.by_time else size)

    def _pace(self, size: float) -> str:
        return f"{self._rate(size)} a {self.axis.noun}"

    def finding(self, label: Label, finding: LayerTrend, findings: list[LayerTrend]) -> str:
        shape, subject = finding.shape, _subject(finding.layer)
        growth, pace = format_size(shape.growth), self._pace(shape.rate.value)
        since = f"{growth} since {self._at(shape.start)}"
        if label == "leak":
            low, high = self._rate(shape.rate.low), self._rate(shape.rate.high)
            verb = "peaks ever higher" if shape.peaks_only else "is still growing at the end"
            if shape.resting:
                verb = "has paused for now, but grows in bursts while kept objects pile up"
            sentence = (
                f"{subject} {verb}, by {pace}{'' if low == high else f' (95% interval {low} to {high})'}: {since}"
            )
            most = max(findings, key=lambda other: other.shape.growth)
            if most.shape.growth > max(3 * shape.growth, th.RESIDENT.jump):
                sentence += f", while {layers.TITLES[most.layer]} grew by {format_size(most.shape.growth)}"
            return sentence
        if label == "plateau":
            began = "at" if shape.end - shape.start <= 1 else f"from {self._at(shape.start)} to"
            level = self._span(self.measurement.steps - shape.end)
            return f"{subject} grew by {growth} {began} {self._at(shape.end)}, then held level for {level}"
        if label == "stable":
            return self._stable(finding, findings)
        doubts = {
            Caveat.FILLS_RESERVED: f"grew by {since}, but only into memory that was reserved earlier, so it may stop",
            Caveat.MAY_SETTLE: f"grew by {since}, which an allocator may take as it warms up",
            Caveat.MAY_BE_START_UP: f"grew by {since}, but with no steps found, that may all be start-up",
            Caveat.MAY_BE_GARBAGE: f"grew by {since}, which may be garbage that Python has yet to collect",
            Trend.SLOWING: f"grew by {since} but has slowed to {pace}, so it may yet level off",
            Trend.LATE_RISE: f"grew by {since}, and rose too close to the end to tell whether it goes on",
            Trend.JUMPS: f"grew by {since} in a few jumps, and may jump again",
            Trend.FAINT: f"rises by {pace}, but {since} is too little to be sure",
            Trend.MASKED: "seems to drift upward, but by less than it rises and falls",
            Trend.SPARSE: f"grew by {since}, but there are too few readings to show how",
            Trend.NOISY: "varies too much to show a trend",
        }
        return f"{subject} {doubts[finding.caveat or shape.trend]}"

    def filling(self, finding: LayerTrend) -> str:
        verdict, shape = self.found.verdict, finding.shape
        bound, limit = format_size(verdict.bound_bytes or 0), verdict.limit_bytes
        growth = f"{_subject(finding.layer)} grew by {format_size(shape.growth)} since {self._at(shape.start)}"
        if limit is None:
            return f"{growth}, as a buffer of a fixed size fills. It will stop with the process at about {bound}"
        outcome = "RAN" if self.measurement.exhausted == self.found.device else "WILL RUN"
        return (
            f"IT {outcome} OUT OF MEMORY: a buffer of a fixed size is filling, and once it is full the process needs "
            f"about {bound}, which is above the limit of {format_size(limit)}. {growth}"
        )

    def _stable(self, finding: LayerTrend, findings: list[LayerTrend]) -> str:
        shape = finding.shape
        sentence = f"{_subject(finding.layer)} is level from {self._at(shape.warmup)} to the end"
        if shape.swing >= th.IN_USE.jump:
            sentence += f", apart from swings of {format_size(shape.swing)} that it gives back"
        sentence += f", growing by at most {self._pace(max(1, shape.rate.high))}"
        if not finding.sharp:
            marking = self.measurement.step_source in ("loop", "time") and self.measurement.samples.step
            advice = ", which marking steps with leakrepro.step() would show" if marking else ""
            return f"{sentence}; a small leak could still hide in malloc's free space{advice}"
        for other in findings:
            if other is not finding and not other.sharp and other.shape.growth >= th.RESIDENT.sustained:
                settled = format_size(other.shape.growth)
                return f"{sentence}; {layers.TITLES[other.layer]} rose by {settled}, which is normal during warm-up"
        return sentence

    def next_step(self, steps: int | None) -> str:
        measurement = self.measurement
        by_outcome = {
            "out-of-memory": "run it with more memory or a smaller model, so that it gets further",
            "timeout": "run it again with a longer --timeout",
            "crashed": "fix the crash and run it again",
            "interrupted": "let it run longer",
        }
        if self.found.ground is Ground.CROWDED_OUT:
            return "watch that too, or give this job a cgroup of its own"
        if measurement.shm:
            return "run it with a larger /dev/shm, so that it gets further"
        is_serving = measurement.server and measurement.step_source in ("requests", "time")
        if is_serving and measurement.outcome not in ("out-of-memory", "crashed") and not measurement.settings.steps:
            return f"send each worker {steps:,} requests"
        if measurement.outcome in by_outcome or measurement.uncaught:
            return by_outcome.get(measurement.outcome, by_outcome["crashed"])
        if self.axis.by_time:
            return "watch it for longer, or mark its steps with leakrepro.step()"
        if measurement.settings.steps is None or measurement.steps < measurement.settings.steps:
            return f"make its loop run for {steps:,} steps"
        return f"run it again with --steps {steps}"

    def short_run(self) -> str:
        measurement = self.measurement
        if self.axis.by_time:
            return "No steps were found, and it ran too briefly to judge against time"
        if measurement.steps >= th.MIN_POINTS:
            return f"Its {self._span(measurement.steps)} went by too fast for enough readings"
        return f"It takes {th.MIN_POINTS} {self.axis.step_name}s to show a trend, and there were {measurement.steps}"

    def oversized(self, device: Device, small_leak: LayerTrend | None) -> str:
        if self.measurement.steps == 0:
            return _in_first_step(device)
        sentence = f"{_ran_out(device)} in {self._at(self.measurement.steps + 1)}"
        if self.measurement.step_source == "batches":  # A trainer fetches ahead, so the step is not known.
            sentence = f"{_ran_out(device)} after it had fetched batch {self.measurement.steps + 1:,}"
        if small_leak:
            leaked = format_size(small_leak.shape.growth)
            return f"{sentence}, which the {leaked} that leaked before is too little to explain"
        return f"{sentence} with no sustained growth before that, so it needs more at once than there is"
