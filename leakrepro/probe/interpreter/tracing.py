"""Tell a listener of each call, line and return of one thread.

sys.settrace writes to each frame that it follows, and before Python 3.11 it can undo another thread's change to a
closure variable. PyEval_SetTrace does neither, but wants a C function: f(object, frame, event). The comparison
function has that signature, and turns the four events into the operators <, <=, == and !=.
"""

from __future__ import annotations

import ctypes
import dis
import functools
import itertools
import operator
import sys
from types import CodeType, FrameType
from typing import Any, Callable, Dict, Iterator, Tuple

from .stacks import THREADING

_api: Any = ctypes.PyDLL(None)

EVENT_SECONDS = 1.5e-6  # This is about what it costs to be told of a call, a line or a return.
ROOM_TO_FOLLOW = 60  # nested calls that a listener may make
_BOOTSTRAP = THREADING, "_bootstrap_inner"
# A traced thread's method calls take one more reference to the object, and NumPy then refuses to resize it.
_TRACING_BINDS_METHODS = sys.version_info < (3, 12)
_SEES_TRACING = frozenset(
    {"gettrace", "settrace", "f_trace", "f_trace_opcodes", "get_events", "_all_events", "use_tool_id", "get_tool"}
)


class LineListener:
    """Its `on_` methods must return False, which reaches Python as zero: a trace function's sign of success."""

    def follows(self, code: CodeType) -> bool:
        """Whether it wants to hear of that function. It may be told of others too."""
        return True

    def on_call(self, frame: FrameType) -> bool:
        return stop_following()

    on_line = on_return = on_call


# Python closes a dropped generator in a finalizer, and ignores any exception there. If a listener ran then, so could a
# signal's handler, and a Ctrl-C would be lost. So a generator's call is announced late: when it runs a line, or enters
# another generator. Until then its events are handled by built-in functions alone, during which no signal is handled.
# That is why the handlers below are chosen by chains of iterators, and not by `if`.

Handler = Callable[[FrameType], object]
Handlers = Dict[Tuple[bool, bool], Handler]  # by whether the frame is a generator's, and by one more condition

_RESUMABLE = 0x20 | 0x80 | 0x200  # the code flags of a generator, a coroutine and an asynchronous generator
_announced: set[int] = set()  # the ids of the generators' frames whose call the listener has been told of
_just_entered: list[bool] = []  # not empty while the last event was a generator's call that is yet to be announced
_on_call: Handlers = {}
_on_line: Handlers = {}
_on_return: Handlers = {}

# These two handlers run no bytecode. `next` makes one call and returns None. The frame is only its unused default.
_note_entry = functools.partial(next, map(_just_entered.append, itertools.repeat(True)))
_note_exit = functools.partial(next, map(list.clear, itertools.repeat(_just_entered)))


def _traced_frames() -> Iterator[FrameType]:
    """Yield the running frame each time. No Python frame is added, so that is the frame that is being traced."""
    return itertools.starmap(sys._getframe, itertools.repeat(()))


def _is_announced() -> Iterator[bool]:
    return map(_announced.__contains__, map(id, _traced_frames()))


def _chosen_from(handlers: Handlers, condition: Iterator[bool]) -> property:
    """Return a property that gives the handler for the traced frame. Python then calls that with the frame."""
    flags = map(operator.attrgetter("f_code.co_flags"), _traced_frames())
    is_generator = map(bool, map(_RESUMABLE.__and__, flags))
    return property(functools.partial(next, map(handlers.__getitem__, zip(is_generator, condition))))


class _Follower:
    """Singleton. CPython calls it without holding a reference, so never free it."""

    __slots__ = ()
    # The four operators stand for a call, an exception, a line and a return, in that order.
    __lt__ = _chosen_from(_on_call, map(bool, itertools.repeat(_just_entered)))
    __le__ = staticmethod(operator.not_)  # A frame is true, so this returns False.
    __eq__ = _chosen_from(_on_line, _is_announced())
    __ne__ = _chosen_from(_on_return, _is_announced())
    __hash__ = object.__hash__

    def __call__(self, *_: object) -> None:
        """This is reached only if the program saved the follower with gettrace, and gave it to settrace."""
        sys.settrace(None)


