"""The probe's one life cycle: start, step, stop. No fault in here may reach the program."""

from __future__ import annotations

import contextlib
from types import FrameType
from typing import TYPE_CHECKING, Any, Callable, Collection, Mapping, Sequence

from . import linux
from .budget import IDLE_SECONDS, Budget, due_after
from .channel import Channel
from .interpreter import tracing
from .interpreter.collector import end_turn, forget_turn, hide_pauses, sleep_unpaused, start_with_turn
from .interpreter.forks import is_multiprocessing_worker, on_fork
from .interpreter.gil import resume_threads
from .interpreter.pending_calls import Hold
from .interpreter.unpatched import _thread, time
from .interpreter.warning_filters import WARNS_OF_FORKS, hide_fork_warning, show_fork_warning
from .program import files
from .program.failure import is_program_exception
from .readings.closing import measure_releases
from .readings.growth_check import GrowthCheck
from .readings.sampler import Sampler

if TYPE_CHECKING:
    from .heap.explainer import Explainer
    from .peak.watcher import PeakWatcher
    from .scheduler import Scheduler

# A poll runs in the probe's thread, with the lock held. It returns the seconds until it is due again.
Poll = Callable[[], float]

BURST_SECONDS = 0.5  # Forks that come within this time of each other are taken to start one pool.
MOST_EAGER_WORKERS = 8  # A pool's workers after this many are left alone while they are idle and do not grow.
IDLE_SHARE, IDLE_BYTES = 0.1, 512 << 10  # A worker is idle while it uses less of a core, and grows less.
LONGEST_STOP_SECONDS = 60  # The probe's thread gets this long to end. A snapshot that has begun is given up sooner.
LONGEST_READING_SECONDS = 2  # None of the program's threads should need the lock for longer.
LONGEST_YIELD_SECONDS = 0.2  # A step waits no longer than this for the probe's thread to release the lock.
_sessions: list[Session] = []  # The oldest is first. measure() and attach can start one inside another.


def running_sessions() -> list[Session]:
    return list(_sessions)


