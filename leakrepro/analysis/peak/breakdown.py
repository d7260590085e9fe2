"""From the highest moments that the probe saw to parts that add up to the run's peak."""

import bisect
from collections import Counter, defaultdict

from msgspec.structs import replace

from leakrepro.analysis import allocator
from leakrepro.analysis import thresholds as th
from leakrepro.analysis.allocations import at_peak, by_line, lasting_bytes
from leakrepro.analysis.failure import read_failure
from leakrepro.analysis.peak.forecast import step_of, to_come, with_known_parts
from leakrepro.analysis.peak.plan import make_plan
from leakrepro.analysis.peak.remedies import find_remedies, with_heap_setting
from leakrepro.record import layers
from leakrepro.record.inspection import Site
from leakrepro.record.model import Measurement, Verdict
from leakrepro.record.peak import PARTS, PeakBreakdown, PeakLine, PeakSample, StepPart

MOST_LINES = 10
_IN_A_STEP = (None, "forward", "backward", "optimizer", "evaluation")


def break_down(measurement: Measurement, verdict: Verdict) -> PeakBreakdown | None:
    """Split the peak into parts, or return None if that memory was never read.

    The peak is that of the memory that ran out, or else of the GPU if one was used, or else of the host.
    """
    devices = {sample.device for sample in measurement.peak_samples}
    device = measurement.exhausted or ("gpu" if "gpu" in devices else "cpu")
    samples: dict[str, PeakSample] = {
        sample.method: with_known_parts(sample) for sample in measurement.peak_samples if sample.device == device
    }
    if "polled" not in samples:
        return None
    polled, has_died = samples["polled"], measurement.exhausted == device
    sample = samples["followed"] if _is_better(samples.get("followed"), polled, measurement) else polled
    parts, other = _parts(measurement, sample, polled, has_died)
    if not any(parts.values()):  # it ended before its peak was read
        return None
    if verdict.leaks_memory and measurement.step_source == "time":
        # With no steps, nothing tells what is kept for good from a temporary.
        kept = min(parts["activations"], verdict.growth_bytes or 0)
        parts["activations"], parts["other"] = parts["activations"] - kept, parts["other"] + kept
        other["libraries"] = other.get("libraries", 0) + kept
    step, began = _step_at(measurement, sample)
    found = PeakBreakdown(
        bytes=sum(parts.values()),
        device=device,
        step=step,
        phase=_phase(measurement, sample),
        at=sample.at,
        parts=parts,
        other={name: size for name, size in other.items() if size > 0},
        lines=_lines(sample, _temporaries(measurement, sample, began), parts["activations"]),
    )
    if has_died:
        last_rise = polled.last_rise if polled.last_rise >= th.PEAK_PART * polled.in_use else None
        found.asked_bytes = read_failure(measurement.traceback).asked if measurement.traceback else last_rise
    usual = max((size for seconds, size, _ in polled.earlier if seconds < began), default=0)
    imports = sample.details.get("imports", 0)
    is_training = (step or 0) > th.USUAL_STEPS and found.phase != "evaluation"
    if is_training and usual and usual - imports < th.UNUSUAL * (sample.in_use - imports):
        found.usual_bytes = usual
    _add_table(found, sample)
    if not verdict.leaks_memory:
        _add_remedies(found, measurement, sample, samples)
    return found


def _add_remedies(
    found: PeakBreakdown, measurement: Measurement, sample: PeakSample, samples: dict[str, PeakSample]
) -> None:
    polled, followed = samples["polled"], samples.get("followed")
    has_died = measurement.exhausted == found.device
    latest = max(samples.values(), key=lambda other: other.seconds)
    sample = replace(sample, training=latest.training, forward=latest.forward)
    if has_died:
        found.to_come = to_come(found, sample)
    step = step_of(found, sample, followed, has_died, has_stepped=(found.step or 1) > 1)
    found.remedies = find_remedies(found, step, sample, polled)
    if step is None:
        return
    if step.kind != "compiled" and found.device == "cpu" and allocator.can_be_tried(measurement):
        found.remedies, found.may_fragment = with_heap_setting(found, has_died), True
    found.training, found.basis = step.training, step.basis
    if followed and followed.blocks:
        found.layers = followed.blocks[0].name.rpartition("[")[0]
    if has_died and not found.usual_bytes:
        found.plan = make_plan(measurement, found, step, sample)


def changed_parts(before: PeakBreakdown | None, after: PeakBreakdown | None) -> dict[str, int]:
    """The change in bytes of each part that changed noticeably, the largest change first."""
    if before is None or after is None or before.device != after.device:
        return {}
    least = max(th.IN_USE.jump, th.PEAK_LINE * max(before.bytes, after.bytes))
    changes = {part: after.parts.get(part, 0) - before.parts.get(part, 0) for part in PARTS}
    large = {part: change for part, change in changes.items() if abs(change) >= least}
    return dict(sorted(large.items(), key=lambda item: -abs(item[1])))


