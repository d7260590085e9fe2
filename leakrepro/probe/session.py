"""The probe's one life cycle: start, step, stop. No fault in here may reach the program."""

from __future__ import annotations

import _thread
import contextlib
import os
import time
from types import FrameType
from typing import TYPE_CHECKING, Any, Callable, Mapping, Sequence

from . import cpython, linux
from .channel import Channel
from .closing import GrowthCheck, measure_releases
from .failure import is_the_programs
from .sampler import Sampler

if TYPE_CHECKING:
    from .heap.explainer import Explainer
    from .peak.watcher import PeakWatcher

# Called now and then in the probe's thread, with the lock held. Gives the seconds until it is wanted again.
Poll = Callable[[], float]


class Session:
    """Readings are taken in the thread that ends a step, or else in the probe's own thread, as snapshots always are.

    Whoever reads or sends holds the one lock. The program's threads skip a reading rather than wait for it. They
    take it only by `with`, since a signal handler can raise between any other two lines.
    """

    def __init__(self, job: Mapping[str, Any], share: float, allowance: float, wait: bool) -> None:
        """The last three are the Sampler's."""
        self._job = job
        self.channel = Channel(job["channel"])
        self.sampler = Sampler(self.channel, share, allowance, wait)
        self.is_active = False
        self.is_forked = False
        self.ran_out_of_stack = False  # set where there is no room left even to call `warn`
        self._polls: list[Poll] = []
        self._explainer: Explainer | None = None
        self._peak: PeakWatcher | None = None

    def start(self, *polls: Poll) -> None:
        self._polls = list(polls)
        if self._job.get("explain"):
            self._prepare_explaining()
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)
        self._begin()

    def _prepare_explaining(self) -> None:
        plan = os.environ.get("LEAKREPRO_NATIVE_STACKS")
        if plan:  # the second run, which takes allocation stacks and no snapshots
            from .heap.native import NativeStacks

            self._polls.append(NativeStacks(plan, os.path.dirname(self._job["channel"]), self.sampler).poll)
        else:
            from .heap.explainer import Explainer
            from .peak.watcher import PeakWatcher

            self._explainer = Explainer(self.sampler, self._job["memory_limit"], lambda: self.growth)
            self._peak = PeakWatcher(self.sampler)

    def _begin(self) -> None:
        self.lock, self._bell = _thread.allocate_lock(), _thread.allocate_lock()
        self._bell.acquire()
        self.main_thread = _thread.get_ident()
        self.spent = 0.0  # on readings, in seconds
        self.growth = GrowthCheck()
        self.is_active = True
        self._has_thread = bool(self._polls or self._explainer)
        if self._has_thread:
            _thread.start_new_thread(self._run_thread, ())  # unlike a threading.Thread, the program cannot list it

    def _before_fork(self) -> None:
        with contextlib.suppress(Exception):
            if self._has_thread and linux.count_threads() == 2:
                cpython.hide_fork_warning()
            if self._explainer:
                self._explainer.snapshots.has_workers = True

    def _after_fork(self) -> None:
        with contextlib.suppress(Exception):
            cpython.resume_collector()  # the thread that paused it is gone
            cpython.show_fork_warning()
            if self._explainer:
                self._explainer.after_fork()
            if self._peak:
                self._peak.after_fork()
            self.is_forked, self._has_thread = True, False
            if self.is_active:
                self.is_active = False
                self.sampler.after_fork()
                self._begin()

    @property
    def is_worker(self) -> bool:
        return self.is_forked or cpython.is_multiprocessing_worker()

    def read(
        self,
        counts: Mapping[str, int],
        progress: float,
        *,
        seconds: float | None = None,
        counters: Mapping[str, float] | None = None,
        everything: bool = False,
        at: Sequence[tuple[str, int]] = (),
    ) -> None:
        """Take a reading and send it, with the lock held. `at` is the user's lines that are on the stack."""
        layers, measured = self.sampler.read(progress, everything)
        if set(counts) != {"time"}:
            self.growth.note(progress, {**layers, **measured})
            if self._peak:
                self._peak.note_progress(progress)
        self.sampler.send_origins()
        self.channel.send(
            "step",
            counts=counts,
            seconds=seconds,
            layers=layers,
            counters={**measured, **(counters or {})},
            subjects=self.sampler.take_subjects(),
            at=at,
            is_worker=self.is_worker,
        )

    def step(self) -> None:
        """A step has ended, which is the best time for a snapshot: its temporaries are the same as last time."""
        if self._explainer and self._explainer.note_step() and not self.lock.locked():
            self._wait_for(self._explainer.offer_hold)
        if self._peak and self._peak.note_step() and not self.lock.locked():
            self._wait_for(self._peak.offer_hold)

    def take_last_snapshot(self, pinned: Sequence[FrameType] = ()) -> None:
        """Once the work is over. `pinned` are frames that have returned, whose variables still count."""
        explainer = self._explainer
        if self._peak and self._peak.is_active:
            self._wait_for(self._peak.offer_last_hold)
        if explainer and explainer.is_active:
            self._wait_for(lambda: explainer.offer_last_hold(pinned))

    def _wait_for(self, offer: Callable[[], cpython.Hold | None]) -> None:
        """Wake the probe's thread, and stand still for its snapshot."""
        with self.lock:
            hold = offer() if self._has_thread else None
            if hold and self._bell.locked():
                self._bell.release()
        if hold:
            hold.wait()

    def measure_releases(self, actions: Sequence[str], still_to_run: str) -> None:
        with self.lock:
            measure_releases(self.sampler, actions, still_to_run)

    def stop(self) -> None:
        """Afterwards nothing is read, and no hold, trace or setting of the probe's is left."""
        self.is_active = False
        if self._explainer:
            self._explainer.stop()
        if self._peak:
            self._peak.stop()
        cpython.stop_following()

    def fail(self, error: Exception) -> None:
        """For an exception that was caught in the probe's code, in one of the program's threads."""
        if is_the_programs(error):
            raise error
        self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        with contextlib.suppress(Exception):
            self.stop()
            self.sampler.warn(f"The probe stopped, and the program went on without it: {error!r}.")

    def _run_thread(self) -> None:
        linux.block_signals()
        due = [0.0] * len(self._polls)
        alarm, seconds = self._bell, 0.01
        cpython.pause_collector()
        try:
            while self.is_active:
                cpython.sleep_unpaused(alarm, seconds)
                seconds = self._attend(due)
                awaited = (each.awaited() for each in (self._explainer, self._peak) if each)
                alarm = next(filter(None, awaited), self._bell)
        except Exception as error:
            self._give_up(error)
        finally:
            self._has_thread = False
            cpython.resume_collector()

    def _attend(self, due: list[float]) -> float:
        """Do what is due. Gives the seconds until something more is."""
        cpython.show_fork_warning()
        if not self.lock.acquire(False):
            if self._peak:
                self._peak.on_busy()
            return self._explainer.on_busy() if self._explainer else 0.01
        try:
            if self.ran_out_of_stack:
                self.ran_out_of_stack = False
                self.sampler.warn("Some steps were not read, as the program was close to Python's recursion limit.")
            began = time.thread_time()  # waiting for the GIL costs the program nothing
            for index, poll in enumerate(self._polls):
                if self.is_active and time.monotonic() >= due[index]:
                    due[index] = poll() + time.monotonic()
            self.spent += time.thread_time() - began
            waits = [at - time.monotonic() for at in due]
            if self._peak and self.is_active:
                waits.append(self._peak.poll())
            if self._explainer and self.is_active:
                waits.append(self._explainer.poll())
            return max(0.001, min(waits, default=0.0))
        finally:
            self.lock.release()
