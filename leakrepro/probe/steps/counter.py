"""Count the program's steps, by its framework's hooks or else by its loops, and take readings as they go by."""

from __future__ import annotations

import ast
import sys
from types import FrameType
from typing import Callable, NamedTuple, Sequence

from ..budget import IDLE_SECONDS, Pacer
from ..channel import plain_text
from ..frameworks import FRAMEWORKS, is_model_code
from ..interpreter.frames import CAN_READ_VARIABLES, is_function
from ..interpreter.gil import can_read_other_threads, is_free_threaded
from ..interpreter.stacks import has_stack_room, other_stacks, own_stack, stack_of, with_awaiting
from ..interpreter.unpatched import _thread, time
from ..program import files
from ..session import Session
from .first_step import FirstStep
from .loops import ENOUGH_PASSES, Loop, LoopFinder, outermost_progress
from .passes import Passes
from .sites import parse_all, unparsed_scripts
from .stopping import STEPS_FOLLOWED, Stopper

# These are the hooks that can mark a step, best first. While one is ticking, those after it and the timer take no
# readings. A framework's step hook has to use one of these names.
HOOKS = ("marked", "requests", "keras", "optimizer", "batches")
QUIET_TICKS = 10  # A hook takes over once it has ticked this often since a better one last did.
# The cheap layers and sending may take this share of the time. So may each expensive layer.
TIME_SHARE = 0.001
TIMER_SECONDS = 0.01
SLOWEST_TIMER_SECONDS = 0.05  # This applies under --steps, and to a loop whose counter starts again.
WIDEST_GAP = 1.15  # A step waits for its reading once the count has grown by this factor since the last one.
STACK_ROOM = 25  # A reading may need this many nested calls.
MOST_LINES = 8  # This many of the user's lines on the stack are sent with a reading.
MOST_THREADS = 16  # The lines of this many other threads are sent too.
PROGRESS_SECONDS = 1
_BOTTOM_FRAMES = ("<module>", "_run_module_as_main", "_shutdown")  # Exit handlers run with none of these under them.


class Stopping(NamedTuple):
    """What --steps asks for."""

    steps: int
    stop_loop: Callable[[], None]  # called between two steps, in the thread that takes them
    stop_server: Callable[[], None]


class _Hook:
    def __init__(self) -> None:
        self.steps = 0
        self.since_better = QUIET_TICKS  # its own ticks since a better hook's last
        self.lesser: list[_Hook] = []
        # These are the count of compilations, and the step at which it last changed.
        self.compiled = self.compiled_step = 0
        self.read_step = self.waited_step = 0
        self.read_time = 0.0