_follower: Any = _Follower()
start_following = functools.partial(_api.PyEval_SetTrace, _api.PyObject_RichCompareBool, ctypes.py_object(_follower))


def set_listener(listener: LineListener) -> None:
    """The listener hears from a thread once that has called `start_following`. A plain LineListener ends the trace."""

    def announce(frame: FrameType) -> bool:
        _just_entered.clear()
        _announced.add(id(frame))
        return listener.on_call(frame)

    def on_first_line(frame: FrameType) -> object:
        announce(frame)
        return sys.gettrace() is _follower and _on_line[True, True](frame)  # That call may have changed the listener.

    def on_yield(frame: FrameType) -> bool:
        _announced.discard(id(frame))
        return listener.on_return(frame)

    _announced.clear()
    _just_entered.clear()
    # A chain of `yield from` runs no line on its way down. Every second link is announced, so its depth is noticed.
    _fill(_on_call, listener.on_call, {False: _note_entry, True: announce})
    _fill(_on_line, listener.on_line, {False: on_first_line, True: listener.on_line})
    _fill(_on_return, listener.on_return, {False: _note_exit, True: on_yield})


def _fill(handlers: Handlers, for_function: Handler, for_generator: dict[bool, Handler]) -> None:
    for condition in (False, True):
        handlers[False, condition], handlers[True, condition] = for_function, for_generator[condition]


def is_own_tracer(tracer: object) -> bool:
    return tracer is _follower


def is_foreign_tracer(tracer: object) -> bool:
    return tracer is not None and tracer is not _follower


def stop_following() -> bool:
    if sys.gettrace() is _follower:
        sys.settrace(None)
    return False


def sees_tracing(code: CodeType) -> bool:
    """Whether the function could notice that it is traced. It must not run while lines are followed."""
    if _TRACING_BINDS_METHODS and "resize" in code.co_names and "numpy" in sys.modules and _resizes_in_place(code):
        return True
    return not _SEES_TRACING.isdisjoint(code.co_names)


@functools.lru_cache(maxsize=64)
def _resizes_in_place(code: CodeType) -> bool:
    """Whether the code may call NumPy's `resize`, which returns nothing.

    The `resize` of Pillow and of OpenCV is harmless. It is told apart by the fact that its result is used.
    """
    instructions = list(dis.get_instructions(code))
    is_installed = "-packages/" in code.co_filename
    for index, instruction in enumerate(instructions):
        if (instruction.opname, instruction.argval) == ("LOAD_METHOD", "resize"):
            use = _use_of_result(instructions[index + 1 :])
            if use in (None, "POP_TOP", "PRINT_EXPR", "LIST_APPEND") or (use == "RETURN_VALUE" and not is_installed):
                return True
    return False


def _use_of_result(instructions: list[dis.Instruction]) -> str | None:
    """Return the operation that follows the call of a method that has just been loaded, or None if unknown."""
    depth = 2  # LOAD_METHOD has put two values on the stack, and the call leaves one.
    for instruction, following in zip(instructions, instructions[1:]):
        if "JUMP" in instruction.opname:
            return None
        if instruction.opname not in ("EXTENDED_ARG", "NOP"):
            depth += dis.stack_effect(instruction.opcode, instruction.arg)
        if depth == 1:
            return following.opname
    return None


def can_be_followed(frames: list[FrameType]) -> bool:
    # The function that begins each Thread can call settrace, but is past that once it has called anything else.
    past = [frame for frame in frames[:-1] if (frame.f_code.co_filename, frame.f_code.co_name) == _BOOTSTRAP]
    return not any(frame.f_trace_opcodes or (sees_tracing(frame.f_code) and frame not in past) for frame in frames)
