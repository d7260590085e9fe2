"""Which changes apply to a job, and what each would save of its peak."""

import itertools
from collections.abc import Iterator

from msgspec.structs import replace

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.peak.step import Choice, Step
from leakrepro.record.peak import PeakBreakdown, PeakSample, Remedy

_TRAINING = ("forward", "backward", "optimizer")
_MOST_PIECES = 64  # for a batch whose size is not known
# These take a sparse gradient as they are, or have a twin that does.
_SPARSE_OPTIMIZERS = ("SGD", "Adagrad", "Adam", "AdamW")


def choices_for(step: Step) -> dict[str, list[Choice]]:
    """The remedies that apply to the step, each with its choices. The mildest choice comes first."""
    training, levels = step.training, step.levels
    is_recomputable = any(level.recomputable for level in levels)
    found: dict[str, list[Choice]] = {}
    if step.kind == "evaluation":
        found["smaller-pieces"] = _pieces(training.evaluation_batch, 0)
        if is_recomputable:
            found["no-grad"] = [None]
        return found
    found["smaller-batch"] = _pieces(training.batch, training.rows)
    is_own_loop = not training.trainer
    if is_recomputable and training.trainer != "keras":
        found["checkpointing"] = [None]
    if any(level.halvable for level in levels) and training.trainer != "keras":
        found["mixed-precision"] = [None]
    if step.state:
        found["smaller-optimizer"] = _optimizers(step)
    # Trainers clip the gradients, which cannot be done to a sparse one.
    takes_sparse = is_own_loop and not training.clips_gradients and training.optimizer in _SPARSE_OPTIMIZERS
    if takes_sparse and any(level.tables for level in levels):
        found["sparse-gradients"] = [None]
    if step.undonated and is_own_loop:
        found["donate-arguments"] = [None]
    return {name: choices for name, choices in found.items() if choices}


def _pieces(batch: int, rows: int) -> list[Choice]:
    """The numbers that the batch can be divided by. Its own divisors keep the number of samples in an update."""
    most = batch or rows or _MOST_PIECES
    powers = {1 << power for power in range(1, most.bit_length())}
    divisors = {number for number in range(2, batch + 1) if batch % number == 0}
    inexact = {power for power in powers if not any(power <= number < 2 * power for number in divisors)}
    return [*sorted(divisors | inexact)]


def _optimizers(step: Step) -> list[Choice]:
    """Adafactor trains much as Adam does, so it comes first wherever it saves nearly as much."""
    state = step.training.adafactor_state
    if step.training.optimizer == "Adafactor":
        return []
    return ["adafactor", "sgd"] if state is not None and state < th.ADAFACTOR_STATE * step.state else ["sgd"]


def find_remedies(found: PeakBreakdown, step: Step | None, sample: PeakSample, polled: PeakSample) -> list[Remedy]:
    """The changes that would each save a worthwhile share of the peak, the largest saving first."""
    remedies = [*(_for_step(step, sample, polled) if step else _for_other_work(found)), *for_data(sample)]
    return _ranked(remedies, found)


def with_heap_setting(found: PeakBreakdown, has_died: bool) -> list[Remedy]:
    """Add the setting that keeps freed arrays from staying in malloc's heap. Checkpointing saves little without it."""
    free = 0 if has_died else found.other.get("free", 0)
    remedies = [Remedy(name="return-freed-memory", bytes=free)]
    for remedy in found.remedies:
        is_paired = remedy.name == "checkpointing"
        remedies.append(
            replace(remedy, bytes=remedy.bytes + free, choice="return-freed-memory") if is_paired else remedy
        )
    return _ranked(remedies, found)


def _ranked(remedies: list[Remedy], found: PeakBreakdown) -> list[Remedy]:
    least = max(th.IN_USE.jump, th.PEAK_PART * found.bytes)
    return sorted((remedy for remedy in remedies if remedy.bytes >= least), key=lambda remedy: -remedy.bytes)


def _for_step(step: Step, sample: PeakSample, polled: PeakSample) -> Iterator[Remedy]:
    # Smaller temporaries do not lower the peak below what other work needed.
    before = itertools.takewhile(lambda high: high[2] not in _TRAINING, polled.earlier)
    highs = [size for _, size, phase in before if phase in ("loading", "compiling")]
    others = _TRAINING if step.kind == "evaluation" else ("evaluation",)
    elsewhere = max([0, *highs, *(size for _, size, phase in polled.earlier if phase in others)])
    most = max(sample.in_use, polled.in_use) - elsewhere if elsewhere and step.basis == "measured" else float("inf")
    for name, choices in choices_for(step).items():
        if name != "smaller-batch" or step.is_batch_measured:
            changes = {name: choices[0]}
            saving = step.lasting({}) - step.lasting(changes) + min(most, step.transient({}) - step.transient(changes))
            if name != "mixed-precision" or sample.device == "gpu" or saving >= th.LEAST_AUTOCAST_SAVING:
                yield Remedy(name=name, bytes=round(saving), choice=choices[0])


def _for_other_work(found: PeakBreakdown) -> Iterator[Remedy]:
    if found.phase not in ("loading", "compiling"):
        yield Remedy(name="smaller-pieces", bytes=found.parts["activations"] // 2, choice=2)


def for_data(sample: PeakSample) -> Iterator[Remedy]:
    """Estimate what memory-mapping saves, for large arrays that the source is seen to load from a file."""
    whole = (group for group in sample.groups if group.part == "arrays" and group.is_numpy and group.made_at)
    read = [group for group in whole if group.made_at and "load" in sample.code[group.made_at.file][group.made_at.line]]
    if read:
        yield Remedy(name="memory-map", bytes=sum(group.bytes for group in read))
