"""When to take a snapshot. The program's length is unknown, so snapshots start close together and spread out."""

from __future__ import annotations

import math
import sys
from types import CodeType, FrameType
from typing import Any

from ..allocators.pymalloc import BYTES_PER_OBJECT, count_objects, object_bytes
from ..interpreter.unpatched import time
from ..program.files import is_user_file
from ..readings.sampler import Sampler
from ..recorder import Levels

FIRST_GAP_SECONDS = 0.05
SPREAD = 1.5
LONGEST_GAP_SECONDS = 600
LASTING_SHARE = 0.7  # A function has to be running for this share of the time for its variables to be walked.
# A snapshot is taken, whatever it costs, each time this share of the room under the limit has gone.
URGENT_SHARE = 0.2
URGENT_BYTES = 8 << 20
NOTICEABLE = 16 << 10  # Less growth between two snapshots is ignored.
WORTH_SEARCHING = 256 << 10  # The libraries are searched for this much growth that the user's variables do not explain.
WORTH_WALKING = 64 << 10  # This is a few of the recorder's samples.
LOADING_SECONDS = 2
SHORTEST_TRACE_SECONDS = 1.0
MANY_STEPS = 50
MAX_FRAMES = 40
_NEW_MODULES = 20
_NO_FLOOR = Levels(sys.maxsize, sys.maxsize)


class Gauge:
    """How much the memory has grown since the last snapshot, without a step's temporaries."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._trough = sampler, sampler.recorder.new_trough()
        self._lowest = self._lowest_at_snapshot = Levels(0, 0)  # between the last two readings
        self._floor = self._last_floor = _NO_FLOOR  # the lowest levels since the last snapshot, and before it
        # These are the bytes in small blocks after the last snapshot. The recorder only samples those.
        self._small: int | None = None
        self._whole = self._whole_at_snapshot = 0
        self.resident = self.on_gpu = 0

    def read(self) -> None:
        sampler = self._sampler
        self.resident, self._whole, self.on_gpu = sampler.kernel.read().anon, sampler.kernel.resident(), sampler.on_gpu
        sampler.recorder.update_troughs()
        lowest = self._trough.lowest if sampler.recorder.is_on else Levels(self.resident, 0)
        self._trough.restart()
        self._lowest = Levels(lowest.resident + self.on_gpu, lowest.exact + self.on_gpu)
        self._floor = Levels(*[min(pair) for pair in zip(self._floor, self._lowest)])

    @property
    def has_risen(self) -> bool:
        """A heap that fragments, and shared memory, grow only in the process's whole size."""
        # Not `any`: a signal's exception would be lost if it came while the unfinished generator was closed.
        in_use = max(now - before for now, before in zip(self._lowest, self._lowest_at_snapshot))
        return in_use >= WORTH_WALKING or self._whole > self._whole_at_snapshot + URGENT_BYTES

    def _read_small(self) -> int:
        malloc = self._sampler.malloc
        _, heap, large = (0, {}, 0) if malloc.problem else malloc.read_between(self._sampler.recorder.count_large)
        return heap.get("live", 0) - large + (object_bytes() or BYTES_PER_OBJECT * count_objects())

    def begin_snapshot(self) -> float:
        """Return the growth. It is exact, unless it is in an allocator's own pool, where the recorder estimates it."""
        self.read()
        sampled, exact = (now - before for now, before in zip(self._floor, self._last_floor))
        exact += 0 if self._small is None else self._read_small() - self._small
        self._floor, self._last_floor = _NO_FLOOR, self._floor
        is_in_a_pool = sampled > exact + URGENT_BYTES or self._sampler.malloc.problem
        return max(0, sampled if is_in_a_pool else exact)

    def end_snapshot(self) -> None:
        """Take new baselines, since what the walk itself has left behind is not the program's growth."""
        self._small, self._lowest_at_snapshot = self._read_small(), self._lowest
        self.resident, self._whole_at_snapshot = self._sampler.kernel.read().anon, self._sampler.kernel.resident()


class Unexplained:
    """The growth in each interval since the user's own variables last explained one."""

    def __init__(self) -> None:
        self._gains: list[float] = []
        self._in_start_up = 0  # This many of them came too soon after the program began this work.
        self._searched = 0  # This many of them came before the last search of the libraries.
        self._searches = 0  # since start-up

    @property
    def total(self) -> float:
        return sum(self._gains)

    @property
    def was_searched(self) -> bool:
        return self._searched > 0

    def has_gained(self, times: float, least: float = 0) -> bool:
        """Whether the growth since the last search is `times` that between start-up and the search, and `least`."""
        before, since = sum(self._gains[self._in_start_up : self._searched]), sum(self._gains[self._searched :])
        return since >= max(least, times * before)

    def add(self, gain: float, is_starting: bool) -> None:
        self._gains.append(gain)
        if is_starting:
            self._in_start_up, self._searches = len(self._gains), 0

    def note_search(self) -> None:
        self._searched, self._searches = len(self._gains), self._searches + 1

    @property
    def is_worth_an_urgent_search(self) -> bool:
        """Two searches can see a holder grow. Later ones wait for the growth to double, as each takes seconds."""
        return self._searches < 2 or self.has_gained(1)

    @property
    def lasting(self) -> float:
        """Return the growth without its largest rises: building a model, its first step, or one later jump."""
        return max(sum(sorted(self._gains)[:-2]), sum(sorted(self._gains[self._in_start_up :])[:-1]))

    def is_worth_searching(self, urgent: bool) -> bool:
        return (self.total if urgent or self.was_searched else self.lasting) >= WORTH_SEARCHING


