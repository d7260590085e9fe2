"""Stop a program between two steps, by following its lines until the loop that takes the steps is back at its head."""

from __future__ import annotations

import dis
import sys
from types import CodeType, FrameType
from typing import Callable, Sequence

from ..frameworks import OPTIMIZER_CODE, uncompiled
from ..interpreter import listeners, tracing
from ..interpreter.pending_calls import call_in_main_thread
from ..interpreter.stacks import (
    ROOM_TO_WORK,
    THREADING,
    has_stack_room,
    is_too_deep,
    own_stack,
    stack_of,
    with_awaiting,
)
from ..interpreter.unpatched import _thread
from ..program import roots
from ..session import Session
from .sites import LoopSite, sites_around

# Several loops can be around a step. This many steps before the last are followed, to see which of them goes round.
# One would not do, since it may be the last of an epoch.
STEPS_FOLLOWED = 2
_MOST_ATTEMPTS = 20  # After this many attempts to follow the lines, the user is told that it does not work.
# A loop on one line is seen only as it jumps back. From Python 3.12, an exception there can skip `finally` blocks.
_CAN_RAISE_AT_A_JUMP = sys.version_info < (3, 12)


class _Head:
    """The head of one running loop. It keeps no frame, which would keep the frame's variables alive."""

    def __init__(self, frame: FrameType, site: LoopSite, depth: int) -> None:
        self.code, self.site, self.depth = frame.f_code, site, depth
        self.was_in_body = not site.is_in_header(frame.f_lineno or 0)
        self._offset = None if site.has_header_line else _start_of_pass(self.code, site)

    def is_reached(self, frame: FrameType) -> bool:
        """Whether the line that the frame is about to run begins a new pass."""
        if not self.site.has_header_line:
            is_safe = _CAN_RAISE_AT_A_JUMP or self.site.first_line < self.site.last_line
            return is_safe and frame.f_lasti == self._offset
        is_in_header = self.site.is_in_header(frame.f_lineno or 0)
        is_back, self.was_in_body = is_in_header and self.was_in_body, not is_in_header
        return is_back


def _start_of_pass(code: CodeType, site: LoopSite) -> int | None:
    """Return the offset that a loop jumps back to. It stands in for a head that has no line of its own."""
    line, lines, targets = 0, {}, []
    starts = dict(dis.findlinestarts(code))
    for instruction in dis.get_instructions(code):
        line = lines[instruction.offset] = starts.get(instruction.offset) or line
        if instruction.opcode in (*dis.hasjabs, *dis.hasjrel) and instruction.argval <= instruction.offset:
            targets.append(instruction.argval)
    return min((target for target in targets if site.first_line <= lines[target] <= site.body_line), default=None)


def _is_optimizer(frame: FrameType) -> bool:
    return any(map(frame.f_code.co_filename.__contains__, OPTIMIZER_CODE))


def exit_after_waiting() -> None:
    """Exit from a main thread that waited for the stepping thread. It must not go on as if all steps were taken."""
    stack = own_stack()
    if not stack or any(frame.f_code.co_name == "_shutdown" for frame in stack):
        return
    if stack[-1].f_code.co_filename != THREADING or tracing.is_foreign_tracer(sys.gettrace()):
        raise SystemExit(0)
    listeners.add(_ExitOutsideThreading())
    tracing.start_following()


class _ExitOutsideThreading(tracing.LineListener):
    """An exception inside `Thread.join` can leave a lock held, for which Python then waits for ever as it exits."""

    def on_line(self, frame: FrameType) -> bool:
        if frame.f_code.co_filename == THREADING:
            return False
        listeners.remove(self)
        raise SystemExit(0)

    def on_call(self, frame: FrameType) -> bool:
        return frame.f_code.co_name == "_shutdown" and listeners.remove(self)

    def on_return(self, frame: FrameType) -> bool:
        return False


