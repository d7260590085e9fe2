"""When to take a snapshot. The program's length is unknown, so snapshots start close together and spread out."""

from __future__ import annotations

import math
import sys
from types import CodeType, FrameType
from typing import Any

from .. import cpython
from ..files import is_user_file
from ..sampler import BYTES_PER_OBJECT, Pacer, Sampler
from ..unpatched import time

FIRST_GAP_SECONDS = 0.05
SPREAD = 1.5
LONGEST_GAP_SECONDS = 600
LASTING_SHARE = 0.7  # of the time, for a running function's variables to be worth following
# Take one whatever it costs each time this share of the room under the limit has gone.
URGENT_SHARE = 0.2
URGENT_BYTES = 8 << 20
NOTICEABLE = 16 << 10  # between two snapshots
WORTH_SEARCHING = 256 << 10  # of growth that the user's variables do not explain
WORTH_WALKING = 64 << 10  # This is a few of the recorder's samples.
LOADING_SECONDS = 2
SHORTEST_TRACE_SECONDS = 1.0
MAX_FRAMES = 40
_NEW_MODULES = 20
_NO_FLOORS: tuple[float, ...] = (math.inf,) * 2


class Gauge:
    """The least that was in use between one snapshot and the next, which a step's temporaries do not raise."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._trough = sampler, sampler.recorder.new_trough()
        self._pacer = Pacer(0.005, 0.1)
        self._levels = self._floors = self._last_floors = self._floors_at_snapshot = _NO_FLOORS
        self._whole = self._whole_at_snapshot = 0
        self.resident = 0
        self.on_gpu = 0

    def read(self) -> None:
        self.resident, self.on_gpu = self._sampler.kernel.read().anon, self._sampler.on_gpu
        self._whole = self._sampler.kernel.resident()
        self._levels = tuple(level + self.on_gpu for level in self._lowest_levels())
        self._floors = tuple(map(min, self._floors, self._levels))

    def _lowest_levels(self) -> tuple[float, ...]:
        """Of what is resident, and of what is allocated, since the last reading."""
        malloc, now = self._sampler.malloc, time.perf_counter()
        if self._sampler.recorder.is_on:
            self._sampler.recorder.look()
            lowest = self._trough.lowest
            self._trough.restart()
            return lowest
        if malloc.problem:
            return self.resident, self.resident
        if self._pacer.due(now, 0) or math.inf in self._floors:
            heap = malloc.read()
            self._pacer.charge(now, 0, time.perf_counter() - now)
            return self.resident - heap.get("heap_free", 0), heap["live"] + BYTES_PER_OBJECT * cpython.count_objects()
        return tuple(level - self.on_gpu for level in self._levels)

    @property
    def has_risen(self) -> bool:
        """Since the last snapshot. A heap that fragments, and shared memory, grow only in the process's whole size."""
        in_use = any(now >= before + WORTH_WALKING for now, before in zip(self._levels, self._floors_at_snapshot))
        return in_use or math.inf in self._floors_at_snapshot or self._whole > self._whole_at_snapshot + URGENT_BYTES

    def close_interval(self) -> float:
        """How far the floor has risen since the interval before."""
        self.read()
        rise = max(now - before for now, before in zip(self._floors, self._last_floors))
        self._floors, self._last_floors = _NO_FLOORS, self._floors
        self._floors_at_snapshot, self._whole_at_snapshot = self._levels, self._whole
        return max(0.0, rise)


class Unexplained:
    """The growth in each interval since the user's own variables last explained one."""

    def __init__(self) -> None:
        self._gains: list[float] = []
        self._in_start_up = 0  # how many of them came too soon after the program began this work
        self._searched = 0  # and how many before the last search of the libraries

    @property
    def total(self) -> float:
        return sum(self._gains)

    def has_gained(self, times: float, least: float = 0) -> bool:
        """Since the last search: that many times as much as between start-up and that search."""
        before, since = sum(self._gains[self._in_start_up : self._searched]), sum(self._gains[self._searched :])
        return since >= max(least, times * before)

    def add(self, gain: float, is_starting: bool) -> None:
        self._gains.append(gain)
        self._in_start_up = len(self._gains) if is_starting else self._in_start_up

    def note_search(self) -> None:
        self._searched = len(self._gains)

    @property
    def lasting(self) -> float:
        """Building a model and its first step are each one large rise, which does not go on."""
        later = self._gains[self._in_start_up :]
        return max(sum(sorted(self._gains)[:-2]), sum(later) if len(later) >= 2 else 0)

    def is_worth_searching(self, urgent: bool) -> bool:
        return (self.total if urgent or self._searched else self.lasting) >= WORTH_SEARCHING


class Schedule:
    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self._gap = FIRST_GAP_SECONDS
        self._taken = self._began = time.monotonic()
        self.has_gone_further = False  # down the script, since the last snapshot
        self._resident: int | None = None
        self._on_gpu = 0
        self._steps = self._steps_at_last = 0
        self._stepped = 0.0
        self._modules = len(sys.modules)
        self._furthest: dict[Any, int] = {}
        self._pace = 0.0  # seconds a step
        self._sightings: dict[int, int] = {}  # of each function on the stack, since the last snapshot
        self._stacks = 0

    def note_stack(self, frames: list[FrameType]) -> None:
        self._stacks += 1
        for function in {id(frame.f_code) for frame in frames[:MAX_FRAMES]}:
            if function in self._sightings or len(self._sightings) < 4 * MAX_FRAMES:
                self._sightings[function] = self._sightings.get(function, 0) + 1
        # A line further down than any before means that the script has gone on to other work.
        for frame in [frame for frame in frames if is_user_file(frame.f_code.co_filename)][:2]:
            key, line = (
                (frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_code.co_name),
                frame.f_lineno or 0,
            )
            if line > self._furthest.get(key, 0):
                self._furthest[key] = line
                self.has_gone_further, self._began = True, time.monotonic()
                self._gap = FIRST_GAP_SECONDS

    def lasts(self, code: CodeType) -> bool:
        """A function that is only passing through would give what it touches a different path at each snapshot."""
        return self.steps_are_coming() or self._sightings.get(id(code), 0) >= LASTING_SHARE * self._stacks

    @property
    def age(self) -> float:
        """Of the work that the script is doing now, in seconds."""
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

    def is_urgent(self, gauge: Gauge) -> bool:
        if self._resident is None:
            return False
        # How much of a GPU is free is not known here, so its growth is taken against what is in use.
        if gauge.on_gpu - self._on_gpu > max(URGENT_BYTES, URGENT_SHARE * self._on_gpu):
            return True
        room = math.inf if self.limit is None else self.limit - self._resident
        return gauge.resident - self._resident > max(URGENT_BYTES, URGENT_SHARE * room)

    def has_climbed(self, resident: int) -> bool:
        """Since the last snapshot. It stands in for a trend where no steps are known."""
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
