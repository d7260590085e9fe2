"""From the trend of each layer to one label, with its evidence."""

import statistics
from dataclasses import dataclass
from enum import Enum, auto

import msgspec
import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.failure import read_failure
from leakrepro.analysis.trend.axis import TICK_SECONDS, Axis, on_axis
from leakrepro.analysis.trend.crowding import taken_by_others
from leakrepro.analysis.trend.envelope import never_returned
from leakrepro.analysis.trend.examine import examine, judged_layers
from leakrepro.analysis.trend.handles import find_descriptor_leak, find_thread_leak
from leakrepro.analysis.trend.last_piece import LastPiece, grew_in_one_piece, last_piece
from leakrepro.analysis.trend.readings import Caveat, LayerTrend, bytes_by_step
from leakrepro.analysis.trend.shape import Trend
from leakrepro.analysis.trend.shm import keeps_batches, needs_more_at_once
from leakrepro.record import layers
from leakrepro.record.model import Device, Follows, Label, Measurement, Verdict
from leakrepro.record.shm import ShmShortage

GRAVITY: tuple[Label, ...] = ("stable", "plateau", "inconclusive", "leak", "oversized")


class Ground(Enum):
    """What a verdict rests on."""

    TREND = auto()
    TOO_SHORT = auto()
    RAN_OUT_IN_FIRST_STEP = auto()
    ASKED_TOO_MUCH = auto()
    ONE_PIECE = auto()
    ONE_LONG_CALL = auto()
    ENDED_IN_ONE_PIECE = auto()
    SHM_FULL = auto()
    CROWDED_OUT = auto()
    RAN_OUT_FAST = auto()
    RAN_OUT_WITHOUT_GROWTH = auto()
    RAN_OUT_WITH_SMALL_LEAK = auto()
    FAILED_EARLY = auto()
    IDLE = auto()
    OTHER_LEAK = auto()
    FILLING = auto()
    FLIGHT_RECORDER = auto()


@dataclass
class Assessment:
    """A verdict whose `reason` is still empty, with the facts that the reason will be written from."""

    measurement: Measurement  # as `on_axis` returns it
    axis: Axis
    device: Device
    trends: list[LayerTrend]
    verdict: Verdict
    ground: Ground = Ground.TREND
    deciding: LayerTrend | None = None
    piece: LastPiece | None = None
    taken_by_others: int | None = None  # in its cgroup

    @property
    def is_still_growing(self) -> bool:
        return self.deciding is not None and self.deciding.shape.trend not in (Trend.STOPPED, Trend.FLAT)


def assess(measurement: Measurement, device: Device = "cpu") -> Assessment:
    """Judge the host's memory, or the GPU's."""
    as_measured = measurement
    measurement, axis = on_axis(measurement)
    found = Assessment(
        measurement, axis, device, examine(measurement, device), Verdict(label="inconclusive", reason="")
    )
    found.piece = last_piece(measurement) if device == "cpu" else None
    if found.trends:
        _judge_trends(found)
    else:
        _judge_short_run(found)
    has_failed = measurement.outcome == "crashed" or measurement.uncaught
    if has_failed and axis.by_time and found.verdict.label in ("stable", "plateau"):
        found.verdict, found.ground = Verdict(label="inconclusive", reason=""), Ground.FAILED_EARLY
    elif measurement.server and axis.by_time and found.verdict.label not in ("leak", "oversized"):
        found.verdict, found.ground = Verdict(label="inconclusive", reason=""), Ground.IDLE
    if axis.by_time and measurement.exhausted == device and (ground := _too_large_at_once(found)):
        found.verdict, found.ground = Verdict(label="oversized", reason=""), ground
    if found.piece and found.piece.is_most:
        _judge_last_piece(found, found.piece)
    if device == "cpu" and found.verdict.label != "leak" and (taken := taken_by_others(as_measured)):
        found.verdict, found.ground = Verdict(label="inconclusive", reason=""), Ground.CROWDED_OUT
        found.taken_by_others = taken
    if measurement.shm and device == "cpu":
        _judge_full_shm(found, as_measured, measurement.shm)
    elif found.verdict.label == "inconclusive" and measurement.exhausted is None and not axis.by_time:
        found.verdict.suggested_steps = max(th.LONG_PHASE, measurement.steps * th.LONGER)
    if axis.by_time:
        found.verdict = _in_seconds(found.verdict, axis)
    had_room = device == "cpu" and measurement.exhausted is None and not measurement.shm
    if had_room and found.verdict.label == "leak" and grew_in_one_piece(as_measured, found.verdict):
        found.verdict, found.ground = Verdict(label="inconclusive", reason=""), Ground.ENDED_IN_ONE_PIECE
    if device == "cpu" and found.verdict.label != "oversized":
        _add_other_leaks(found)
    return found