class Stopper(tracing.LineListener):
    """Stops the program at the head of a loop. If it finds no safe point, it warns, and the program runs on."""

    def __init__(self, session: Session, stop: Callable[[], None]) -> None:
        """`stop` is called at the head of the loop, in its thread, and raises SystemExit."""
        self._session, self._stop = session, stop
        self._heads: list[_Head] = []
        self._thread = 0
        self._is_due = self._is_requested = self._has_warned = False
        self._attempts = 0
        self._stepping_depth = 0  # The head of this loop is between two steps, and so are those of the outer ones.
        # This is the depth of the outermost loop that has gone round since the last step.
        self._went_round: int | None = None

    def after_hook(self, is_due: bool, is_fetching: bool) -> None:
        """Called in the thread that took a step. `is_fetching` means that the step ended by asking for a batch."""
        if self._went_round is not None and self._heads:
            self._stepping_depth = max(self._stepping_depth, self._went_round)
        if not has_stack_room(ROOM_TO_WORK):
            self._warn("the program is close to Python's recursion limit")
            return
        with uncompiled():
            frames = [frame for frame in own_stack() if not _is_optimizer(frame)]
            self._follow(frames, [(frame, site) for frame in frames for site in sites_around(frame)], is_due)
            del frames
        is_at_head = any(not head.was_in_body and head.site.is_for for head in self._heads[: self._stepping_depth + 1])
        if is_due and is_fetching and is_at_head:
            self._stop_here()

    def request(self, path: str, site: LoopSite) -> None:
        """Stop the main thread at the head of that loop. This is called in the probe's thread."""
        if self._is_requested or self._heads:
            return
        if is_too_deep(stack_of(self._session.main_thread)):
            self._warn("the program is close to Python's recursion limit")
            return

        def follow_loop() -> None:
            try:
                with uncompiled():
                    frames = with_awaiting(own_stack())
                    in_file = [frame for frame in frames if frame.f_code.co_filename == path]
                    loops = [(frame, site) for frame in in_file if site in sites_around(frame)]
                    if loops and self._session.is_active:
                        self._follow(frames, loops[:1], is_due=True)
            except Exception as error:
                self._session.fail(error)
            finally:
                self._is_requested = False

        self._is_requested = True
        call_in_main_thread(follow_loop)

    def cancel(self) -> bool:
        self._heads = []
        return listeners.remove(self)

    def _follow(self, frames: list[FrameType], loops: Sequence[tuple[FrameType, LoopSite]], is_due: bool) -> None:
        self._attempts += is_due
        obstacle = self._obstacle(frames) if loops else "no loop was found in the source around the step"
        if not _CAN_RAISE_AT_A_JUMP and loops and all(site.first_line == site.last_line for _, site in loops):
            obstacle = "its whole loop is on one line"
        if obstacle:
            self.cancel()
            if is_due:
                self._warn(obstacle)
            return
        if self._attempts > _MOST_ATTEMPTS:
            self._warn("its loop was not seen to come back to its head")
        self._thread, self._is_due, self._went_round = _thread.get_ident(), is_due, None
        self._heads = [_Head(frame, site, depth) for depth, (frame, site) in enumerate(loops)]
        listeners.add(self)
        if sys.gettrace() is None:
            tracing.start_following()

    def _obstacle(self, frames: list[FrameType]) -> str | None:
        if tracing.is_foreign_tracer(sys.gettrace()):
            return "a debugger or a coverage tool is following its lines"
        if not tracing.can_be_followed(frames):
            return "its lines cannot be followed without changing what they do"
        if _thread.get_ident() != self._session.main_thread and not roots.is_awaited_by(self._session.main_thread):
            return "its steps are taken in one thread while the main thread does other work"
        return None

    def _warn(self, obstacle: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._session.sampler.warn(f"--steps could not stop the program between two steps, as {obstacle}.")

    def on_call(self, frame: FrameType) -> bool:
        return tracing.sees_tracing(frame.f_code) and self.cancel()

    def on_return(self, frame: FrameType) -> bool:
        return False

    def on_line(self, frame: FrameType) -> bool:
        if not self._session.is_active:
            return self.cancel()
        code = frame.f_code
        for head in self._heads:
            if head.code is code and _thread.get_ident() == self._thread:
                self._note_line(head, frame)
        return False

    def _note_line(self, head: _Head, frame: FrameType) -> None:
        if head.is_reached(frame):
            if self._is_due and head.depth <= self._stepping_depth:
                self._stop_here()
            elif self._went_round is None or head.depth < self._went_round:
                self._went_round = head.depth
        elif head.depth == 0 and (frame.f_lineno or 0) > head.site.last_line:
            self.cancel()  # The outermost loop has ended by itself.

    def _stop_here(self) -> None:
        if sys.exc_info()[1] is not None:  # SystemExit would take that exception's place, and hide the failure.
            self._warn("it is handling an exception")
            return
        self.cancel()
        self._stop()
