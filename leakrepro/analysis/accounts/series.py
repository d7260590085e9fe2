"""Split a process's memory into curves that add up: one for each of the user's stacks, and one for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.accounts.rises import Array, Rise, rise_of
from leakrepro.record import layers
from leakrepro.record.allocations import AllocationStack, Frame
from leakrepro.record.model import Measurement
from leakrepro.source.program import Call

Origin = Literal["imports", "stack", "pool", "free", "unseen"]
_COMPILERS = ("/jax/_src/compiler", "/jax/_src/interpreters/", "/torch/_dynamo/", "/torch/_inductor/", "/func_graph.py")


@dataclass(eq=False)
class Series:
    origin: Origin  # `free` is free space in malloc's heap, and `unseen` is what the recorder does not see.
    times: Array
    levels: Array
    frames: Sequence[Frame] = ()  # of its largest stack, the innermost first
    dispersion: float = 0
    fills_a_block: bool = False  # The growth is the first writing to a block that was allocated earlier.
    piece: float = 0  # If memory ran out, one piece of work allocated this much of it.

    @cached_property
    def rise(self) -> Rise:
        return rise_of(self.times, self.levels)

    @property
    def final(self) -> float:
        return max(0.0, float(self.levels[-1]))

    @property
    def is_resident(self) -> bool:
        """Whether the series shows what an allocator holds, which may be far more than is in use."""
        return self.origin not in ("imports", "stack")

    def error(self, size: float) -> float:
        return th.SAMPLING_ERRORS * float(np.sqrt(max(0.0, size) * self.dispersion))

    @cached_property
    def calls(self) -> list[Call]:
        """The user's frames. A comprehension's own frame is left out, since it has the same line as the next."""
        calls = []
        for frame, outer in zip(self.frames, [*self.frames[1:], None], strict=False):
            if frame.owner == "user" and not frame.function.endswith(("comp>", "<genexpr>", "<lambda>")):
                calls.append(Call((frame.file, frame.line), outer is not None and outer.owner != "user"))
        return calls

    @property
    def user_frame(self) -> Frame | None:
        return next((frame for frame in self.frames if frame.owner == "user"), None)

    @property
    def is_in_a_thread(self) -> bool:
        return any(frame.file.endswith("/threading.py") for frame in self.frames[-1:])

    @property
    def is_in_a_task(self) -> bool:
        return any(frame.file.endswith("/asyncio/events.py") for frame in self.frames)

    @property
    def is_in_a_test(self) -> bool:
        return any(frame.function == "pytest_runtest_call" for frame in self.frames)

    @property
    def is_in_a_library(self) -> bool:
        """Whether a library allocated the memory. NumPy does not count, since it keeps nothing that it allocates."""
        return any(frame.owner in ("library", "framework") and "/numpy/" not in frame.file for frame in self.frames)

    @property
    def is_from_a_model(self) -> bool:
        """Whether running a PyTorch model allocated the memory. Building one makes no graph that could keep more."""
        in_torch = [frame.function for frame in self.frames if "/torch/nn/" in frame.file]
        return bool(in_torch) and in_torch[-1] != "__init__"

    @property
    def is_from_a_backward_pass(self) -> bool:
        return any("/torch/autograd/" in frame.file for frame in self.frames)

    @property
    def is_compiling(self) -> bool:
        return any(part in frame.file for frame in self.frames for part in _COMPILERS)


def series_of(measurement: Measurement, with_workers: bool = False) -> list[Series]:
    stacks = [stack for stack in measurement.stacks_on("cpu") if with_workers or not stack.in_workers]
    times = np.asarray(measurement.recording.seconds if measurement.recording else [], float)
    found = [_sum_of(group, times) for group in _groups(stacks)]
    recorded = [series for series in found if series.origin != "unseen"]
    return [*recorded, *_unrecorded_series(measurement, recorded)]


def _groups(stacks: list[AllocationStack]) -> list[list[AllocationStack]]:
    """Group the stacks by the user's frames. A small stack joins the largest one with the same innermost line."""
    groups: dict[object, list[AllocationStack]] = {}
    largest_at: dict[object, object] = {}
    for stack in sorted(stacks, key=lambda stack: (stack.kind == "other", -_highest(stack))):
        lines = tuple(frame.site for frame in stack.frames if frame.owner == "user")
        thread = next((frame.file for frame in stack.frames[-1:] if frame.owner == "python"), None)
        key: object = (lines, stack.kind == "pool", thread)
        if stack.kind == "import":
            key = "import"
        elif _highest(stack) < th.LEAST_KEPT or stack.kind == "other":
            key = largest_at.setdefault(lines[:1], key) if stack.kind != "pool" else key
        elif stack.kind != "pool":
            largest_at.setdefault(lines[:1], key)
        groups.setdefault(key, []).append(stack)
    return list(groups.values())