def _is_better(followed: PeakSample | None, polled: PeakSample, measurement: Measurement) -> bool:
    """Whether the followed step can stand for the peak.

    The timer also sees inside an operation, so the polled peak is higher even in the same step.
    """
    if followed is None:
        return False
    same = followed.in_use + th.SAME_PEAK * (followed.in_use - followed.details.get("imports", 0))
    is_compiled = any(measurement.samples.counts("compilations")[1])  # In compiled code, a whole pass is one operation.
    is_whole = measurement.exhausted != polled.device and not is_compiled and polled.phase in _IN_A_STEP
    return polled.in_use <= same or (is_whole and polled.between_operations <= same)


def _parts(
    measurement: Measurement, sample: PeakSample, polled: PeakSample, has_died: bool
) -> tuple[dict[str, int], dict[str, int]]:
    """The bytes of each part, and what is known of the part `other`.

    Memory that was asked for and never written to counts only if the run died of it.
    """
    parts = {part: max(0, sample.parts.get(part, 0)) for part in PARTS}
    known = {name: sample.details.get(name, 0) for name in ("imports", "compiling", "libraries")}
    if sample.device == "gpu":
        highs = measurement.samples.readings(layers.GPU_ALLOCATED, highs=True)[1]
        total = int(max(polled.in_use, sample.in_use, measurement.gpu_peak_bytes or 0, *highs))
    else:
        total = max(polled.resident, sample.resident) if measurement.processes else measurement.peak_bytes or 0
        # Parameters that are mapped from a file are counted as parameters.
        files = max(0, measurement.mapped_file_bytes - sample.details.get("mapped", 0))
        known = {"files": 0 if measurement.processes else files, **known}
        known["free"] = int(max([sample.details.get("free", 0), *measurement.samples.readings(layers.HEAP_FREE)[1]]))
    fixed = known.get("files", 0) + known["imports"]
    if has_died:
        total = max(total, sum(parts.values()) + fixed)
    for part in ("activations", "arrays", "python", "optimizer", "gradients", "parameters"):
        parts[part] -= min(parts[part], max(0, sum(parts.values()) - total))
    left = parts["other"] = total - sum(parts.values())
    known["operation"] = max(0, polled.in_use - sample.in_use)
    other: dict[str, int] = {}
    for name in ("files", "imports", "operation", "compiling", "libraries", "free"):
        other[name] = min(left, known.get(name, 0))
        left -= other[name]
    return parts, other | {"unknown": left}


def _step_at(measurement: Measurement, sample: PeakSample) -> tuple[int | None, float]:
    """The number of the step that the sample is in, and a time by which that step had not yet begun."""
    seconds, steps = measurement.samples.seconds, measurement.samples.step
    if measurement.step_source == "time":
        return (1 if measurement.first_step and measurement.exhausted else None), 0
    done = bisect.bisect_right(seconds, sample.seconds)
    # A trainer fetches batches ahead. They are the steps only until its optimizer has taken one.
    if done == 0 or (measurement.step_source == "batches" and sample.training.parameter_groups and steps[-1] == 1):
        return 1, 0
    # A loop's steps are read on a timer, so a step began at some time after the last reading of an earlier one.
    earlier = max(0, bisect.bisect_left(steps, steps[done - 1], hi=done) - 1)
    began = seconds[earlier] if measurement.step_source == "loop" else seconds[done - 1]
    if done == len(steps):
        last_begun = measurement.steps + 1 if measurement.exhausted else measurement.steps
        return min(steps[-1] + 1, last_begun), began
    share = (sample.seconds - seconds[done - 1]) / (seconds[done] - seconds[done - 1])
    return steps[done - 1] + int(share * (steps[done] - steps[done - 1])) + 1, began


def _phase(measurement: Measurement, sample: PeakSample) -> StepPart | None:
    """The part of a step that the sample is in. Before the loop has begun, it is "loading" instead."""
    file, _, line = (measurement.step_site or "").rpartition(":")
    is_above_loop = sample.at and line.isdecimal() and sample.at.file.endswith(file) and sample.at.line < int(line)
    is_early = measurement.steps and sample.seconds < next(iter(measurement.samples.seconds), 0)
    has_no_model = measurement.step_source in ("optimizer", "batches") and sample.phase is None
    return sample.phase or ("loading" if is_early and (is_above_loop or has_no_model) else None)


