"""A peak's breakdown in sentences, and the diagnosis of a run that was too large."""

from msgspec.structs import replace

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.allocations import peak_lines
from leakrepro.analysis.diagnosis.causes import TOO_LARGE
from leakrepro.analysis.peak.breakdown import break_down
from leakrepro.analysis.peak.failure import FailedAllocation, read_failure
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.model import Measurement, Verdict
from leakrepro.record.peak import PeakBreakdown, PeakLine
from leakrepro.units import format_number, format_size

PART_NAMES = {
    "parameters": "parameters",
    "gradients": "gradients",
    "optimizer": "optimizer state",
    "activations": "activations and temporaries",
    "arrays": "other arrays",
    "python": "Python objects",
    "other": "everything else",
}
OTHER_NAMES = {
    "files": "libraries' code and other mapped files",
    "imports": "Python and its imports",
    "operation": "scratch space inside one operation",
    "compiling": "compiling",
    "libraries": "native memory that no array explains",
    "free": "free space in malloc's heap",
    "unknown": "not known",
}
ADVICE = {
    "smaller-batch": "Halve the batch, and accumulate gradients over two batches.",
    "smaller-pieces": "Work on half as much at a time.",
    "mixed-precision": "Run the forward pass under torch.autocast, in bfloat16.",
    "checkpointing": "Checkpoint the repeated layers, with torch.utils.checkpoint. Each is then computed twice.",
    "smaller-optimizer": "Use an optimizer with little or no state, such as Adafactor or plain SGD.",
    "sparse-gradients": "Give the embedding sparse=True, with an optimizer that accepts that, such as SparseAdam.",
    "no-grad": "Evaluate under torch.no_grad(): the graph is being kept, and no backward pass uses it.",
    "donate-arguments": "Give jax.jit donate_argnums for the parameters and the optimizer's state.",
    "memory-map": "Map the data file instead of reading it all, as with numpy.load(path, mmap_mode='r').",
}
_WHEN = {
    "loading": "while loading",
    "compiling": "while compiling",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer's update",
    "evaluation": "during evaluation",
}
_COPIES = {"parameters": "the parameters", "gradients": "the gradients", "activations": "temporaries"}
_DEFRAGMENT = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, and keep the shapes of batches the same."


def explain_peak(run: Measurement, verdict: Verdict, diagnosis: Diagnosis) -> tuple[Diagnosis, PeakBreakdown | None]:
    found = break_down(run, verdict)
    for remedy in found.remedies if found else []:
        remedy.advice = ADVICE[remedy.name]
    if diagnosis.cause != TOO_LARGE.name:
        return diagnosis, found
    diagnosis, failure = replace(diagnosis, evidence=[]), read_failure(run.traceback)
    _name_line(diagnosis, failure, found)
    _name_allocating_line(diagnosis, run)
    if found and found.usual_bytes:
        diagnosis.evidence.append(unlike_the_others(found))
    if _is_fragmented(failure):
        unused, allocated = format_size(failure.unused or 0), format_size(failure.allocated or 0)
        diagnosis.evidence.append(
            f"That is fragmentation: beside {allocated} of tensors, PyTorch had {unused} reserved in smaller pieces."
        )
        diagnosis.fix = _DEFRAGMENT
    elif found and found.usual_bytes:
        diagnosis.fix = "Find the input that made this step so large, and cap, split or skip such inputs."
    elif found and found.remedies:
        diagnosis.fix = found.remedies[0].advice
    elif not run.settings.explain:
        diagnosis.fix = f"{diagnosis.fix} --explain shows what the peak is made of."
    return diagnosis, found


def _name_line(diagnosis: Diagnosis, failure: FailedAllocation, found: PeakBreakdown | None) -> None:
    """The one that holds most, or the one that asked for more than that."""
    at, asked = failure.at or (found and found.at), failure.asked or (found and found.asked_bytes)
    largest = found.lines[0] if found and found.lines else None
    if at:
        size = f"asked for {format_size(asked)} more" if asked else "ran out"
        diagnosis.evidence.append(f"It {size} at {at.label}.")
    if largest and not (failure.at and (asked or 0) > largest.bytes):
        diagnosis.file, diagnosis.line, diagnosis.code = largest.file, largest.line, largest.code or None
        diagnosis.bytes, diagnosis.confirmed = largest.bytes, True
        if not (
            at and asked and (at.file, at.line) == (largest.file, largest.line) and asked >= th.MOST * largest.bytes
        ):
            diagnosis.evidence.append(f"The line that holds most has {format_size(largest.bytes)} of {held(largest)}.")
    elif failure.at:
        diagnosis.file, diagnosis.line, diagnosis.code = failure.at.file, failure.at.line, failure.code or None
        diagnosis.confirmed = bool(found)


def _name_allocating_line(diagnosis: Diagnosis, run: Measurement) -> None:
    """It is the line to change too, if nothing better is known and it took most of the peak."""
    lines = peak_lines(run) if run.exhausted == "cpu" else []
    if not lines or lines[0].frame is None or lines[0].largest.is_reserved_earlier:
        return
    frame, size = lines[0].frame, lines[0].bytes
    diagnosis.allocated_file, diagnosis.allocated_line = frame.file, frame.line
    if (
        diagnosis.line is None
        and lines[0].largest.kind != "pool"
        and size >= th.MOST * sum(line.bytes for line in lines)
    ):
        diagnosis.file, diagnosis.line, diagnosis.code, diagnosis.bytes = frame.file, frame.line, frame.code, size
        diagnosis.evidence.append(f"At the peak, {format_size(size)} had been allocated at {frame.site.label}.")


def _is_fragmented(failure: FailedAllocation) -> bool:
    """The request would have fitted, if the unused memory were in one piece."""
    if failure.unused is None or failure.allocated is None or failure.asked is None:
        return False
    return failure.unused >= max(failure.asked, th.GPU_FRAGMENTED * failure.allocated)


def when(found: PeakBreakdown) -> str:
    """Such as "in the backward pass of step 2". Empty if that is not known."""
    part = _WHEN.get(found.phase or "", "")
    if found.step is None or (found.phase == "loading" and found.step == 1):
        return part
    joint = " of" if found.phase in ("forward", "backward", "optimizer") else ", near" if part else "in"
    return f"{part}{joint} step {found.step:,}"


def unlike_the_others(found: PeakBreakdown) -> str:
    return (
        f"Step {found.step:,} was unlike the others, in which at most {format_size(found.usual_bytes or 0)} was in use."
    )


def held(line: PeakLine) -> str:
    """Such as "parameters in `model`: float32[4096, 4096]"."""
    count = f"{line.arrays:,} arrays" if line.part == "arrays" and (line.arrays or 0) > 1 else ""
    what = count or ("array data" if line.part == "arrays" else PART_NAMES[line.part])
    where = f" in `{line.variable}`" if line.variable else f", most in `{line.module}`" if line.module else ""
    return f"{'mostly ' * line.is_mixed}{what}{where}" + (f": {', '.join(line.shapes[:2])}" if line.shapes else "")


def table_copies(found: PeakBreakdown) -> str:
    def name(key: str) -> str:
        slot = key.partition(":")[2]
        return _COPIES.get(key) or (f"the optimizer's `{slot}`" if slot else "the optimizer's state")

    copies = found.table_copies
    each = ", ".join(f"{format_number(count)} for {name(key)}" for key, count in copies.items())
    return f"The peak holds {format_number(round(sum(copies.values()), 1))} times the {found.table} table: {each}."