class Session:
    """One measurement of this process, with one lock and at most one thread of its own.

    A reading is taken in the thread that ends a step, or else in the probe's thread. Snapshots are always taken in the
    probe's thread.

    Whoever reads or sends holds the lock. The program's threads skip a reading rather than block on it. They take it
    only by `with`, since a signal handler can raise between any other two lines.
    """

    def __init__(self, job: Mapping[str, Any], share: float, allowance: float, wait: bool) -> None:
        """`share`, `allowance` and `wait` are passed to the Sampler. Only a scenario may be made to `wait`."""
        self._job = job
        self.is_attached = "keep_alive" in job  # The program goes on after an attached session has ended.
        self.on_end: Callable[[], None] | None = None  # An attached session calls this as it ends.
        self.on_stop: Callable[[], object] = int  # Any thread may call this, and more than once.
        self.main_thread: int = job.get("main_thread") or _thread.get_ident()
        self.channel = Channel(job["channel"], may_block=wait)
        self.lock = _thread.allocate_lock()
        self._thread_has_lock = False  # The probe's thread has the lock.
        self._outer: Session | None = None  # While this session runs, it takes the snapshots of that enclosing one.
        self._forget_forks: Callable[[], object] = int
        self.sampler = Sampler(self.channel, share, allowance, wait)
        self.sampler.recorder.with_moments = bool(job.get("moments"))
        self.is_active = False
        self.is_forked = False
        self.siblings = 0  # In a forked process, this many others were forked just before it.
        self._burst, self._forked_at = 0, 0.0
        self.ran_out_of_stack = False  # This is set where the stack has no room left even to call `warn`.
        self._polls: list[Poll] = []
        self.budget = Budget()
        self._scheduler: Scheduler | None = None
        self._explainer: Explainer | None = None
        self._peak: PeakWatcher | None = None

    def start(self, *polls: Poll) -> None:
        self._polls = list(polls)
        files.add_mine(self._job.get("mine", ()))
        self.sampler.recorder.start()
        if self._job.get("explain"):
            self._prepare_explaining()
            self._outer = next((outer for outer in reversed(_sessions) if outer._explainer), None)
        if self._outer:
            self.channel.outer = self._outer.channel
            self._outer._stop_explaining()
        self._forget_forks = on_fork(self._before_fork, self._after_fork)
        _sessions.append(self)
        hide_pauses()
        self._begin()

    def _prepare_explaining(self) -> None:
        from .peak.watcher import PeakWatcher
        from .scheduler import Scheduler

        self._scheduler = Scheduler(self.sampler, self.budget, self.main_thread)
        is_injected = self.main_thread != _thread.get_ident()  # `attach` joins a job whose peak has passed.
        if self._job.get("peak", True) and not is_injected:
            self._peak = PeakWatcher(self.sampler, self.budget, is_dormant=self.is_forked)
            self._scheduler.add(self._peak)
        self._start_explaining()

    def _start_explaining(self) -> None:
        from .heap.explainer import Explainer

        limit = self._job["memory_limit"]
        self._explainer = Explainer(self.sampler, self.budget, limit, lambda: self.growth, self.main_thread)
        self._explainer.snapshots.may_search = self._job.get("search_libraries", True)
        self._explainer.snapshots.shares_pages = self.is_forked
        if self._scheduler:
            self._scheduler.add(self._explainer)

    def _stop_explaining(self) -> None:
        if self._scheduler and self._explainer:
            self._scheduler.remove(self._explainer)

    def note_serving(self) -> None:
        """A server's worker does the program's work, so its libraries are searched too."""
        if self._explainer:
            self._explainer.snapshots.shares_pages = False

    def _begin(self) -> None:
        # The probe's thread sleeps on the first lock, and releases the second as it ends.
        self._wakeup, self._ended = _thread.allocate_lock(), _thread.allocate_lock()
        self._wakeup.acquire()
        self._ended.acquire()
        self.spent = 0.0  # Readings have taken this many seconds.
        self.growth = GrowthCheck()
        self.is_active = True
        self._has_thread = bool(self._polls or self._explainer)
        if self._has_thread:
            start_with_turn(self._run_thread)  # Unlike a threading.Thread, the program cannot list this thread.

    def _before_fork(self) -> None:
        with contextlib.suppress(Exception):
            now = time.monotonic()
            self._burst = self._burst + 1 if now - self._forked_at < BURST_SECONDS else 0
            self._forked_at = now
            if WARNS_OF_FORKS and self._has_thread:
                probe_threads = sum(session._has_thread for session in _sessions)
                if linux.count_threads() == 1 + probe_threads:  # Without the probe, Python would not warn.
                    hide_fork_warning()
            if self._explainer:
                self._explainer.snapshots.has_workers = True

    def _after_fork(self) -> None:
        with contextlib.suppress(Exception):
            if self is _sessions[0]:
                forget_turn()
                resume_threads()
            show_fork_warning()
            self.main_thread = _thread.get_ident()
            self.lock = _thread.allocate_lock()  # The thread that had it may not exist here.
            self._thread_has_lock = False
            self.channel.after_fork()
            self.sampler.recorder.after_fork()
            self.sampler.gpu.after_fork()
            if self.is_attached:  # An attached session measures only the parent.
                self._outer, self._has_thread = None, False
                self.stop()
                self._end()
                return
            was_active, self.is_forked, self._has_thread = self.is_active, True, False
            self.siblings, self._forked_at = self._burst, 0.0
            self.stop()
            if was_active:
                self.sampler.after_fork()
                self.sampler.gpu.resume()
                if self.siblings < MOST_EAGER_WORKERS:
                    self.sampler.recorder.start()
                self.budget = Budget()
                if self._scheduler:
                    self._prepare_explaining()
                self._begin()

    @property
    def is_worker(self) -> bool:
        return self.is_forked or is_multiprocessing_worker()

    def read(
        self,
        counts: Mapping[str, int],
        progress: float,
        *,
        seconds: float | None = None,
        counters: Mapping[str, float] | None = None,
        everything: bool = False,
        at: Sequence[tuple[str, int]] = (),
        in_threads: Sequence[tuple[str, int]] = (),
    ) -> None:
        """Take a reading and send it, with the lock held.

        `at` is the user's lines on this stack, and `in_threads` on others.
        """
        layers, measured = self.sampler.read(progress, everything)
        self.sampler.recorder.tick()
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
            in_threads=in_threads,
        )
        self.sampler.gpu.read(layers.get("gpu_allocated", 0), progress)

    def read_last_gpu_stacks(self) -> None:
        """After an error, its traceback still keeps what the failed step had allocated."""
        if self.is_active and self.lock.acquire(True, LONGEST_READING_SECONDS):
            try:
                self.sampler.gpu.read(0, 0, is_last=True)
            finally:
                self.lock.release()

    def wait_for_own_thread(self) -> None:
        """Give the probe's thread a moment to release the lock."""
        deadline = time.monotonic() + LONGEST_YIELD_SECONDS
        while self._thread_has_lock and time.monotonic() < deadline:
            time.sleep(0.0005)

    def step(self) -> None:
        """Note that a step has ended, and wait for a snapshot if one is due."""
        if self._scheduler and self._scheduler.note_step() and not self.lock.locked():
            self._wait_for(self._scheduler.offer_hold)

    def take_last_snapshot(self, pinned: Sequence[FrameType] = ()) -> None:
        """Call this once the work is over. `pinned` are frames that have returned, whose variables still count."""
        self._recover_lock()
        self.read_last_gpu_stacks()
        scheduler = self._scheduler
        if scheduler and scheduler.has_tasks:
            self._wait_for(lambda: scheduler.offer_last_hold(pinned))

    def _recover_lock(self) -> None:
        """Release the lock if it was left locked, which would hang the job.

        A signal's exception can come just as a `with` takes the lock, and then nothing releases it.
        """
        misses = 0
        while misses < 2:
            if self.lock.acquire(True, LONGEST_READING_SECONDS):
                break
            misses = 0 if self._thread_has_lock else misses + 1
        self.lock.release()

    def _wait_for(self, offer: Callable[[], Hold | None]) -> None:
        """Wake the probe's thread, and wait while it takes its snapshot."""
        with self.lock:
            hold = offer() if self._has_thread else None
            if hold and self._wakeup.locked():
                self._wakeup.release()
        if hold:
            hold.wait()

    def measure_releases(self, actions: Sequence[str], still_to_run: str, in_use: Collection[int] = ()) -> None:
        with self.lock:
            measure_releases(self.sampler, actions, still_to_run, in_use)

    def stop(self) -> None:
        """Afterwards nothing is read, and no hold, trace or setting of the probe's is left."""
        self.is_active = False
        if self._scheduler:
            self._scheduler.stop()
        self.on_stop()
        self.sampler.recorder.stop()
        self.sampler.gpu.stop()
        tracing.stop_following()

    def stop_and_wait(self) -> None:
        """Stop, and wait until the probe's thread has called `on_end` and has ended."""
        self.stop()
        with self.lock:
            if self._wakeup.locked():
                self._wakeup.release()
        self._ended.acquire(True, LONGEST_STOP_SECONDS)

    def _end(self) -> None:
        """End an attached session and resume the enclosing one."""
        with contextlib.suppress(Exception):
            self.stop()  # Stop again, since a trace may have begun while another thread was stopping the session.
            self._forget_forks()
            _sessions.remove(self)
            if self._outer and self._outer.is_active:
                self._outer._start_explaining()
        on_end, self.on_end = self.on_end, None
        with contextlib.suppress(Exception):
            if on_end:
                on_end()

    def close(self) -> None:
        self._forget_forks()
        self.channel.flush()
        self.channel.close()
        self.sampler.kernel.close()

    def fail(self, error: Exception) -> None:
        """Stop after an exception in the probe's code, in a program's thread. The program's own is raised again."""
        if is_program_exception(error):
            raise error
        self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        with contextlib.suppress(Exception):
            self.stop()
            self.sampler.warn(f"The probe stopped, and the program went on without it: {error!r}.")

    def _run_thread(self) -> None:
        due = [0.0] * len(self._polls)
        wakeup, seconds = self._wakeup, 0.01
        try:
            linux.block_signals()
            self.sampler.recorder.ignore_this_thread()
            if self.siblings >= MOST_EAGER_WORKERS:
                self._wait_for_activity()
            while self.is_active:
                sleep_unpaused(wakeup, seconds)
                seconds = self._run_due_work(due)
                if self.channel.is_broken:  # Nobody is left to measure for.
                    self.stop()
                wakeup = (self._scheduler and self._scheduler.awaited()) or self._wakeup
        except Exception as error:
            self._give_up(error)
        finally:
            self._has_thread = False
            if self.is_attached:
                show_fork_warning()
                self._end()
            end_turn()
            self._ended.release()

    def _wait_for_activity(self) -> None:
        """Sleep until this worker works or grows. A hundred idle workers that all polled would take every core."""
        resident, worked = self.sampler.kernel.read().anon, time.process_time()
        while self.is_active and not sleep_unpaused(self._wakeup, IDLE_SECONDS):
            before, worked = worked, time.process_time()
            if self.sampler.kernel.read().anon > resident + IDLE_BYTES or worked - before > IDLE_SHARE * IDLE_SECONDS:
                break
        if self.is_active:
            self.sampler.recorder.start()

    def _run_due_work(self, due: list[float]) -> float:
        """Run the polls and the scheduler. Return the seconds until something is due again."""
        self.channel.send_unsent()
        show_fork_warning()
        if not self.lock.acquire(False):
            if self._scheduler:
                self._scheduler.on_busy()
            return 0.001 if self._scheduler else 0.01
        self._thread_has_lock = True
        try:
            if self.ran_out_of_stack:
                self.ran_out_of_stack = False
                self.sampler.warn("Some steps were not read, as the program was close to Python's recursion limit.")
            began = time.thread_time()  # Waiting for the GIL costs the program nothing.
            for index, poll in enumerate(self._polls):
                if self.is_active and time.monotonic() >= due[index]:
                    due[index] = due_after(poll())
            self.spent += time.thread_time() - began
            waits = [at - time.monotonic() for at in due]
            if self._scheduler and self.is_active:
                waits.append(self._scheduler.poll())
            return max(0.001, min(waits, default=0.0))
        finally:
            self.lock.release()
            self._thread_has_lock = False