class StepCounter:
    def __init__(self, session: Session, on_new_work: Callable[[], None], stopping: Stopping | None) -> None:
        """`on_new_work` is called when a new hook or a new outer loop of the script is first seen."""
        self._session, self._on_new_work, self._stopping = session, on_new_work, stopping
        self._stop_at = stopping.steps if stopping else None
        self._trough = session.sampler.recorder.new_trough()
        self._reset(session.main_thread, [])
        session.on_stop = self._close_tallies

    def _close_tallies(self) -> None:
        self._finder.close_tallies()

    def _reset(self, thread: int, inherited: list[FrameType]) -> None:
        self._finder = LoopFinder(thread, inherited)
        self._stopper = Stopper(self._session, self._stopping.stop_loop) if self._stopping else None
        self._has_read_last = False
        self._first_step: FirstStep | None = FirstStep()
        self._stage: str | None = None
        self._running = Passes(self._session.channel)
        self._hooks: dict[str, _Hook] = {}
        self._described: dict[str, tuple[bool, bool]] = {}
        self._pacer = Pacer(TIME_SHARE, allowance=0)
        self._first_poll: float | None = None
        self._passes: int | None = None  # at the last poll
        self._early_passes = 0  # at the last poll, of the loops that have too few to be counted yet
        self._polls_in_imports = 0  # in a row
        self._hooks_quiet_at = 0.0
        self._last_tick = self._progress_due = 0.0
        self._has_begun = False
        self.has_ended = False
        self.runs_in_function = False

    def after_fork(self) -> None:
        """Start again. The loops that a worker was forked in are its parent's, so they are not counted."""
        if self._stopper:
            self._stopper.cancel()
        self._close_tallies()
        self._reset(_thread.get_ident(), own_stack())

    def ignore_loops_in(self, frames: list[FrameType]) -> None:
        self._finder = LoopFinder(self._session.main_thread, frames)

    def count_from_now(self, frames: list[FrameType]) -> None:
        self._finder = LoopFinder(self._session.main_thread, [], joined=with_awaiting(frames))
        self._first_step = None  # The first step has passed.

    @property
    def has_stepped(self) -> bool:
        return bool(self._hooks) or any(loop.passes and not loop.in_library for loop in self._finder.loops.values())

    def totals(self, ended_well: bool) -> dict[str, int]:
        counts = {name: hook.steps for name, hook in self._hooks.items()}
        for loop in list(self._finder.loops.values()):
            counts[loop.name] = loop.final_passes() if ended_well else loop.latest_passes()
        return counts

    def hook_steps(self, source: str) -> int:
        return self._hooks[source].steps if source in self._hooks else 0

    def mark_step(self) -> None:
        self.tick("marked")

    def tick(self, source: str) -> None:
        """Count a step that a hook has seen end. This runs in one of the program's threads."""
        if self.has_ended or not self._session.is_active:
            return
        try:
            self._count(source)
            self._approach_stop(source)
        except RecursionError:
            self._session.ran_out_of_stack = True
        except Exception as error:
            self._session.fail(error)

    def _approach_stop(self, source: str) -> None:
        """Prepare for --steps, or stop. Only the best hook, which is the first, counts towards it."""
        if not (self._stopping and self._stopper) or source != next(iter(self._hooks)):
            return
        steps_left = self._stopping.steps - self._hooks[source].steps
        if source == "requests":
            if steps_left <= 0 and not self.has_ended:
                self.has_ended = True
                self._stopping.stop_server()
        elif steps_left <= STEPS_FOLLOWED:
            self._stopper.after_hook(is_due=steps_left <= 0, is_fetching=source == "batches")

    def _count(self, source: str) -> None:
        now, session = time.perf_counter(), self._session
        hook = self._hooks.get(source) or self._add_hook(source)
        hook.steps += 1
        hook.since_better += 1
        if hook.since_better <= QUIET_TICKS:
            return
        for lesser in hook.lesser:
            lesser.since_better = 0
        self._hooks_quiet_at = now + IDLE_SECONDS + (3 * (now - self._last_tick) if self._last_tick else 0)
        self._last_tick = now
        last = hook.steps == self._stop_at and source == next(iter(self._hooks))
        # A compilation after many steps without one gets a full reading, so that the record shows when it came.
        compiled, has_just_compiled = session.sampler.count_compiled(), False
        if compiled != hook.compiled:
            has_just_compiled = hook.steps > hook.compiled_step + QUIET_TICKS
            hook.compiled, hook.compiled_step = compiled, hook.steps
        if last or has_just_compiled or self._pacer.due(now, hook.steps):
            self._read_step(source, hook, now, everything=has_just_compiled)
        began = time.perf_counter()
        session.spent += began - now
        if not last:
            session.step()
            hook.read_time += time.perf_counter() - began  # A snapshot is no part of the next step's time.

    def _read_step(self, source: str, hook: _Hook, now: float, everything: bool) -> None:
        if not has_stack_room(STACK_ROOM):
            raise RecursionError
        # A fast loop could end while the probe's thread, with the lock, waits for a processor.
        if self._session.lock.locked() and hook.steps > WIDEST_GAP * max(hook.read_step, hook.waited_step):
            hook.waited_step = hook.steps
            self._session.wait_for_own_thread()
        if self._session.lock.locked():
            return
        with self._session.lock:
            steps = hook.steps
            if steps == hook.read_step:  # Another thread has just read this step.
                return
            is_timed = hook.read_step and source != "requests"  # A server waits between its steps.
            pace = (now - hook.read_time) / (steps - hook.read_step) if is_timed else None
            self._read({source: steps}, steps, pace, _user_lines(own_stack()), everything)
            hook.read_step, hook.read_time = steps, now

    def _add_hook(self, source: str) -> _Hook:
        hook = self._hooks[source] = _Hook()
        if self._stopper:
            self._stopper.cancel()  # It may be waiting for a loop that a lesser source had chosen.
        self._hooks = {name: self._hooks[name] for name in HOOKS if name in self._hooks}
        ranked = list(self._hooks.values())
        for rank, better in enumerate(ranked):
            better.lesser = ranked[rank + 1 :]
        hook.since_better = QUIET_TICKS if hook is ranked[0] else 0
        self._begin_work(files.runs_user_code(filter(is_function, own_stack())))
        return hook

    def _begin_work(self, in_function: bool) -> None:
        self._has_begun, self.runs_in_function = True, self.runs_in_function or in_function
        self._on_new_work()

    def _read(
        self,
        counts: dict[str, int],
        progress: float,
        pace: float | None,
        at: list[files.Line],
        everything: bool = False,
        in_threads: Sequence[files.Line] = (),
    ) -> None:
        sampler = self._session.sampler
        began, metered = time.thread_time(), sampler.spent
        self._session.read(counts, progress, seconds=pace, at=at, everything=everything, in_threads=in_threads)
        self._pacer.charge(time.perf_counter(), progress, time.thread_time() - began - (sampler.spent - metered))

    def poll(self) -> float:
        """Check the loops, in the probe's thread.

        It polls often at first, for a short run's sake, and then ever less.
        """
        if self.has_ended:
            self._running.forget()
            return IDLE_SECONDS
        self._report_progress()
        if time.perf_counter() < self._hooks_quiet_at:
            self._running.forget()
            if any(hook.steps >= ENOUGH_PASSES for hook in list(self._hooks.values())):
                self._close_tallies()
            return IDLE_SECONDS
        self._follow_loops()
        age = time.perf_counter() - (self._first_poll or time.perf_counter())
        is_precise = self._stopping or any(loop.depth or loop.restarts for loop in self._finder.loops.values())
        slowest = SLOWEST_TIMER_SECONDS if is_precise else IDLE_SECONDS
        return min(slowest, TIMER_SECONDS * max(1.0, age / 2, self._polls_in_imports / 5))

    def _report_progress(self) -> None:
        """Send how far the outermost loop has got, which tells whether the run will end before the memory runs out."""
        now = time.perf_counter()
        if now < self._progress_due or not self._session.growth.has_steps:
            return
        self._progress_due = now + PROGRESS_SECONDS
        if not self._session.growth.has_grown():
            return
        frames = with_awaiting(stack_of(self._session.main_thread))
        if self._is_between_work(frames):
            return
        unparsed, found = unparsed_scripts(frames), outermost_progress(frames)
        del frames  # Parsing is slow enough for the program to run meanwhile.
        parse_all(unparsed)
        if found:
            path, line, done = found
            self._session.channel.send("loop-progress", loop_at=(plain_text(path, 400), line), done=done)

    def _lines_in_threads(self) -> list[files.Line]:
        stacks = [stack for thread, stack in other_stacks().items() if thread != self._session.main_thread]
        return list({line for stack in stacks[:MOST_THREADS] for line in _user_lines(stack)})[: 2 * MOST_LINES]

    def _follow_loops(self) -> None:
        """Update the loops that the main thread is in, take a reading if one is due, and act on --steps."""
        frames = with_awaiting(stack_of(self._session.main_thread))
        importing = files.is_importing(frames)
        self._polls_in_imports = self._polls_in_imports + 1 if importing else 0
        if importing:
            self._running.forget()
        if importing or self._is_between_work(frames):
            return
        unparsed = unparsed_scripts(frames)
        if unparsed:
            del frames  # Parsing is slow enough for the program to run meanwhile.
            parse_all(unparsed)
            self._follow_loops()
            return
        loops, at = self._finder.running(frames), _user_lines(frames)
        in_libraries = [] if loops else self._finder.running_in_libraries(frames)
        runs_model = any(is_model_code(frame.f_code.co_filename) for frame in frames)
        stage = self._first_step_stage(frames, loops)
        passes_begun = self._running.observe(frames)
        del frames  # Holding them would keep a returned function's variables alive.
        self._finder.keep_tallies(loops)
        self._running.send(passes_begun)
        if stage != self._stage:
            self._stage = stage
            self._session.channel.send("first-step", stage=stage)
        for loop in (*loops, *in_libraries):
            loop.runs_model = loop.runs_model or runs_model
            self._describe(loop)
        if not self._has_begun:
            self._begin_work(in_function=False)
            self._warn_if_variables_are_unreadable()
        stop_at = self._loop_to_stop(loops)
        is_last, self._has_read_last = bool(stop_at) and not self._has_read_last, bool(stop_at)
        now = time.perf_counter()
        self._first_poll = self._first_poll or now
        advancing = [loop for loop in in_libraries if loop.passes]
        passes = max((loop.passes for loop in (*loops, *advancing) if loop.counted), default=None)
        progress = (now - self._first_poll) / TIMER_SECONDS if passes is None else passes
        # Those passes may turn out to be the first steps, so each one's end is read like a step's.
        early_passes = sum(loop.passes for loop in loops if loop.has_count and not loop.counted)
        ends_early_pass, self._early_passes = passes is None and early_passes > self._early_passes, early_passes
        self._note_lowest_level(early_passes if ends_early_pass else passes)
        if is_last or ends_early_pass or self._pacer.due(now, progress):
            self._session.sampler.is_in_mid_step = True
            counts = {loop.name: loop.passes for loop in (*loops, *in_libraries)}
            if not loops:
                counts = {"time": 0, **counts}
            self._read(counts, progress, None, at, False, self._lines_in_threads())
            self._session.sampler.is_in_mid_step = False
        if stop_at and self._stopper:
            self._stopper.request(stop_at.path, stop_at.site)

    def _first_step_stage(self, frames: list[FrameType], loops: list[Loop]) -> str | None:
        if self._first_step is None or self._hooks:
            return None
        for loop in loops:
            if loop.passes:
                self._first_step.note_pass(loop.path, loop.site)
        return self._first_step.stage(frames)

    def _note_lowest_level(self, passes: int | None) -> None:
        """The timer catches a step half done, so ask the recorder for the lowest level between two steps."""
        sampler = self._session.sampler
        sampler.recorder.update_troughs()
        lowest = self._trough.lowest.exact
        if passes == self._passes and sampler.between_steps is not None:
            lowest = min(lowest, sampler.between_steps)
        sampler.between_steps, self._passes = None if passes is None else lowest, passes
        self._trough.restart()

    def _is_between_work(self, frames: list[FrameType]) -> bool:
        """Whether the main thread has ended, is running exit handlers, or is parsing. Then its loops are left alone."""
        if not frames:
            return can_read_other_threads()
        # In Python 3.11, parsing a file here would make the program's own parsing fail.
        is_parsing = any(frame.f_code.co_filename == ast.__file__ for frame in frames)
        may_be_exiting = not (self._session.is_forked or self._session.is_attached)
        return is_parsing or (frames[0].f_code.co_name not in _BOTTOM_FRAMES and may_be_exiting)

    def _warn_if_variables_are_unreadable(self) -> None:
        if is_free_threaded() or not CAN_READ_VARIABLES:
            self._session.sampler.warn(
                "This build of Python does not let the probe read a running function's variables safely, so it "
                "counts no loops in functions and --explain sees less. Mark the steps with leakrepro.step()."
            )

    def _describe(self, loop: Loop) -> None:
        state = loop.counted, loop.runs_model
        if self._described.get(loop.name) == state:
            return
        if loop.name not in self._described and loop.depth == 0 and not loop.in_library:
            self._first_poll = None
            self._begin_work(in_function=loop.module is None)
        self._described[loop.name] = state
        self._session.channel.send(
            "loop",
            name=loop.name,
            where=f"{plain_text(loop.path.rpartition('/')[2], 200)}:{loop.site.first_line}",
            depth=loop.depth,
            counted=loop.counted,
            runs_model=loop.runs_model,
            in_library=loop.in_library,
        )

    def _loop_to_stop(self, loops: list[Loop]) -> Loop | None:
        """Return the loop to stop, once it has reached --steps.

        A loop that prepares data or saves a model is not meant, and neither is a worker's.
        """
        if self._stop_at is None or self._hooks or not loops:
            return None
        outer, earlier = loops[0], list(self._finder.loops.values())
        is_last = outer.site.is_last and not _has_work_after(outer) and not self._session.is_worker
        follows_steps = not outer.site.names_steps and any(
            loop.site.names_steps and loop not in loops and loop.depth == 0 and not loop.in_library for loop in earlier
        )
        if not (outer.runs_model or (is_last and not follows_steps)):
            return None
        loops = [loop for loop in loops if loop.step_loop is None]
        reached = [index for index, loop in enumerate(loops) if loop.has_count and loop.passes >= self._stop_at]
        if not reached:
            return None
        # An inner loop may be part of one step, such as writing a checkpoint, unless its source says otherwise.
        return next((loop for loop in reversed(loops[: reached[0] + 1]) if loop.site.names_steps), outer)


def _user_lines(frames: list[FrameType]) -> list[tuple[str, int]]:
    lines = ((frame.f_code.co_filename, frame.f_lineno or 0) for frame in frames)
    return [(plain_text(path, 400), line) for path, line in lines if files.is_user_file(path)][:MOST_LINES]


def _has_work_after(loop: Loop) -> bool:
    """Whether the training is probably still to come: the loop is in a function, and a framework is loaded."""
    return loop.module is None and any(name in sys.modules for name in FRAMEWORKS)