def _too_large_at_once(found: Assessment) -> Ground | None:
    """The reason to call a run with no steps oversized, if there is one.

    Its climb may be a leak or one step that is too large, and the curve alone cannot tell which.
    """
    measurement, trend = found.measurement, found.deciding
    if measurement.first_step == "first-update":
        return Ground.RAN_OUT_IN_FIRST_STEP
    # A library may run a loop of its own within a first pass, so a curve that is long enough to show one stands.
    shows_nothing = trend is None or trend.caveat is Caveat.MAY_BE_START_UP or found.verdict.label == "oversized"
    # The probe cannot see a loop go round if each of its items is the same object, but the recorder shows what it kept.
    piece, is_first_call = found.piece, measurement.first_step == "first-call"
    if piece and piece.bytes < _least_fatal_growth(measurement, found.device):
        is_first_call = False
        if piece.kept_seconds > th.SEEN_PASS_SECONDS and not piece.is_from_a_framework:
            return None
    if is_first_call or (measurement.first_step and shows_nothing):
        return Ground.RAN_OUT_IN_FIRST_STEP
    is_huge = _refused_bytes(measurement) > _peak(measurement, found.device)
    return Ground.ASKED_TOO_MUCH if is_huge and shows_nothing else None


def _judge_last_piece(found: Assessment, piece: LastPiece) -> None:
    """A climb is no leak if no loop went round during it. But a loop in native code cannot be seen."""
    # A trainer fetches batches ahead, so their count does not say in which step it ran out.
    if found.verdict.label == "oversized" and found.measurement.step_source != "batches":
        return
    if found.verdict.label == "leak" and piece.seconds > th.LONG_CALL_SECONDS and not piece.is_from_a_framework:
        found.verdict, found.ground = Verdict(label="inconclusive", reason=""), Ground.ONE_LONG_CALL
    else:
        found.verdict, found.ground = Verdict(label="oversized", reason=""), Ground.ONE_PIECE


def _judge_full_shm(found: Assessment, measurement: Measurement, shortage: ShmShortage) -> None:
    """A small /dev/shm can fill before its curve has a shape, so the requests and the descriptors count too."""
    is_kept = keeps_batches(measurement, shortage)
    if needs_more_at_once(measurement, shortage):
        found.verdict = Verdict(label="oversized", reason="")
    elif found.verdict.label == "leak" and (found.verdict.layer == layers.TREE or not is_kept):
        found.verdict.steps_to_limit = found.verdict.seconds_to_limit = None
        return
    elif is_kept:
        size, steps = shortage.size_bytes - shortage.earlier_bytes, measurement.steps
        found.verdict = Verdict(label="leak", reason="", layer=layers.TREE, growth_steps=(1, steps), growth_bytes=size)
        batches = (shortage.request and shortage.request.batches) or 0  # The loader had fetched these ahead.
        found.verdict.bytes_per_step = round(size / (steps + batches), 1)
    else:
        found.verdict = Verdict(label="inconclusive", reason="")
    found.ground = Ground.SHM_FULL