class Schedule:
    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self._gap = FIRST_GAP_SECONDS
        self._taken = self._began = time.monotonic()
        self.has_gone_further = False  # The script has reached a new line since the last snapshot.
        self._resident: int | None = None
        self._on_gpu = 0
        self._steps = self._steps_at_last = 0
        self._stepped = 0.0
        self._modules = len(sys.modules)
        self._furthest: dict[Any, int] = {}
        self._pace = 0.0  # seconds a step
        # This is how often each function was on the stack since the last snapshot.
        self._sightings: dict[int, int] = {}
        self._stacks = 0

    def note_stack(self, frames: list[FrameType]) -> None:
        self._stacks += 1
        for function in {id(frame.f_code) for frame in frames[:MAX_FRAMES]}:
            if function in self._sightings or len(self._sightings) < 4 * MAX_FRAMES:
                self._sightings[function] = self._sightings.get(function, 0) + 1
        # A line further down than any before means that the script has gone on to other work.
        for frame in [frame for frame in frames if is_user_file(frame.f_code.co_filename)][:2]:
            code, line = frame.f_code, frame.f_lineno or 0
            key = code.co_filename, code.co_firstlineno, code.co_name
            if line > self._furthest.get(key, 0):
                self._furthest[key] = line
                self.has_gone_further, self._began = True, time.monotonic()
                self._gap = FIRST_GAP_SECONDS

    def lasts(self, code: CodeType) -> bool:
        """Whether to walk that function's variables. A brief call would give objects a new path at each snapshot."""
        return self.steps_are_coming() or self._sightings.get(id(code), 0) >= LASTING_SHARE * self._stacks

    @property
    def age(self) -> float:
        """Return the seconds since the script began the work that it is doing now."""
        return time.monotonic() - self._began

    @property
    def trace_seconds(self) -> float:
        return max(SHORTEST_TRACE_SECONDS, 4 * self._pace, self._gap / 4)

    def note_step(self) -> None:
        now = time.monotonic()
        if self._steps:
            self._pace = now - self._stepped
        else:
            self._gap, self._began = FIRST_GAP_SECONDS, now
        self._steps, self._stepped = self._steps + 1, now

    def is_short_on_readings(self) -> bool:
        """Early steps can pass faster than the timer wakes."""
        return self._steps < 1000

    def steps_are_coming(self) -> bool:
        return time.monotonic() - self._stepped < 0.25 + 2 * self._pace

    @property
    def has_moved_on(self) -> bool:
        """Whether it has been importing since the last snapshot."""
        return len(sys.modules) > self._modules + _NEW_MODULES

    def is_due(self) -> bool:
        by_steps = self._steps >= 2 * self._steps_at_last + 2
        return by_steps or time.monotonic() - self._taken >= self._gap

    def has_taken_many_steps(self) -> bool:
        """Whether far more steps have passed since the last snapshot than would make the next one due."""
        return self._steps >= 2 * self._steps_at_last + MANY_STEPS

    def is_urgent(self, gauge: Gauge) -> bool:
        if self._resident is None:
            return False
        # How much of a GPU is free is not known here, so its growth is taken against what is in use.
        if gauge.on_gpu - self._on_gpu > max(URGENT_BYTES, URGENT_SHARE * self._on_gpu):
            return True
        room = math.inf if self.limit is None else self.limit - self._resident
        return gauge.resident - self._resident > max(URGENT_BYTES, URGENT_SHARE * room)

    def has_climbed(self, resident: int) -> bool:
        """Whether the memory has risen much since the last snapshot.

        That stands in for a trend if no steps are known.
        """
        return self.age >= LOADING_SECONDS and self._resident is not None and resident - self._resident > URGENT_BYTES

    def note_snapshot(self, gauge: Gauge) -> None:
        now = time.monotonic()
        if self.has_moved_on:
            self._gap = FIRST_GAP_SECONDS
        elif now - self._taken >= self._gap:
            self._gap = min(LONGEST_GAP_SECONDS, self._gap * SPREAD)
        self._sightings, self._stacks, self.has_gone_further = {}, 0, False
        self._taken, self._steps_at_last, self._modules = now, self._steps, len(sys.modules)
        self._resident, self._on_gpu = gauge.resident, gauge.on_gpu