def _temporaries(measurement: Measurement, sample: PeakSample, began: float) -> list[PeakLine]:
    """The temporaries at the peak, by line.

    The recorder measures those on the host. A followed step gives those on the GPU, and the modules and shapes.
    """
    followed = {allocation.at: allocation for allocation in reversed(sample.allocations)}

    def line_at(site: Site, size: int, code: str) -> PeakLine:
        line = PeakLine(file=site.file, line=site.line, bytes=size, code=code, part="activations")
        if site in followed:
            line.shapes, line.module = followed[site].shapes, followed[site].module or None
        return line

    if sample.device == "gpu" or not measurement.stacks_on("cpu"):
        sizes = [(allocation.at, allocation.bytes) for allocation in sample.allocations] or [
            (sample.at, sample.last_rise)
        ]
        return [line_at(at, size, sample.code.get(at.file, {}).get(at.line, "")) for at, size in sizes if at]

    # The arrays that a line made are counted already. What it allocated beyond those is a temporary like any other.
    made: Counter[Site | None] = Counter()
    for group in sample.groups:
        if group.part not in ("activations", "gradients"):
            made[group.made_at] += group.bytes
    stacks = [stack for stack in measurement.stacks_on("cpu") if stack.kind not in ("import", "pool")]
    lasting = {id(stack): lasting_bytes(measurement, stack, began) for stack in stacks}
    temporary: dict[int, int] = {}
    for stack in sorted(stacks, key=lambda stack: -lasting[id(stack)]):
        size = left = at_peak(measurement, stack)
        for frame in stack.frames:
            counted = min(left, made[frame.site])
            made[frame.site] -= counted
            left -= counted
        temporary[id(stack)] = max(0, min(left, size - lasting[id(stack)]))

    lines = by_line(stacks, lambda stack: temporary[id(stack)])
    return [line_at(line.frame.site, line.bytes, line.frame.code) for line in lines if line.frame and line.bytes]


def _lines(sample: PeakSample, temporaries: list[PeakLine], activations: int) -> list[PeakLine]:
    pieces: defaultdict[tuple[str, int], list[PeakLine]] = defaultdict(list)

    def add(site: Site | None, piece: PeakLine) -> None:
        if site and piece.bytes:
            piece.file, piece.line, piece.code = site.file, site.line, sample.code.get(site.file, {}).get(site.line, "")
            pieces[site.file, site.line].append(piece)

    for group in sample.groups:
        # Gradients come and go within a step, so the line that took them is among the allocations.
        if group.part not in ("activations", "gradients"):
            shapes = [*group.shapes]
            piece = PeakLine(file="", line=0, bytes=group.bytes, part=group.part, variable=group.name, shapes=shapes)
            piece.arrays = group.count
            add(group.made_at, piece)
    share = min(1, activations / max(1, sum(piece.bytes for piece in temporaries)))
    for piece in temporaries:
        piece.bytes = round(piece.bytes * share)
        pieces[piece.file, piece.line].append(piece)
    lines = []
    for same_line in pieces.values():
        largest = max(same_line, key=lambda piece: piece.bytes)
        others = sum(piece.bytes for piece in same_line if piece.part != largest.part)
        largest.bytes = sum(piece.bytes for piece in same_line)
        largest.is_mixed = others > th.PEAK_PART * largest.bytes
        lines.append(largest)
    lines.sort(key=lambda line: -line.bytes)
    return [line for line in lines[:MOST_LINES] if line.bytes and line.bytes >= th.PEAK_LINE * lines[0].bytes]


def _add_table(found: PeakBreakdown, sample: PeakSample) -> None:
    """Where one parameter is most of the model, also describe the peak as a number of copies of that parameter."""
    table, parts = int(sample.traits.get("largest_parameter", 0)), found.parts
    if table < th.MOST * parts["parameters"] / _replicas(sample) or table < th.PEAK_PART * found.bytes:
        return
    slots: Counter[str] = sum((Counter(group.slots) for group in sample.groups), Counter())
    named = {f"optimizer:{slot}": size for slot, size in slots.items() if slot}
    state = (
        named if sum(named.values()) >= (1 - th.SAME_PEAK) * parts["optimizer"] else {"optimizer": parts["optimizer"]}
    )
    temporaries = parts["activations"] + found.other.get("operation", 0)
    sizes = {"parameters": parts["parameters"], "gradients": parts["gradients"], **state, "activations": temporaries}
    found.table = str(sample.traits["largest_shape"])
    found.table_copies = {name: copies for name, size in sizes.items() if (copies := round(size / table, 1))}


def _replicas(sample: PeakSample) -> int:
    """Two if a second parameter has the largest one's shape, as under MirroredStrategy, and otherwise one."""
    shape, size = str(sample.traits.get("largest_shape")), int(sample.traits.get("largest_parameter", 0))
    alike = sum(group.shapes.get(shape, 0) for group in sample.groups if group.part == "parameters")
    return 2 if size and round(alike / size) == 2 else 1