def _add_other_leaks(found: Assessment) -> None:
    """A leak of descriptors or threads is a leak, whatever the memory does."""
    verdict = found.verdict
    verdict.descriptors = find_descriptor_leak(found.measurement, found.axis)
    verdict.threads = find_thread_leak(found.measurement, found.axis)
    if verdict.other_leak and verdict.label != "leak":
        verdict.label, verdict.follows, found.ground = "leak", [], Ground.OTHER_LEAK
        verdict.growth_steps = verdict.growth_seconds = verdict.growth_bytes = verdict.suggested_steps = None
        verdict.bound_bytes = verdict.limit_bytes = None


def set_bound(found: Assessment, bound: float) -> None:
    """Make the verdict a plateau that stops at `bound`. It keeps the time left if the bound is above the limit."""
    verdict = found.verdict
    verdict.label, verdict.suggested_steps = "plateau", None
    if found.measurement.exhausted != found.device and not found.axis.by_time:
        _add_time_left(found.measurement, found.device, verdict, found.trends)
    _note_bound(found, bound)


def _note_bound(found: Assessment, bound: float) -> None:
    verdict, limit = found.verdict, _limit_of(found.measurement, found.device)
    verdict.bound_bytes, verdict.limit_bytes = round(bound), limit if limit and bound > limit else None
    if verdict.limit_bytes is None:
        verdict.steps_to_limit = verdict.seconds_to_limit = None


def _add_known_end(found: Assessment) -> None:
    """Note the bound of a leak that follows a limited counter. It stays a leak, since it keeps what is not needed."""
    measurement, held = found.measurement, _held_at_the_end(found.measurement, found.device)
    for follows in found.verdict.follows:
        if follows.counter in measurement.counter_limits and held is not None:
            left = measurement.counter_limits[follows.counter] - measurement.samples.counts(follows.counter)[1][-1]
            _note_bound(found, held + max(0, left) * follows.bytes_each)
            return


def _judge_trends(found: Assessment) -> None:
    measurement, verdict = found.measurement, found.verdict
    verdict.label, trend = _weigh(found.trends)
    found.deciding, shape = trend, trend.shape
    verdict.layer, verdict.warmup_steps, verdict.bytes_per_step = trend.layer, shape.warmup, round(shape.rate.value, 1)
    verdict.interval = round(shape.rate.low, 1), round(shape.rate.high, 1)
    if verdict.label != "stable":
        verdict.growth_steps, verdict.growth_bytes = (shape.start, shape.end), round(shape.growth)
        verdict.follows = _followed_counters(measurement, trend)
    if trend.room is not None:
        found.ground = Ground.FILLING
        set_bound(found, bytes_by_step(measurement, layers.ANON)[1][-1] + trend.room)
    elif measurement.exhausted == found.device:
        _after_exhaustion(found, trend)
    elif verdict.label == "leak":
        _add_time_left(measurement, found.device, verdict, found.trends)
        _add_known_end(found)


def _in_seconds(verdict: Verdict, axis: Axis) -> Verdict:
    """The verdict with its ticks turned into seconds, since nothing may report ticks as if they were steps."""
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
        follows=[
            msgspec.structs.replace(follows, per_step=follows.per_step / TICK_SECONDS) for follows in verdict.follows
        ],
    )


def _weigh(findings: list[LayerTrend]) -> tuple[Label, LayerTrend]:
    """Choose the label, and the finding that it rests on."""

    def pace(finding: LayerTrend) -> float:
        return finding.shape.rate.value * (th.SHARP_WEIGHT if finding.sharp else 1)

    def size(finding: LayerTrend) -> float:
        return finding.shape.growth * (th.SHARP_WEIGHT if finding.sharp else 1)

    growing = [finding for finding in findings if finding.shape.trend is Trend.GROWING]
    if leaks := [finding for finding in growing if not finding.caveat and finding.room is None]:
        clearest = max(leaks, key=pace)
        # A small, clean leak can show that a far larger, noisy rise is one too, and then that is the rate to give.
        for finding in findings:
            is_masked = finding.sharp and finding.shape.trend is Trend.MASKED
            began_early = finding.shape.start <= th.SOME * finding.shape.end + 1
            if is_masked and began_early and pace(finding) > th.MASKED_WEIGHT * pace(clearest):
                return "leak", finding
        return "leak", clearest
    if doubts := [finding for finding in findings if finding.shape.trend.unsettled or finding.caveat]:
        return "inconclusive", max(doubts, key=size)
    plateaus = [finding for finding in findings if finding.shape.trend is Trend.STOPPED or finding.room is not None]
    if plateaus:
        return "plateau", max(plateaus, key=lambda finding: (finding.room is not None, size(finding)))
    # Prefer any layer to that of small objects, which alone would prove little.
    return "stable", min(findings, key=lambda finding: finding.layer == layers.OBJECTS)


