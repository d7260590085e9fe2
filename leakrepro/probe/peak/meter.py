"""Read the level of each memory."""

from __future__ import annotations

from ..allocators.pymalloc import BYTES_PER_OBJECT, count_objects, object_bytes
from ..budget import Pacer
from ..interpreter.unpatched import time
from ..readings.sampler import Sampler
from .account import Reading

# Python's objects are counted again once the resident memory that malloc does not explain has moved this much.
OBJECTS_STEP = 4 << 20


class Meter:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._objects, self._counted_at = 0, -OBJECTS_STEP
        self.pacer = Pacer(0.003, 0.1)

    def resident(self) -> int:
        return self._sampler.kernel.read().anon

    def take_excess(self) -> int:
        """Return how far above its level the host's memory has been since the last call, as inside an operation."""
        return self._sampler.recorder.take_excess()

    def read(self, exactly: bool = False) -> dict[str, Reading]:
        """Return a reading for each device."""
        began, resident = time.thread_time(), self.resident()
        heap = {} if self._sampler.malloc.problem else self._sampler.malloc.read()
        free = heap.get("heap_free", 0)
        outside = resident - heap.get("live", 0) - free
        if exactly or abs(outside - self._counted_at) >= OBJECTS_STEP:
            self._objects = object_bytes() or BYTES_PER_OBJECT * count_objects()
            self._counted_at = outside
        readings = {"cpu": Reading(heap.get("live", resident - self._objects), self._objects, resident, free)}
        if self._sampler.reads_gpu:
            on_gpu = self._sampler.gpu.in_use()
            if on_gpu:
                readings["gpu"], self._sampler.on_gpu = Reading(on_gpu), on_gpu
        self.pacer.charge(time.perf_counter(), 0, time.thread_time() - began)
        return readings
