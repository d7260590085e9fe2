"""The stacks of this thread and of others. A stack is a list of frames, with the outermost first."""

from __future__ import annotations

import itertools
import operator
import os
import sys
from types import CoroutineType, FrameType
from typing import Any, Sequence

from .frames import variable_of
from .gil import can_read_other_threads
from .unpatched import _thread

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
THREADING = os.path.join(_STANDARD_LIBRARY, "threading.py")
# Where asyncio keeps the coroutine that it was asked to run: the file, the function and its variables.
_EVENT_LOOPS = {
    (os.path.join(_STANDARD_LIBRARY, "asyncio", "runners.py"), "run"): ("main", "coro"),
    (os.path.join(_STANDARD_LIBRARY, "asyncio", "base_events.py"), "run_until_complete"): ("future",),
}
ROOM_TO_WORK = 100  # A pause or the closing experiments may need this many nested calls.
_is_running, _awaited_by = operator.attrgetter("cr_running"), operator.attrgetter("cr_await")


def own_stack() -> list[FrameType]:
    """The caller's own frame is left out, since it would make a reference cycle with the list."""
    return _stack_from(sys._getframe(1).f_back)


def stack_of(thread: int) -> list[FrameType]:
    """Pause the collector before this call. Drop the frames soon, since they keep their variables alive."""
    return _stack_from(sys._current_frames().get(thread)) if can_read_other_threads() else []


def find_main_thread() -> int:
    """Return the main thread's id. Under gevent, `threading` does not know it, so the oldest thread is taken."""
    threading, newest_first = sys.modules.get("threading"), list(sys._current_frames())
    known = threading.main_thread().ident if threading else None
    return int(known) if known is not None and known in newest_first else newest_first[-1]


def other_stacks() -> dict[int, list[FrameType]]:
    """Return the stacks of all other threads, by thread id, as they were at one moment."""
    frames = sys._current_frames() if can_read_other_threads() else {}
    frames.pop(_thread.get_ident(), None)
    return {thread: _stack_from(frame) for thread, frame in frames.items()}


def other_threads() -> list[int]:
    if not can_read_other_threads():
        return []
    return [thread for thread in list(sys._current_frames()) if thread != _thread.get_ident()]


def _stack_from(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def with_awaiting(frames: list[FrameType]) -> list[FrameType]:
    """Add asyncio's main coroutine and those that it awaits, which leave the stack while other tasks run."""
    for index, frame in enumerate(frames):
        for name in _EVENT_LOOPS.get((frame.f_code.co_filename, frame.f_code.co_name), ()):
            awaiting = _awaiting(variable_of(frame, name))
            if awaiting:
                return frames if awaiting[0] in frames else [*frames[: index + 1], *awaiting, *frames[index + 1 :]]
    return frames


def _awaiting(work: Any) -> list[FrameType]:
    """Return the frames of a coroutine or a task, and of the coroutines that it awaits."""
    frames = []
    coroutine = work._coro if type(work).__module__ == "_asyncio" and hasattr(work, "_coro") else work
    while type(coroutine) is CoroutineType:
        frames.append(coroutine.cr_frame)
        # Reading `cr_await` of a running coroutine can go past its stack, and crash. The check and the read are
        # one chain of C calls, so that no thread can resume the coroutine between them.
        coroutine = next(map(_awaited_by, itertools.filterfalse(_is_running, [coroutine])), None)
    return [frame for frame in frames if frame is not None]


def is_too_deep(stack: Sequence[FrameType]) -> bool:
    """Whether the calls that the probe would ask of that thread could pass the recursion limit."""
    return len(stack) > sys.getrecursionlimit() - ROOM_TO_WORK


def has_stack_room(levels: int) -> bool:
    """Whether this thread could make that many nested calls."""
    try:
        return levels <= 0 or has_stack_room(levels - 1)
    except RecursionError:
        return False