def _peak(measurement: Measurement, device: Device) -> int:
    if device == "gpu":
        return measurement.gpu_peak_bytes or measurement.gpu_driver_peak_bytes or 0
    return measurement.peak_bytes or 0


def _refused_bytes(measurement: Measurement) -> int:
    """The size of the request that failed, where the error gives it."""
    return read_failure(measurement.traceback).asked or 0


def _least_fatal_growth(measurement: Measurement, device: Device) -> float:
    """Less growth than this is too small a part of what the job needed: all that it held, and all that it asked for."""
    return th.FATAL_SHARE * (_peak(measurement, device) + _refused_bytes(measurement))


def _after_exhaustion(found: Assessment, trend: LayerTrend) -> None:
    measurement, verdict, shape = found.measurement, found.verdict, trend.shape
    if shape.growth >= _least_fatal_growth(measurement, found.device):
        if verdict.label == "leak":
            return
        if trend.caveat or shape.trend in (Trend.SLOWING, Trend.MASKED) or _climbs(measurement, trend):
            verdict.label = "inconclusive"
            return
    found.ground = Ground.RAN_OUT_WITH_SMALL_LEAK if verdict.label == "leak" else Ground.RAN_OUT_WITHOUT_GROWTH
    verdict.label = "oversized"


def _climbs(measurement: Measurement, finding: LayerTrend) -> bool:
    """Whether the memory rose again and again before it ran out, which one large allocation does not do."""
    shape = finding.shape
    if shape.trend not in (Trend.LATE_RISE, Trend.JUMPS, Trend.SPARSE):
        return False
    steps, values = map(np.asarray, bytes_by_step(measurement, finding.layer))
    steps, values = steps[steps >= shape.start], values[steps >= shape.start]
    is_rise = np.diff(never_returned(values)) > th.SPENT * shape.growth
    if shape.trend is Trend.SPARSE:  # A few readings can all be of one large allocation, as it is filled.
        is_rise &= np.diff(steps) > 0
    return int(is_rise.sum()) >= (2 if shape.trend is Trend.JUMPS else 3)


def _judge_short_run(found: Assessment) -> None:
    """Judge a run with too few readings for a shape. A leak can still be plain if it exhausts the memory that fast."""
    measurement, device, verdict = found.measurement, found.device, found.verdict
    readings = [(layer, *bytes_by_step(measurement, layer)) for layer in judged_layers(measurement, device)]
    readings = [reading for reading in readings if len(set(reading[1])) >= 2]
    exhausted = measurement.exhausted == device
    gains = rises = np.zeros(0)
    if readings:
        layer, steps, values = max(readings, key=lambda reading: reading[2][-1] - reading[2][0] if exhausted else 0)
        at, first = np.unique(steps, return_index=True)
        gains = np.diff(np.asarray(values)[first])
        rises = gains / np.diff(at)
        verdict.layer, verdict.bytes_per_step = layer, float(np.median(rises))
    if not exhausted or (found.axis.by_time and len(rises) < 3):
        found.ground = Ground.TOO_SHORT
    elif gains[-3:].sum() < max(th.IN_USE.jump, _least_fatal_growth(measurement, device)):
        verdict.label, found.ground = "oversized", Ground.RAN_OUT_WITHOUT_GROWTH
    else:
        found.ground = Ground.RAN_OUT_FAST
        if len(rises) >= 3 and rises[-3:].min() > th.MOST * np.median(rises) > 0 and not found.axis.by_time:
            verdict.label, verdict.interval = "leak", (float(rises.min()), float(rises.max()))
            verdict.growth_steps, verdict.growth_bytes = (int(at[0]), int(at[-1])), round(values[-1] - values[0])