def _highest(stack: AllocationStack) -> int:
    return max(stack.curve, default=0) + max(stack.untouched, default=0)


def _sum_of(stacks: list[AllocationStack], times: Array) -> Series:
    resident, untouched = np.zeros(len(times)), np.zeros(len(times))
    for stack in stacks:
        resident += stack.curve or 0
        untouched += stack.untouched or 0
    largest, unwritten = stacks[0], rise_of(times, untouched)
    # A block that is never written to takes no memory yet, but leaking such blocks is still a leak.
    if unwritten.is_gradual and not unwritten.fluctuates:
        resident = resident + untouched
    elif largest.final_bytes is not None:
        times = np.append(times, times[-1] + np.diff(times[-2:]).sum() + 1e-3)
        resident = np.append(resident, sum(stack.final_bytes or 0 for stack in stacks))
    written = float(untouched.max() - untouched[untouched.argmax() : len(untouched) - 1].min(initial=untouched.max()))
    fills = not unwritten.is_gradual and written >= th.MOST * resident.max() > 0
    if written and (jumps := _as_jumps(times, resident, untouched)) is not None:
        resident, fills = jumps, False
    origin: Origin = "stack"
    if largest.kind == "import":
        origin = "imports"
    elif largest.kind == "pool":
        origin = "pool"
    series = Series(origin, times, resident, largest.frames, max(stack.dispersion for stack in stacks), fills)
    series.piece = sum(stack.piece_bytes or 0 for stack in stacks)
    # The line that reserved a pool says nothing of what fills it later.
    if origin == "pool" and max(stack.extended_seconds or 0 for stack in stacks) < series.rise.start:
        series.origin = "unseen"
    return series


def _as_jumps(times: Array, resident: Array, untouched: Array) -> Array | None:
    """Count each block whole from when it is allocated, if a few came in turn and each was written before the next.

    Writing to one large block can take several readings, which would look like growth bit by bit.
    """
    # A cell has the least of each curve: what was resident at its start, and what was still untouched at its end.
    to_write = np.append(0, untouched - np.minimum.accumulate(untouched[::-1])[::-1])[: len(resident)]
    allocated: Array = np.minimum(resident + to_write, np.maximum.accumulate(resident[::-1])[::-1])
    rise = rise_of(times, allocated)
    is_in_turn = rise_of(times, resident).between(rise.start, rise.end) >= th.SOME * rise.bytes
    return allocated if rise.is_repeated and not rise.is_gradual and is_in_turn else None


def _unrecorded_series(measurement: Measurement, recorded: list[Series]) -> list[Series]:
    times, resident = (np.asarray(column, float) for column in measurement.samples.readings(layers.ANON, by_time=True))
    if not len(times):
        return []
    free_at, free_sizes = measurement.samples.readings(layers.HEAP_FREE, by_time=True)
    unrecorded = resident - sum(_most_around(series, times) for series in recorded)
    # Free space that malloc has given back to the system is not resident.
    free = np.minimum(np.interp(times, free_at, free_sizes), unrecorded.clip(0)) if free_at else 0 * times
    return [Series("free", times, lasting(free)), Series("unseen", times, lasting((unrecorded - free).clip(0)))]


def in_use_at(measurement: Measurement, times: Array) -> Array:
    """The bytes in use at these times, by the allocators' own counts."""
    total = np.zeros(len(times))
    for layer in layers.HOST_IN_USE:
        seconds, sizes = measurement.samples.sizes(layer, by_time=True)
        if seconds:
            total += np.interp(times, seconds, lasting(np.asarray(sizes, float)))
    return total


def _most_around(series: Series, times: Array) -> Array:
    """The series' highest level around each of these times.

    The recorder keeps the fewest bytes of each cell (interval of time). So the cell in which a function returns shows
    nothing of what was there until then.
    """
    before = np.concatenate([series.levels[:1], series.levels[:-1]])
    cells = (np.searchsorted(series.times, times, side="right") - 1).clip(0)
    most: Array = np.maximum(np.interp(times, series.times, series.levels), np.maximum(before, series.levels)[cells])
    return most


def lasting(levels: Array) -> Array:
    """Lower each reading to the least of itself and the next two, since a reading can catch a step's temporaries."""
    padded = np.concatenate([levels, levels[-3:-1][::-1], levels[-1:], levels[-1:]])
    return np.min([padded[ahead : ahead + len(levels)] for ahead in range(3)], axis=0)  # type: ignore[no-any-return]
