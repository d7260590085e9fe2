"""The one way to pause the program. The searches for a holder and for the peak are tasks that share each pause."""

from __future__ import annotations

from types import FrameType
from typing import Any, NamedTuple, Sequence

from .budget import Budget, due_after
from .frameworks import undisturbed
from .interpreter import tracing
from .interpreter.gil import LONGEST_PAUSE_SECONDS, pause_threads, resume_threads
from .interpreter.pending_calls import Hold
from .interpreter.stacks import THREADING, is_too_deep, other_threads, stack_of
from .interpreter.unpatched import time
from .linux import runnable_threads
from .program import files, roots
from .readings.sampler import Sampler

LONGEST_HOLD_SECONDS = 60  # A hold must outlast a walk, which refers to the program's objects.
# The time that is left at the end of a pause, for a task to notice it and drop the program's objects. On a busy
# machine it is longer, since a task may need the second figure in processor time.
LEAST_MARGIN_SECONDS, MARGIN_WORK_SECONDS = 0.3, 0.15
OVERDUE_SECONDS = 0.5  # If the main thread does not stop within this time, the work may be done without a hold.
WAITING_SECONDS = 0.02  # This is how often to check whether it has stopped.


class Pause(NamedTuple):
    """What a task is told about the pause that it works in."""

    thread: int  # This thread does the program's work.
    is_held: bool  # If not, it is blocked in a call, or too deep in its stack to be asked.
    is_at_step: bool = False
    is_last: bool = False
    pinned: Sequence[FrameType] = ()  # frames that have returned, whose variables still count
    may_follow: bool = False  # No debugger traces the thread, and it has stack room for being followed.
    is_traced: bool = False  # The probe is following the thread's lines already.
    thread_time_at_start: float = 0.0  # of the probe's thread
    monotonic_at_start: float = 0.0

    def is_ending(self) -> bool:
        """Whether other threads could soon take the GIL. The tasks of one pause share its time."""
        taken = time.monotonic() - self.monotonic_at_start
        slowdown = taken / max(MARGIN_WORK_SECONDS, time.thread_time() - self.thread_time_at_start)
        return taken + max(LEAST_MARGIN_SECONDS, MARGIN_WORK_SECONDS * slowdown) > LONGEST_PAUSE_SECONDS


class Task:
    """Work that needs the program to be paused."""

    purpose = ""  # This completes the warning "--explain stopped ...".
    needs_hold = True  # If false, it can also work while the main thread is blocked in a call.

    def note_step(self) -> bool:
        """Return whether it wants a pause at the end of this step. This runs in the program's thread."""
        raise NotImplementedError

    def poll(self) -> float:
        """Check on the program, on the timer. Return the seconds until the next poll."""
        raise NotImplementedError

    def wants_pause(self) -> bool:
        """Whether it wants a pause now, without waiting for the end of a step."""
        raise NotImplementedError

    def would_join(self) -> bool:
        """Whether it has use for a pause that another task has asked for."""
        return False

    def work(self, pause: Pause) -> bool:
        """Work while every other thread is stopped. Return whether to follow the held thread's lines afterwards."""
        raise NotImplementedError

    def stop(self) -> None:
        """End the task. Any thread may call this."""


