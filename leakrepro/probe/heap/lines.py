"""For a short while, watch the program line by line, and note on which line a holder or a counter grows."""

from __future__ import annotations

import collections
import sys
from types import CodeType, FrameType
from typing import Callable, Collection, Sequence

from ..frameworks import COMPILER_CODE, CONVERTED_PREFIXES, uncompiled
from ..interpreter import listeners, monitoring, tracing
from ..interpreter.frames import variables_of
from ..interpreter.stacks import has_stack_room
from ..interpreter.unpatched import _thread, time
from ..program import files, owners
from ..program.failure import is_program_exception
from ..program.files import Line
from . import arrays
from .escapes import Escapes
from .meters import GONE, HolderMeter, Meter, Reading
from .tally import Change, Tally

MOST_SECONDS = 0.25  # A trace may spend this on the user's lines, and as much again on a library's.
_GENERATOR = 0x20  # a code flag


class _Position:
    """Where one thread is."""

    def __init__(self) -> None:
        self.line: Line | None = None  # the user's line that is running, or that called what is
        self.library_line: Line | None = None  # the line under it, in a file that defines a holder's owner
        self.depth = 0
        self.deepest = -sys.maxsize  # The stack is known to have room down to this depth.


class LineWatcher(tracing.LineListener):
    """One trace.

    Before Python 3.12 it is told of every call, line and return of one thread, so a library's must cost little.
    """

    def __init__(
        self,
        holders: list[HolderMeter],
        counters: list[Meter],
        library_files: set[str],
        compiled: set[str],
        thread: int,
        escapes: Escapes | None = None,
        only_naming: Collection[str] = (),
    ) -> None:
        """`holders` has the likeliest first. `compiled` names the functions that have been compiled.

        With `only_naming`, the trace is *narrow*. It follows only the user's functions that use one of those names.
        """
        self.only_naming = frozenset(only_naming)
        self.ran_out = False  # The user's lines took all of its time.
        self._holders, self._meters = holders, [*holders, *counters]
        self.compiled, self.thread = compiled, thread
        self._is_followed = dict.fromkeys(library_files, True)  # by file
        self._library_files = library_files
        self._positions: dict[int, _Position] = collections.defaultdict(_Position)
        self._readings: dict[str, Reading] = {}
        self._gone: dict[str, Reading] = {}  # the last reading of each path that leads nowhere for now
        self.escapes = escapes
        self._seconds = {False: 0.0, True: 0.0}  # The key is whether they were spent on a library's lines.
        self._events = 0
        self.tally = Tally()
        self.began = time.monotonic()
        self.ended: float | None = None

    def end(self) -> bool:
        """Any thread may call this. A traced thread stops being traced at its next line."""
        if self.ended is None:
            self.ended = time.monotonic()
        monitoring.stop(self)
        return listeners.remove(self)

    @property
    def has_started(self) -> bool:
        """Before Python 3.12 the thread has to start following its lines, and a signal's exception can prevent that."""
        return monitoring.EXISTS or self._events > 0

    @property
    def cost(self) -> float:
        """Return roughly how many seconds the trace has cost."""
        return sum(self._seconds.values()) + tracing.EVENT_SECONDS * self._events

    def start_in_line(self, stack: list[FrameType]) -> None:
        """Take the first readings, in the probe's thread, during a hold. A slow line may outlast the whole trace."""
        self._changes(self._holders)
        self._positions[self.thread].line = _users_line(stack[-1] if stack else None)

    def end_in_line(self) -> None:
        """Charge what the holders have gained to the line that is still running. This too is done during a hold."""
        if self.ended is None:
            self._charge(self._positions[self.thread], self._holders)

    # ---- In the program's threads ----

    def follows(self, code: CodeType) -> bool:
        return self._follows_lines(code) or self._may_be_compiled(code)

    def _follows_lines(self, code: CodeType) -> bool:
        if not self._follows_file(code.co_filename):
            return False
        if not self.only_naming or code.co_filename in self._library_files:
            return True
        return not self.only_naming.isdisjoint(code.co_names + code.co_varnames + code.co_freevars + code.co_cellvars)

    def _follows_file(self, path: str) -> bool:
        is_followed = self._is_followed.get(path)
        if is_followed is None:
            is_followed = self._is_followed[path] = files.is_user_file(path)
        return is_followed

    def _may_be_compiled(self, code: CodeType) -> bool:
        return code.co_name in self.compiled or code.co_name.startswith(CONVERTED_PREFIXES)

    def on_call(self, frame: FrameType) -> bool:
        code, position = frame.f_code, self._positions[_thread.get_ident()]
        self._events += 1
        position.depth += 1
        # The probe's own holds ask for the tracer.
        if tracing.sees_tracing(code) and not files.is_probe_file(code.co_filename):
            return self.end()
        # sys.monitoring skips some calls, so there the depth is not known.
        if position.depth > position.deepest or monitoring.EXISTS:
            position.deepest = position.depth
            if not has_stack_room(tracing.ROOM_TO_FOLLOW):
                return self.end()
        return self.follows(code) and self._guarded(self._note_call, frame)

    def on_line(self, frame: FrameType) -> bool:
        self._events += 1
        path = frame.f_code.co_filename
        if self._is_followed.get(path) is False:  # Most lines are a library's, and must not cost another call.
            return False
        return self._follows_lines(frame.f_code) and self._guarded(self._move, frame)

    def on_return(self, frame: FrameType) -> bool:
        self._events += 1
        self._positions[_thread.get_ident()].depth -= 1
        code = frame.f_code
        is_followed = self._is_followed.get(code.co_filename, False) and self._follows_lines(code)
        return is_followed and self._guarded(self._leave, frame)

    def _guarded(self, note: Callable[[FrameType], None], frame: FrameType) -> bool:
        began, is_in_library = time.thread_time(), frame.f_code.co_filename in self._library_files
        try:
            with uncompiled():
                note(frame)
        except Exception as error:
            self.end()
            if not isinstance(error, RecursionError) and is_program_exception(error):
                raise
        self._seconds[is_in_library] += time.thread_time() - began
        if self._seconds[True] > MOST_SECONDS:
            self._is_followed.update(dict.fromkeys(self._library_files, False))
        on_lines = self._seconds[False] - (self.escapes.cost if self.escapes else 0)  # Escapes has its own limit.
        self.ran_out = on_lines > MOST_SECONDS
        if self.ran_out or self.ended is not None:
            return self.end()
        return False

    def _note_call(self, frame: FrameType) -> None:
        """Note the arguments of a function that a framework calls. A compiled one is called when it is traced again."""
        code, caller = frame.f_code, frame.f_back
        is_converted = code.co_name.startswith(CONVERTED_PREFIXES) and owners.is_generated(code.co_filename)
        is_in_library = code.co_name in self.compiled and not files.is_framework_file(code.co_filename)
        is_wanted = files.is_user_file(code.co_filename) or is_converted or is_in_library
        if not (is_wanted and caller and self.tally.wants_calls) or code.co_flags & _GENERATOR:
            return
        path = caller.f_code.co_filename
        if any(part in path for part in COMPILER_CODE) and not files.is_user_file(path):
            values, names = variables_of(frame), code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            described = {name: arrays.describe_argument(values.get(name)) for name in names}
            function = _unconverted(code.co_name) if is_converted else code.co_name
            self.tally.note_call(_users_line(caller), function, described)

    def _move(self, frame: FrameType | None) -> None:
        """Charge what has changed to the line that has just run. `frame` is the one that runs next."""
        position, path = self._positions[_thread.get_ident()], frame.f_code.co_filename if frame else ""
        is_in_library = path in self._library_files and self._is_followed[path]
        self._charge(position, self._holders[:2] if is_in_library else self._meters)
        if self.escapes and not is_in_library and _thread.get_ident() == self.thread:
            self.escapes.note_line(position.line, frame)
        position.line = _users_line(frame)
        position.library_line = (path, frame.f_lineno or 0) if frame and is_in_library else None
        if frame and position.line and position.line[0] == path:
            self.tally.note_caller(position.line, _users_line(frame.f_back))

    def _leave(self, frame: FrameType) -> None:
        self._move(frame.f_back)

    def _charge(self, position: _Position, meters: Sequence[Meter]) -> None:
        library_line = position.library_line
        is_followed = library_line and self._is_followed[library_line[0]]
        self.tally.charge(position.line, library_line if is_followed else None, self._changes(meters))

    def _changes(self, meters: Sequence[Meter]) -> list[Change]:
        """Return how the meters have changed since any thread last read them."""
        changes = []
        for meter in meters:
            now = meter.read()
            if now is GONE:
                # What it has when it comes back was not added by the line that assigns its variable.
                if meter.name in self._readings:
                    self._gone[meter.name] = self._readings.pop(meter.name)
            elif now is not None:
                if self._gone.pop(meter.name, None) == now and now[0]:
                    self.tally.outlasting.add(meter.name)
                before, self._readings[meter.name] = self._readings.get(meter.name, now), now
                if now != before:
                    changes.append(Change(meter.name, now[0] - before[0], now[1] != before[1]))
        return changes


def _unconverted(name: str) -> str:
    """Return the name that a function had before a framework's compiler rewrote it."""
    for prefix in CONVERTED_PREFIXES:
        if name.startswith(prefix):
            return name[len(prefix) :]
    return name


def _users_line(frame: FrameType | None) -> Line | None:
    while frame is not None and not files.is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno or 0)
