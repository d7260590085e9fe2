"""What each change to the program would save of this peak.

A change that lowers one part of a step only helps until another part is the highest, so each is applied to every
reading of the step.
"""

from collections.abc import Callable, Iterator

from leakrepro.analysis import thresholds as th
from leakrepro.record.peak import Level, PeakBreakdown, PeakSample, Remedy

_PASSES = ("forward", "backward")

Estimate = tuple[str, float]


def find_remedies(found: PeakBreakdown, sample: PeakSample, polled: PeakSample) -> list[Remedy]:
    """The changes that would save a worthwhile share of the peak, the largest saving first."""
    by_step = _for_a_followed_step(found, sample) if sample.levels else _for_one_moment(found, sample)
    estimates = [*by_step, *_for_evaluation(found, sample, polled), *_for_data(sample)]
    worthwhile = [estimate for estimate in estimates if estimate[1] >= max(th.IN_USE.jump, th.PEAK_PART * found.bytes)]
    return [
        Remedy(name=name, bytes=round(size)) for name, size in sorted(worthwhile, key=lambda estimate: -estimate[1])
    ]


def _for_a_followed_step(found: PeakBreakdown, sample: PeakSample) -> Iterator[Estimate]:
    levels, parts = sample.levels, found.parts
    gradients, most = max(level.gradients for level in levels), max(level.activations for level in levels)
    largest, tables = (int(sample.traits.get(name, 0)) for name in ("largest_parameter", "dense_tables"))

    def saving(changed: Callable[[Level], float], phases: tuple[str | None, ...] = (None, *_PASSES)) -> float:
        after = max(
            changed(level) if level.phase in phases else level.activations + level.gradients for level in levels
        )
        return max(level.activations + level.gradients for level in levels) - after

    def by_batch(level: Level) -> float:
        """The activations that depend on the batch, so without a gradient that is computed and not yet stored."""
        unstored_gradient = largest if level.phase == "backward" else 0
        return max(0, level.activations - unstored_gradient)

    if gradients:
        yield "smaller-batch", saving(lambda level: level.activations - by_batch(level) / 2 + gradients)
    if gradients and _is_float32(sample):
        casts = parts["parameters"] / 2
        lower = saving(lambda level: level.activations - by_batch(level) * th.MIXED_PRECISION + casts + level.gradients)
        yield "mixed-precision", lower
    if recomputed := sorted(max(0, block.kept - block.input) for block in sample.blocks):
        share = sum(recomputed[:-1]) / max(1, most)  # one block is computed again at a time
        yield "checkpointing", saving(lambda level: level.activations * (1 - min(1, share)) + level.gradients)
    if parts["optimizer"]:
        yield "smaller-optimizer", parts["optimizer"] + saving(lambda level: level.gradients, ("optimizer",))
    if tables:
        everywhere = (None, "optimizer", *_PASSES)

        def sparse(level: Level) -> float:
            computing = tables if level.phase == "backward" and level.activations >= tables else 0
            return level.activations - computing + max(0, level.gradients - tables)

        yield "sparse-gradients", saving(sparse, everywhere)


def _for_one_moment(found: PeakBreakdown, sample: PeakSample) -> Iterator[Estimate]:
    """Estimate savings without a followed step. In a compiled step, only the sum of the temporaries is known."""
    parts = found.parts
    parameters, state, temporaries = parts["parameters"], parts["optimizer"], parts["activations"]
    if found.phase in ("loading", "compiling"):
        return
    if not parameters or found.phase == "evaluation":
        yield "smaller-pieces", temporaries / 2
        return
    if state:
        yield "smaller-optimizer", state
    is_copied = int(sample.traits.get("undonated", 0)) >= (1 - th.SAME_PEAK) * (parameters + state)
    if is_copied:
        yield "donate-arguments", parameters + state
    # Gradients and the update take a few times the parameters, and no batch changes that.
    copies = 2 if is_copied else 1
    by_batch = temporaries - (parameters + state) * copies
    if by_batch > th.UPDATE_COPIES * parameters and found.phase != "optimizer":
        yield "smaller-batch", by_batch / 2 - parameters


def _for_evaluation(found: PeakBreakdown, sample: PeakSample, polled: PeakSample) -> Iterator[Estimate]:
    if found.phase == "evaluation" and sample.traits.get("builds_graph"):
        working = 2 * int(sample.traits.get("largest_activation", 0))  # an operation's input and its output
        elsewhere = max((size for _, size, phase in polled.earlier if phase != "evaluation"), default=0)
        yield "no-grad", min(found.parts["activations"] - working, sample.in_use - elsewhere)


def _for_data(sample: PeakSample) -> Iterator[Estimate]:
    """Estimate what memory-mapping saves, for large arrays that the source is seen to load from a file."""
    whole = (group for group in sample.groups if group.part == "arrays" and group.is_numpy and group.made_at)
    read = [group for group in whole if group.made_at and "load" in sample.code[group.made_at.file][group.made_at.line]]
    yield "memory-map", sum(group.bytes for group in read)


def _is_float32(sample: PeakSample) -> bool:
    shapes = [shape for allocation in sample.allocations for shape in allocation.shapes]
    return bool(shapes) and not any("float16" in shape for shape in shapes) and "float32" in shapes[0]
