"""Reduce one run of a sweep to the figures that a prediction and a search need."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from leakrepro.analysis import allocator
from leakrepro.record import layers
from leakrepro.record.allocations import Moment
from leakrepro.record.model import Record
from leakrepro.record.sweep import Knobs, Memory, Point
from leakrepro.units import MIB

# A run has reached its peak if its second half adds less than both. Less would not move a prediction by 5%.
SETTLED_SHARE = 0.005
SETTLED_BYTES = MIB
LARGEST_HEAP_BLOCK = 32 * MIB  # glibc maps a larger block by itself, and gives it back as soon as it is freed.
LEAST_POOL = 4 * MIB  # The recorder knows how much of a block was written to from this size up.


class Sample(NamedTuple):
    """A point, with what else its run says of the inside of a step."""

    point: Point
    moments: Sequence[Moment] = ()
    resting_bytes: float | None = None  # how much of the peak is there between steps too
    pooled_bytes: float = 0  # in the pools of allocators beside malloc, where no part of a step can be seen
    heap_limit: float = 0  # Blocks under this size are in malloc's heap.


def point_of(knobs: Knobs, record: Record, memory: Memory) -> Point:
    peak, rest = record.gpu_peak_bytes if memory == "gpu" else record.peak_bytes, None
    if record.settings.explain:
        found = record.peak_breakdown
        is_known = found is not None and (found.device == "gpu") == (memory == "gpu")
        peak, rest = (found.tensor_bytes, found.bytes - found.tensor_bytes) if found and is_known else (None, None)
    rise = _late_rise(record)
    return Point(
        knobs=knobs,
        outcome=record.outcome,
        label=record.verdict.label,
        only_descriptors=bool(record.verdict.only_other_leak and record.verdict.descriptors),
        only_threads=bool(record.verdict.only_other_leak and record.verdict.threads),
        peak_bytes=peak,
        held_bytes=_held_peak(record) if memory == "host" and not record.settings.explain else None,
        rest_bytes=rest,
        reference_bytes=record.reference.bytes if record.reference and record.reference.bytes >= 0 else None,
        heap_free_bytes=round(max(free)) if (free := record.samples.readings(layers.HEAP_FREE)[1]) else None,
        steps=record.steps,
        rising_bytes=round(rise) if still_rising(record) and rise < math.inf else 0,
        ending=record.ending,
    )


def sample_of(knobs: Knobs, record: Record, memory: Memory) -> Sample:
    point = point_of(knobs, record, memory)
    if record.settings.explain:
        parts = record.peak_breakdown.parts if record.peak_breakdown else {}
        return Sample(point, resting_bytes=parts.get("parameters", 0) + parts.get("optimizer", 0) or None)
    readings = record.samples.readings(layers.GPU_ALLOCATED if memory == "gpu" else layers.ANON)[1]
    resting = statistics.median(readings) + point.file_bytes if readings else None
    moments = record.recording.moments if record.recording and memory == "host" else []
    return Sample(point, moments, resting, _pooled_bytes(record), _heap_limit(record))


def _held_peak(record: Record) -> int | None:
    """The peak as a memory limit counts it, which is without the pages of mapped files.

    It starts from the kernel's own peak, since a limit that missed a brief spike in this run may meet it in the next.
    """
    held, resident = (record.timeline.readings(layer, highs=True)[1] for layer in (layers.TREE, layers.TREE_RESIDENT))
    if record.peak_bytes is None or not held:
        return record.peak_bytes
    most_resident, held_then = max(zip(resident, held, strict=False), default=(0, 0))
    return round(max(*held, record.peak_bytes - max(0, most_resident - held_then)))


def _pooled_bytes(record: Record) -> float:
    """A pool is a mapping, or a large block that stays partly unwritten, as TensorFlow's are."""
    unwritten = sum(statistics.median(stack.untouched) for stack in record.stacks_on("cpu") if stack.untouched)
    if unwritten >= LEAST_POOL:
        return math.inf  # The blocks that it has filled look like any others.
    return sum(stack.peak_bytes for stack in record.stacks_on("cpu") if stack.kind in ("pool", "mapping"))


def _heap_limit(record: Record) -> float:
    if layers.HEAP_FREE not in record.samples.layers:
        return 0
    setting = record.environment.get(allocator.VARIABLE, "")
    return int(setting) if setting.isdecimal() else LARGEST_HEAP_BLOCK


def was_cut_short(record: Record) -> bool:
    return record.outcome == "completed" and record.steps >= (record.settings.steps or math.inf)


def still_rising(record: Record) -> bool:
    """Whether more steps could raise the peak: its end is above all of its first half, or too brief to tell."""
    return was_cut_short(record) and _late_rise(record) > max(SETTLED_BYTES, SETTLED_SHARE * (record.peak_bytes or 0))


def _late_rise(record: Record) -> float:
    curves = [record.samples.readings(layer) for layer in (layers.ANON, layers.GPU_ALLOCATED)]
    curves += [record.timeline.readings(layers.TREE)] if record.processes else []
    rises = []
    for steps, sizes in curves:
        first = [size for step, size in zip(steps, sizes, strict=True) if step <= record.steps / 2]
        second = sizes[len(first) :]
        if first and second:  # the median, because a reading on a timer can fall on a step's temporaries
            rises.append(statistics.median(second[len(second) // 2 :]) - max(first))
    return max(rises, default=math.inf)