class Scheduler:
    def __init__(self, sampler: Sampler, budget: Budget, main_thread: int) -> None:
        self._sampler, self._budget, self._main_thread = sampler, budget, main_thread
        self._due: dict[Task, float] = {}  # This is when each task is to be polled next.
        self._wanting: list[Task] = []
        self._hold: Hold | None = None
        # This is set if the main thread was asked for that hold, and did not offer it.
        self._asked_at: float | None = None
        self._last: Sequence[FrameType] | None = None  # the pinned frames, once the last pause is asked for

    @property
    def has_tasks(self) -> bool:
        return bool(self._due)

    def add(self, task: Task) -> None:
        self._due[task] = 0.0

    def remove(self, task: Task) -> None:
        self._due.pop(task, None)
        task.stop()

    def stop(self) -> None:
        for task in list(self._due):
            self.remove(task)
        self._release()

    def _release(self, *then: Any) -> None:
        hold, self._hold, self._asked_at = self._hold, None, None
        if hold:
            hold.release(*then)

    # ---- In the program's threads ----

    def note_step(self) -> bool:
        """Whether a pause is wanted. The end of a step is the best time, as its temporaries are the same each time."""
        wanting = [task for task in list(self._due) if task.note_step()]
        self._wanting = wanting or self._wanting
        return bool(wanting)

    def offer_hold(self) -> Hold | None:
        if self._hold and self._hold.is_waiting:  # Another thread is being held already.
            return None
        self._release()
        self._hold = Hold(LONGEST_HOLD_SECONDS)
        return self._hold

    def offer_last_hold(self, pinned: Sequence[FrameType]) -> Hold:
        self._release()
        self._hold, self._last = Hold(LONGEST_HOLD_SECONDS), pinned
        return self._hold

    # ---- In the probe's thread ----

    def awaited(self) -> Any:
        """Return the lock for the probe's thread to sleep on, if a thread is on its way to a hold."""
        hold = self._hold
        return hold.arrived if hold and not hold.is_waiting else None

    def on_busy(self) -> None:
        """Called when the session's lock is taken. The held main thread may be the one that has it, so release it."""
        if self._hold and self._asked_at is not None and self._hold.is_waiting:
            self._release()

    def poll(self) -> float:
        """Serve a waiting hold, and poll the tasks that are due. Return the seconds until the next poll."""
        if self._hold and self._hold.is_waiting:
            self._serve(self._hold)
        elif self._hold and self._hold.has_left:
            self._release()
        polled = [task for task, due in list(self._due.items()) if time.monotonic() >= due]
        for task in polled:
            seconds = self._guarded(task, task.poll)
            if task in self._due:
                self._due[task] = due_after(seconds)
        wanting = [task for task in list(self._due) if polled and self._last is None and task.wants_pause()]
        if wanting:
            self._ask_for(wanting)
        wait = min(self._due.values(), default=time.monotonic() + 1) - time.monotonic()
        return min(wait, WAITING_SECONDS) if self._hold else wait

    def _guarded(self, task: Task, method: Any, *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except Exception as error:
            self.remove(task)
            self._sampler.warn(f"--explain stopped {task.purpose}: {getattr(error, 'reason', None) or repr(error)}.")
            return False

    def _ask_for(self, tasks: list[Task]) -> None:
        """Ask the main thread for a hold. If it cannot give one, run the tasks that need none."""
        frames = stack_of(self._main_thread)
        is_importing, is_deep = files.is_importing(frames), is_too_deep(frames)
        waits_for_threads = bool(frames) and frames[-1].f_code.co_filename == THREADING
        del frames
        if is_importing:
            return
        self._wanting, unheld = tasks, [task for task in tasks if not task.needs_hold]
        if is_deep:
            self._sampler.warn("The program was close to Python's recursion limit, so its lines were not followed.")
            self._work(unheld, Pause(self._main_thread, is_held=False))
        elif self._hold is None or self._asked_at is None:  # A thread that offered one may have been interrupted.
            self._release()
            self._hold, self._asked_at = Hold(LONGEST_HOLD_SECONDS), time.monotonic()
            self._hold.request()
        elif time.monotonic() - self._asked_at > OVERDUE_SECONDS and (
            waits_for_threads or roots.has_user_threads(besides=self._main_thread)
        ):
            self._work(unheld, Pause(self._main_thread, is_held=False, may_follow=True))
        else:
            self._hold.request()  # An earlier request may still have been in the way.

    def _serve(self, hold: Hold) -> None:
        """Run the tasks while a thread waits in that hold, and then release it."""
        then = []
        try:
            stack, is_last = stack_of(hold.thread), self._last is not None
            is_importing = files.is_importing(stack)
            may_follow = not (is_last or tracing.is_foreign_tracer(hold.tracer) or is_too_deep(stack))
            may_follow = may_follow and tracing.can_be_followed(stack)
            del stack  # A frame that returned while this list had it would keep its variables alive.
            is_at_step, is_traced = self._asked_at is None, tracing.is_own_tracer(hold.tracer)
            pause = Pause(hold.thread, True, is_at_step, is_last, self._last or (), may_follow, is_traced)
            wanting = []
            if not is_importing:
                wanting = [*self._wanting, *(task for task in list(self._due) if task.would_join())]
            tasks = [task for task in list(self._due) if is_last or task in wanting]
            # The tasks run in a copy of the held thread's context, so that they see its context variables.
            if hold.context.run(self._work, tasks, pause) and hold.is_waiting:
                then.append(tracing.start_following)
        finally:
            if self._last is not None:
                self.stop()
            self._wanting, self._last = [], None
            self._release(*then)

    def _work(self, tasks: list[Task], pause: Pause) -> bool:
        began, worked = time.monotonic(), time.thread_time()
        has_others = not pause.is_held or len(other_threads()) > 1
        if not tasks or (has_others and not pause_threads(runnable_threads)):
            return False
        pause = pause._replace(thread_time_at_start=worked, monotonic_at_start=began)
        try:
            with undisturbed():
                want_following = [self._guarded(task, task.work, pause) for task in tasks]
                return any(want_following)
        finally:
            resume_threads()
            self._budget.spend(time.thread_time() - worked)
            self._sampler.channel.send("paused", seconds=time.monotonic() - began)
