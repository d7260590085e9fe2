"""For a short while, follow the user's code line by line, and note which line each kind of growth happens on."""

from __future__ import annotations

import collections
import sys
import types
from typing import Any, Callable, Sequence

from .. import cpython, files, listeners
from ..failure import is_the_programs
from ..files import Line
from ..frameworks import COMPILER_CODE, torch
from ..unpatched import _thread, time
from . import arrays
from .descent import Descent, Leads
from .meters import HolderMeter, Meter, Reading
from .tally import Change, Tally

MAX_SECONDS_INSIDE = 0.25  # on the user's lines
CALL_SECONDS, LINE_SECONDS = 3e-6, 1e-6  # what being told of a library's call and its return, or of a line, costs
STACK_ROOM = 60  # nested calls that reading the watched paths may need
_GENERATOR = 0x20  # a code flag


class _Position:
    """Of one thread."""

    def __init__(self) -> None:
        self.line: Line | None = None  # the user's line that is running, or that called what is
        self.foreign_line: Line | None = None  # the line that is running, if none of the user's led to it
        self.returned: Line | None = None  # on which the user's function has just returned to a library
        self.descent: Descent | None = None
        self.depth = 0
        self.deepest = -sys.maxsize  # at which there was stack room


class Tracer(cpython.LineListener):
    """One trace. It is told of every call, line and return of the traced threads, so a library's must cost little."""

    def __init__(self, meters: list[Meter], leads: Leads, thread: int, compiled: set[str]) -> None:
        """`meters` has the likeliest first. `compiled` names the functions that have been compiled."""
        self.meters, self._leads, self._thread, self.compiled = meters, leads, thread, compiled
        self._holders = [meter for meter in meters if isinstance(meter, HolderMeter)]
        self._likely_holders = [holder for holder in self._holders if holder.may_descend][:2]
        self._own: dict[str, bool] = {}
        self._positions: dict[int, _Position] = collections.defaultdict(_Position)
        self._state: dict[str, Reading] = {}
        self._inside = 0.0
        self._call_count = self._line_count = 0
        self.tally = Tally()
        self.began = time.monotonic()
        self.ended: float | None = None

    def end(self) -> bool:
        """From any thread. A traced one stops at its next line."""
        if self.ended is None:
            self.ended = time.monotonic()
        for holder in self._holders:
            holder.frame = None
        return listeners.remove(self)

    @property
    def cost(self) -> float:
        """In seconds, roughly."""
        return self._inside + CALL_SECONDS * self._call_count + LINE_SECONDS * self._line_count

    def seen_growing(self) -> set[str]:
        """The holders and counters that some line has added to a few times."""
        return self.tally.seen_growing() - {meter.name for meter in self.meters if meter.in_bytes}

    def start_in_line(self, stack: list[types.FrameType]) -> None:
        """In the probe's thread, while the traced one is held. A slow line may outlast the whole trace."""
        for holder in self._holders:
            holder.find_root(stack)
        self._changes(self._holders)
        self._enter(self._own_line(stack[-1]) if stack else None, self._positions[self._thread])

    def end_in_line(self) -> None:
        """Likewise, what the holders have gained on the line that is still running."""
        position = self._positions[self._thread]
        if self.ended is None and position.descent and position.descent.meter.is_holder:
            self._settle(position, self._holders)
        elif self.ended is None:
            self.tally.charge(position.line, self._changes(self._holders))

    # ---- In the program's threads ----

    def on_call(self, frame: types.FrameType) -> bool:
        code, position = frame.f_code, self._positions[_thread.get_ident()]
        self._call_count += 1
        position.depth += 1
        if cpython.sees_tracing(code):
            return self.end()
        if position.depth > position.deepest:
            position.deepest = position.depth
            if not cpython.has_stack_room(STACK_ROOM):
                return self.end()
        name = code.co_name
        if self._own.get(code.co_filename) is False and name not in self.compiled and not name.startswith("tf__"):
            return False
        return self._guarded(self._note_call, frame, position)

    def on_line(self, frame: types.FrameType) -> bool:
        position = self._positions[_thread.get_ident()]
        self._line_count += 1
        if self._own.get(frame.f_code.co_filename) is not False:
            return self._guarded(self._note_line, frame, position)
        if position.returned:
            self._guarded(self._note_resumed, frame, position)
        return (position.descent is not None or position.line is None) and self._below(frame, position)

    def on_return(self, frame: types.FrameType) -> bool:
        position = self._positions[_thread.get_ident()]
        position.depth -= 1
        if self._own.get(frame.f_code.co_filename) is not False:
            self._guarded(self._note_return, frame, position)
        elif position.descent is not None:
            self._below(frame, position, is_return=True)
        for holder in self._holders:
            if holder.frame is frame:
                holder.frame = None
        return False

    def _guarded(self, note: Callable[[Any, _Position], None], frame: Any, position: _Position) -> bool:
        began = time.thread_time()
        self._safely(note, frame, position)
        self._inside += time.thread_time() - began
        return (self._inside > MAX_SECONDS_INSIDE or self.ended is not None) and self.end()

    def _below(self, frame: types.FrameType, position: _Position, is_return: bool = False) -> bool:
        """A line of someone else's is about to run, or their function returns."""
        descent = position.descent
        if descent is None:
            is_foreign_thread = _thread.get_ident() != self._thread and bool(self._likely_holders)
            return is_foreign_thread and self._guarded(self._note_foreign_line, frame, position)
        if not self._leads.has_time(descent.meter.name):
            position.descent = None
        elif descent.needs(frame):
            began = time.thread_time()
            self._safely(self._note_library_line, frame.f_back if is_return else frame, position)
            self._leads.spend(descent.meter.name, time.thread_time() - began)
        return self.ended is not None and self.end()

    def _safely(self, note: Callable[[Any, _Position], None], frame: Any, position: _Position) -> None:
        try:
            with torch.WithoutDynamo():
                note(frame, position)
        except Exception as error:
            self.end()
            if not isinstance(error, RecursionError) and is_the_programs(error):
                raise

    def _is_own(self, frame: types.FrameType) -> bool:
        path = frame.f_code.co_filename
        if path not in self._own:
            self._own[path] = files.is_user_file(path)
        return self._own[path]

    def _own_line(self, frame: types.FrameType | None) -> Line | None:
        while frame is not None and not self._is_own(frame):
            frame = frame.f_back
        return None if frame is None else (frame.f_code.co_filename, frame.f_lineno or 0)

    def _note_call(self, frame: types.FrameType, position: _Position) -> None:
        """The arguments of a function that a framework calls. For a compiled one, that is when it is traced again."""
        code, caller = frame.f_code, frame.f_back
        is_converted = code.co_name.startswith("tf__") and files.is_generated(code.co_filename)
        is_librarys = code.co_name in self.compiled and not files.is_foundation(code.co_filename)
        is_wanted = self._is_own(frame) or is_converted or is_librarys
        if not is_wanted or not self.tally.wants_calls or code.co_flags & _GENERATOR:
            return
        if caller and any(part in caller.f_code.co_filename for part in COMPILER_CODE) and not self._is_own(caller):
            values, names = cpython.variables_of(frame), code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            described = {name: arrays.describe_argument(values.get(name)) for name in names}
            self.tally.note_call(self._own_line(caller), code.co_name[len("tf__") * is_converted :], described)

    def _note_line(self, frame: types.FrameType, position: _Position) -> None:
        if self._is_own(frame):
            line = frame.f_code.co_filename, frame.f_lineno or 0
            self.tally.note_caller(line, self._own_line(frame.f_back))
            self._move_to(line, position)

    def _note_return(self, frame: types.FrameType, position: _Position) -> None:
        if self._is_own(frame):
            returned = position.line
            self._move_to(self._own_line(frame.f_back), position)
            position.returned = returned

    def _note_resumed(self, frame: types.FrameType, position: _Position) -> None:
        """A function's variables are freed after it has returned, which is not the library's doing."""
        self.tally.charge(position.returned, self._changes([meter for meter in self.meters if meter.in_bytes]))
        position.returned = None

    def _note_library_line(self, frame: types.FrameType | None, position: _Position) -> None:
        if position.descent:
            position.descent.note(frame)

    def _note_foreign_line(self, frame: types.FrameType, position: _Position) -> None:
        position.line = self._own_line(frame)  # a thread can be deep in a call when the trace begins
        for name, gain, _ in self._changes(self._likely_holders):
            self.tally.charge_library(name, None, position.foreign_line, gain)
        position.foreign_line = frame.f_code.co_filename, frame.f_lineno or 0

    def _move_to(self, line: Line | None, position: _Position) -> None:
        self._settle(position, self.meters)
        self._enter(line, position)

    def _settle(self, position: _Position, meters: Sequence[Meter]) -> None:
        """Put what has changed down to the line that has just run."""
        descent, position.descent = position.descent, None
        lasting = descent.finish() if descent else {}
        changes = self._changes(meters)
        self.tally.charge(position.line, changes)
        if descent:
            spot = descent.meter.name, descent.at
            self._leads.note_try(spot, any(change.meter == spot[0] and change.gain >= 0 for change in changes))
            for library_line, gain in lasting.items():
                self.tally.charge_library(*spot, library_line, gain)

    def _enter(self, line: Line | None, position: _Position) -> None:
        position.line, position.foreign_line, position.returned = line, None, None
        lead = line and self._leads.meter_for(line)
        if line and lead:
            meter = next((meter for meter in self.meters if meter.name == lead and meter.may_descend), None)
            position.descent = Descent(meter, line) if meter else None

    def _changes(self, meters: Sequence[Meter]) -> list[Change]:
        """Since any thread last read them."""
        changes = []
        for meter in meters:
            now = meter.read()
            if now is not None:
                before, self._state[meter.name] = self._state.get(meter.name, now), now
                if now != before:
                    changes.append(Change(meter.name, now[0] - before[0], now[1] != before[1]))
        return changes
