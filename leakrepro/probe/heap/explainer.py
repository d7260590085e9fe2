"""Hold the program still when a snapshot is due, and follow its lines in between. It works in the probe's thread."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Callable, Sequence

from .. import cpython, files, roots
from ..closing import GrowthCheck
from ..frameworks.torch import undisturbed
from ..sampler import Sampler
from ..unpatched import _thread, time
from .census import Abandoned, TooLarge
from .following import Following
from .schedule import Gauge, Schedule
from .snapshots import Occasion, Snapshots

POLL_SECONDS = 0.02
OVERDUE_SECONDS = 0.5  # for the main thread to answer, before a snapshot is taken without it
HASTE = 5  # times the usual share of the time, for snapshots and traces while the memory grows
STACK_ROOM = 100  # frames under the recursion limit, for the main thread to be asked anything
LONGEST_SNAPSHOT_SECONDS = 30
LONGEST_WALK_BESIDE_THREADS = cpython.LONGEST_PAUSE_SECONDS - 0.3  # It has to let go before they run again.


def is_too_deep(stack: Sequence[FrameType]) -> bool:
    """Whether the calls of a hold could pass the recursion limit."""
    return len(stack) > sys.getrecursionlimit() - STACK_ROOM


def _new_hold() -> cpython.Hold:
    return cpython.Hold(2 * LONGEST_SNAPSHOT_SECONDS)


class Explainer:
    def __init__(self, sampler: Sampler, limit: int | None, growth: Callable[[], GrowthCheck], thread: int) -> None:
        """`thread` is the one that does the program's work."""
        self._growth = growth
        self._channel, self._sampler, self._limit = sampler.channel, sampler, limit
        self._begin(thread, is_forked=False)

    def _begin(self, thread: int, is_forked: bool) -> None:
        self.is_active = True
        self._main_thread = thread
        self._hold: cpython.Hold | None = None
        self._asked_at: float | None = None  # if the main thread was asked for that hold, and did not offer it
        self._last: Sequence[FrameType] | None = None  # the pinned frames, once the last snapshot is asked for
        self._has_threads = False  # others that run the user's code
        self._haste = 1
        self._due = 0.0
        self._gauge = Gauge(self._sampler)
        self._schedule = Schedule(self._limit)
        self.snapshots = Snapshots(self._sampler, self._gauge, self._schedule, is_forked)
        self._following = Following(self._sampler, self.snapshots, self._schedule)
        self._in_other_threads: set[roots.Root] = set()  # at the last snapshot

    def after_fork(self) -> None:
        self.stop()
        self._begin(_thread.get_ident(), is_forked=True)

    def stop(self) -> None:
        self.is_active = False
        self._following.stop()
        self._release()

    def _release(self, *then: Any) -> None:
        hold, self._hold, self._asked_at = self._hold, None, None
        if hold:
            hold.release(*then)

    # ---- In the program's threads ----

    def note_step(self) -> bool:
        """Whether a snapshot is due."""
        if not self.is_active:
            return False
        self._schedule.note_step()
        if self._schedule.is_short_on_readings():
            self._gauge.read()
        return self._is_due()

    def offer_hold(self) -> cpython.Hold | None:
        if self._hold and self._hold.is_waiting:  # another thread
            return None
        self._release()
        self._hold = _new_hold()
        return self._hold

    def offer_last_hold(self, pinned: Sequence[FrameType]) -> cpython.Hold:
        self._release()
        self._hold, self._last = _new_hold(), pinned
        return self._hold

    def _is_due(self) -> bool:
        if self._schedule.is_urgent(self._gauge):
            return True
        return (
            self._schedule.is_due()
            and not self._following.needs_longer
            and self.snapshots.walking.has_room(self._haste)
        )

    # ---- In the probe's thread ----

    def awaited(self) -> Any:
        """The lock to sleep on, if a thread is on its way to a hold."""
        hold = self._hold
        return hold.arrived if hold and not hold.is_waiting else None

    def on_busy(self) -> float:
        """The session's lock is taken. If the main thread was stopped while it had it, it has to go on."""
        if self._hold and self._asked_at is not None and self._hold.is_waiting:
            self._release()
        return 0.001

    def poll(self) -> float:
        """Gives the seconds until it is wanted again."""
        is_awaited = self._hold is not None and (self._hold.is_waiting or self._hold.has_left)
        if not is_awaited and time.monotonic() < self._due:  # the thread woke for other work
            return self._due - time.monotonic()
        try:
            if self.is_active:
                self._poll()
        except Exception as error:
            reason = "there are too many objects to go through" if isinstance(error, TooLarge) else repr(error)
            self.stop()
            self._sampler.warn(f"--explain stopped taking snapshots: {reason}.")
        self._due = time.monotonic() + POLL_SECONDS
        return POLL_SECONDS if self.is_active else 1.0

    def _poll(self) -> None:
        if self._hold and self._hold.is_waiting:
            self._serve(self._hold)
            return
        if self._hold and self._hold.has_left:
            self._release()
        self._gauge.read()
        self._haste = HASTE if self._is_growing() else 1
        frames = cpython.stack_of(self._main_thread)
        self._schedule.note_stack(cpython.with_awaiting(frames))
        is_importing, is_deep = files.is_importing(frames), is_too_deep(frames)
        waits_for_threads = bool(frames) and frames[-1].f_code.co_filename == cpython.THREADING
        del frames
        self._following.poll()
        if is_importing or self._last is not None or self._schedule.steps_are_coming() or not self._is_due():
            return
        self._has_threads = roots.has_user_threads(besides=self._main_thread)
        if is_deep:
            self._sampler.warn("The program was close to Python's recursion limit, so its lines were not followed.")
            self._snapshot(self._main_thread, is_held=False)
        elif self._hold is None or self._asked_at is None:  # a thread that offered one may have been interrupted
            self._release()
            self._hold, self._asked_at = _new_hold(), time.monotonic()
            self._hold.request()
        elif (waits_for_threads or self._has_threads) and time.monotonic() - self._asked_at > OVERDUE_SECONDS:
            self._following.end()
            if self._snapshot(self._main_thread, is_held=False) and self._haste > 1:
                self._following.begin(self._main_thread, False, self._growth(), self._haste)
        else:
            self._hold.request()  # in case an earlier request was still in the way

    def _is_growing(self) -> bool:
        growth = self._growth()
        return (
            bool(growth.growing(clearly=True)) if growth.has_steps else self._schedule.has_climbed(self._gauge.resident)
        )

    def _serve(self, hold: cpython.Hold) -> None:
        then = []
        try:
            if self._last is not None or not files.is_importing(cpython.stack_of(hold.thread)):
                as_held = hold.context.run  # where its context variables are set
                as_held(self._following.end, hold.thread if self._last is None else None)
                wanted = as_held(self._snapshot, hold.thread, True)
                can_follow = wanted and self.is_active and hold.is_waiting and not hold.is_traced_by_another
                if can_follow and as_held(self._following.begin, hold.thread, True, self._growth(), self._haste):
                    then.append(cpython.start_following)
        finally:
            self.is_active = self.is_active and self._last is None
            self._last = None
            self._release(*then)

    def _snapshot(self, thread: int, is_held: bool) -> bool:
        """Whether there is anything to trace."""
        began = time.monotonic()
        if (not is_held or len(cpython.other_threads()) > 1) and not cpython.pause_threads():
            return False
        try:
            return self._walk(thread, is_held)
        except Abandoned:
            self._sampler.warn("--explain gave up a snapshot that took too long, so it may have missed the holder.")
            return False
        except RuntimeError:  # a collection changed while it was read, by another thread or after a signal
            return False
        finally:
            cpython.resume_threads()
            self._gauge.read()
            self._schedule.note_snapshot(self._gauge)
            self._channel.send("paused", seconds=time.monotonic() - began)

    def _walk(self, thread: int, is_held: bool) -> bool:
        """Only this call refers to the program's objects, so they are let go before any thread runs again."""
        began = time.monotonic()
        self._has_threads = roots.has_user_threads(besides=thread)
        is_still = is_held and not self._has_threads

        def is_late() -> bool:
            taken = time.monotonic() - began
            if not self.is_active:
                return True
            if taken < LONGEST_WALK_BESIDE_THREADS:
                return False
            if is_still:
                cpython.resume_threads()  # They are only the libraries', which may have a heartbeat to send.
            return not is_still or taken > LONGEST_SNAPSHOT_SECONDS

        pinned, is_last, has_grown = self._last or (), self._last is not None, self._growth().has_grown(True)
        running = roots.running_variables(thread, pinned, self._schedule.lasts, self._in_other_threads)
        callers = roots.callers_in(thread)
        if self._schedule.has_gone_further:
            self._following.forget_lines()
        with undisturbed():
            is_unexplained = self.snapshots.take(
                Occasion(running, callers, is_late, is_still, is_last, self._is_growing(), has_grown)
            )
        return not is_last and self._following.is_wanted(self._growth(), is_unexplained)
