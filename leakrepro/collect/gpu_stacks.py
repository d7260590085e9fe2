"""Fold a process's readings of what each stack holds on its GPUs into the stacks of a record."""

from typing import NamedTuple

from msgspec.structs import replace

from leakrepro.collect import events
from leakrepro.record.allocations import AllocationStack, Frame, Recording
from leakrepro.source.files import Sources

MAX_READINGS = 128


class _Reading(NamedTuple):
    seconds: float
    sizes: dict[int, int]  # by the stack's id

    @property
    def total(self) -> int:
        return sum(self.sizes.values())


class GpuStacks:
    def __init__(self) -> None:
        self._frames: dict[int, tuple[Frame, ...]] = {}
        self._readings: list[_Reading] = []
        self._fullest = _Reading(0, {})

    def take(self, event: events.GpuStacksRead, seconds: float) -> None:
        self._frames.update((stack, tuple(frames)) for stack, frames in event.new_stacks)
        reading = _Reading(round(seconds, 4), dict(event.sizes))
        if reading.total >= self._fullest.total:
            self._fullest = reading
        readings = self._readings
        readings.append(reading)
        if len(readings) > MAX_READINGS:  # Drop the one that leaves the smallest gap.
            inner = range(1, len(readings) - 1)
            del readings[min(inner, key=lambda row: readings[row + 1].seconds - readings[row - 1].seconds)]

    def build(self, sources: Sources) -> tuple[Recording | None, list[AllocationStack]]:
        if not self._readings:
            return None, []
        import numpy as np  # These are late, as a watched command must not wait for NumPy.

        from leakrepro.collect.recorder import stacks

        entries = []
        for stack in sorted({stack for reading in (*self._readings, self._fullest) for stack in reading.sizes}):
            curve = np.array([reading.sizes.get(stack, 0) for reading in self._readings], float)
            amount = stacks.Sum(curves=np.stack([curve, np.zeros_like(curve)]), peak=self._fullest.sizes.get(stack, 0))
            entries.append((stacks.Key(self._frames.get(stack, ()), "heap"), amount))
        found = stacks.describe(stacks.condensed(stacks.add_up(entries)), sources, started=0, has_ended=False)
        recording = Recording(seconds=[row.seconds for row in self._readings], peak_seconds=self._fullest.seconds)
        return recording, [replace(stack, device="gpu") for stack in found]
