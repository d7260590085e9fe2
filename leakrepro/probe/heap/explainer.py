"""The search for a holder: take snapshots while memory grows, and watch the program's lines in between."""

from __future__ import annotations

from typing import Callable

from ..budget import Budget, backoff_seconds
from ..interpreter.gil import resume_threads
from ..interpreter.stacks import stack_of, with_awaiting
from ..interpreter.unpatched import time
from ..program import files, roots
from ..readings.growth_check import GrowthCheck
from ..readings.sampler import Sampler
from ..scheduler import Pause, Task
from .census import Abandoned
from .following import Following
from .schedule import LOADING_SECONDS, Gauge, Schedule
from .snapshots import SnapshotContext, Snapshots

POLL_SECONDS, CALM_POLL_SECONDS = 0.02, 0.1
LONGEST_CALM_PAUSE_SECONDS = 0.07  # This is the limit until the memory is known to grow.
CALM_REST = 20  # Until then, the wait after a snapshot is this many times its length.
LONGEST_SNAPSHOT_SECONDS = 30


class Explainer(Task):
    purpose, needs_hold = "taking snapshots", False

    def __init__(
        self, sampler: Sampler, budget: Budget, limit: int | None, growth: Callable[[], GrowthCheck], thread: int
    ) -> None:
        """`thread` is the one that does the program's work."""
        self._sampler, self._budget, self._growth, self._thread = sampler, budget, growth, thread
        self._is_active = True
        self._is_heap_large = False  # A snapshot took too long for a program that may be healthy.
        self._rested = 0.0  # Such a program may have its next snapshot at this time.
        self._gauge = Gauge(sampler)
        self._schedule = Schedule(limit)
        self.snapshots = Snapshots(sampler, budget, self._gauge, self._schedule)
        self._following = Following(sampler, budget, self.snapshots, self._schedule)
        self._in_other_threads: set[roots.Root] = set()  # at the last snapshot
        self._has_grown = self._is_known_to_grow = False  # These are as of the last poll.

    def stop(self) -> None:
        self._is_active = False
        self._following.stop()

    def note_step(self) -> bool:
        self._schedule.note_step()
        if self._schedule.is_short_on_readings():
            self._read()
        return self._is_due()

    def poll(self) -> float:
        self._read()
        stack = stack_of(self._thread)
        self._schedule.note_stack(with_awaiting(stack))
        is_importing = files.is_importing(stack)
        del stack
        self._following.poll()
        is_eventful = self._is_worth_walking() or self._schedule.age < LOADING_SECONDS
        return (
            POLL_SECONDS if is_eventful and not is_importing else backoff_seconds(CALM_POLL_SECONDS, self._schedule.age)
        )

    def _read(self) -> None:
        self._gauge.read()
        growth = self._growth()
        if growth.has_steps:
            self._has_grown = self._gauge.has_risen or growth.has_grown()
            self._is_known_to_grow = self._budget.is_pressing = growth.has_grown(clearly=True)
        else:
            self._has_grown = self._gauge.has_risen
            self._is_known_to_grow = self._has_grown and self._schedule.age >= LOADING_SECONDS
            self._budget.is_pressing = self._schedule.has_climbed(self._gauge.resident)

    def wants_pause(self) -> bool:
        return not self._schedule.steps_are_coming() and self._is_due()

    def _is_worth_walking(self) -> bool:
        return self._is_known_to_grow or (self._has_grown and not self._is_heap_large)

    def _is_due(self) -> bool:
        if self._schedule.is_urgent(self._gauge):
            return True
        is_wanted = self._schedule.is_due() and self._is_worth_walking() and not self._following.needs_longer
        return is_wanted and (self._is_known_to_grow or time.monotonic() >= self._rested) and self._budget.has_room()

    def work(self, pause: Pause) -> bool:
        self._following.end(pause)
        self._read()
        is_last_chance = pause.is_last and not self._growth().has_steps  # Then nothing has told whether it grew.
        if pause.is_last and not (is_last_chance or self._is_worth_walking()):
            return False
        may_take_long = self._is_known_to_grow or is_last_chance or self._schedule.is_urgent(self._gauge)
        began = time.thread_time()
        try:
            has_counted = self._take_snapshot(pause, may_take_long)
        except Abandoned:
            # It is not the heap's fault if the task for the peak took most of the time.
            self._is_heap_large = time.thread_time() - began > began - pause.thread_time_at_start
            if may_take_long:
                self._sampler.warn("--explain gave up a snapshot that took too long, so it may have missed the holder.")
            return False
        except RuntimeError:  # A collection changed while it was read, by another thread or after a signal.
            return False
        finally:
            self._gauge.end_snapshot()
            self._rested = time.monotonic() + CALM_REST * (time.thread_time() - began)
            self._schedule.note_snapshot(self._gauge)
        growth = self._growth()
        has_grown = growth.has_grown() if growth.has_steps else self._is_known_to_grow
        is_wanted = pause.may_follow and self._is_active and self._following.is_wanted(growth, has_grown, has_counted)
        return is_wanted and self._following.begin(pause, growth)

    def _take_snapshot(self, pause: Pause, may_take_long: bool) -> bool:
        """Only this call refers to the program's objects, so they are dropped before any other thread runs again."""
        began, calm_end = time.monotonic(), pause.thread_time_at_start + LONGEST_CALM_PAUSE_SECONDS
        is_quiescent = pause.is_held and not roots.has_user_threads(besides=pause.thread)

        def is_late() -> bool:
            taken = time.monotonic() - began
            is_over_calm_limit = not may_take_long and time.thread_time() >= calm_end
            if not self._is_active or is_over_calm_limit:
                return True
            if not pause.is_ending():
                return False
            if is_quiescent:
                resume_threads()  # Only libraries have other threads, and they may have a heartbeat to send.
            return not is_quiescent or taken > LONGEST_SNAPSHOT_SECONDS

        running = roots.running_variables(pause.thread, pause.pinned, self._schedule.lasts, self._in_other_threads)
        if self._schedule.has_gone_further:
            self._following.forget_lines()
        growth = self._growth()
        may_search = may_take_long and growth.has_grown(clearly=True)
        callers = roots.callers_in(pause.thread)
        may_test = pause.is_at_step or not _is_in_probe(pause.thread)
        context = SnapshotContext(
            running, callers, is_late, is_quiescent, pause.is_last, may_search, growth.has_steps, may_test
        )
        return self.snapshots.take(context)


def _is_in_probe(thread: int) -> bool:
    """Whether the thread was stopped in the middle of the probe's own work, such as counting a model's gradients."""
    stack = stack_of(thread)
    return bool(stack) and files.is_probe_file(stack[-1].f_code.co_filename)