def _limit_of(measurement: Measurement, device: Device) -> int | None:
    if device == "cpu":
        return measurement.ceiling_bytes
    if allocator_limit := measurement.samples.readings(layers.GPU_LIMIT)[1]:
        return int(allocator_limit[-1])
    gpus = measurement.machine.gpus
    return gpus[0].total_bytes if len(gpus) == 1 else None  # one device fills first, and which is unknown


def _held_at_the_end(measurement: Measurement, device: Device) -> float | None:
    """The highest reading near the end of the run, since a limit is met at the highest point."""
    on_gpu = [layers.GPU_DEVICE, *reversed(layers.OWN_GPU)]
    if layers.GPU_LIMIT in measurement.samples.layers:  # The other layers include what the allocator took in advance.
        on_gpu = [layers.GPU_ALLOCATED]
    held = on_gpu if device == "gpu" else [layers.TREE, layers.ANON]
    highs = [bytes_by_step(measurement, layer, highs=True)[1] for layer in held]
    return max((max(sizes[-max(1, int(len(sizes) * th.TAIL_SHARES[-1])) :]) for sizes in highs if sizes), default=None)


def _add_time_left(measurement: Measurement, device: Device, verdict: Verdict, findings: list[LayerTrend]) -> None:
    """Add the steps and seconds until the memory runs out, at the rate of the layer that grows fastest."""
    limit, held = _limit_of(measurement, device), _held_at_the_end(measurement, device)
    rising = (finding for finding in findings if finding.shape.trend is Trend.GROWING or finding.shape.trend.unsettled)
    rate = max([verdict.bytes_per_step or 0, *(finding.shape.rate.low for finding in rising if not finding.caveat)])
    if limit is None or held is None or rate <= 0:
        return
    verdict.steps_to_limit = round(max(0, limit - held) / rate)
    samples = measurement.samples if measurement.samples.step else measurement.timeline
    half = len(samples.step) // 2
    if samples.step and samples.step[-1] > samples.step[half]:
        pace = (samples.seconds[-1] - samples.seconds[half]) / (samples.step[-1] - samples.step[half])
        verdict.seconds_to_limit = round(verdict.steps_to_limit * pace, 1)


def _followed_counters(measurement: Measurement, finding: LayerTrend) -> list[Follows]:
    """The counters that rose when the memory did, the closest first."""
    shape = finding.shape
    steps, values = bytes_by_step(measurement, finding.layer)
    start = max((step for step in steps if step <= shape.start), default=shape.start)  # a jump follows a reading
    scored = []
    for name, column in measurement.samples.counters.items():
        rows = [
            (step, count) for step, count in zip(measurement.samples.step, column, strict=True) if count is not None
        ]
        rows = [(step, count) for step, count in rows if step >= shape.warmup]
        if len(rows) < 3 or shape.growth <= 0 or name == layers.COLLECTED:
            continue
        at, counts = zip(*rows, strict=True)
        gained = float(np.interp(shape.end, at, counts) - np.interp(start, at, counts))
        memory = np.interp(at, steps, values)
        if gained <= 0 or np.ptp(memory) == 0 or (name.endswith(" bytes") and gained < th.SOME * shape.growth):
            continue
        # A step's temporaries can drown the growth, but not its lower edge.
        views = [view for view in (memory, never_returned(memory)) if np.ptp(view)]
        correlation = max(statistics.correlation(counts, view.tolist()) for view in views)
        if correlation >= th.FOLLOWS_CORRELATION:
            per_step = gained / max(1, shape.end - shape.start)
            scored.append((-round(correlation, 2), name, per_step, shape.growth / gained))
    return [
        Follows(counter=name, per_step=per_step, bytes_each=bytes_each)
        for _, name, per_step, bytes_each in sorted(scored)
    ]
