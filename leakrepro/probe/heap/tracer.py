"""For a short while, follow the user's code line by line, and note which line each kind of growth happens on."""

from __future__ import annotations

import _thread
import collections
import sys
import time
import types
from typing import Any, Callable, Iterable, Sequence, Tuple

from .. import cpython, files
from ..failure import is_the_programs
from ..files import Line, site_of
from ..frameworks import COMPILER_CODE, torch
from . import arrays, ledger
from .descent import Descent
from .meters import HolderMeter, Meter, Reading

MAX_SECONDS_INSIDE = 0.25  # on the user's lines
MAX_SECONDS_BELOW, MAX_SECONDS_BELOW_ALL = 1.5, 4.0  # on libraries' lines in a whole run: for one meter, and for all
CALL_SECONDS, LINE_SECONDS = 3e-6, 1e-6  # what being told of a library's call and its return, or of a line, costs
STACK_ROOM = 60  # nested calls that reading the watched paths may need
_GENERATOR = 0x20  # a code flag
MAX_LINES = 2000
MAX_CALLS = 200
MAX_MOVES = 1500  # of malloc's bytes, that are kept in order
SMALL_MOVE = 512
DESCENTS = 3  # into one line, for one meter
MOST_TRIES = 40  # at those, as a line may add to a holder only now and then
UNDONE = 0.05  # how closely one line's net has to cancel another's, for that to be a temporary

Spot = Tuple[str, Line]  # a meter's name, and a line of the user's that moves it


class Leads:
    """The lines that are worth following into the libraries. They outlast a trace, which may be short."""

    def __init__(self) -> None:
        self.names: dict[Line, str] = {}  # of the meter to follow there
        self.tries: collections.Counter[Spot] = collections.Counter()
        self.successes: collections.Counter[Spot] = collections.Counter()
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._all_seconds = 0.0

    def spend(self, name: str, seconds: float) -> None:
        self._seconds[name] += seconds
        self._all_seconds += seconds

    def has_time(self, name: str) -> bool:
        return self._seconds[name] < MAX_SECONDS_BELOW and self._all_seconds < MAX_SECONDS_BELOW_ALL

    def is_open(self, spot: Spot) -> bool:
        return self.has_time(spot[0]) and self.successes[spot] < DESCENTS and self.tries[spot] < MOST_TRIES


class _Position:
    """Of one thread."""

    def __init__(self) -> None:
        self.line: Line | None = None  # the user's line that is running, or that called what is
        self.foreign_line: Line | None = None  # the line that is running, if none of the user's led to it
        self.returned: Line | None = None  # on which the user's function has just returned to a library
        self.descent: Descent | None = None
        self.depth = 0
        self.deepest = -sys.maxsize  # at which there was stack room


def _is_lead(meter: Meter, gain: list[float], others: Iterable[list[float]]) -> bool:
    net, rises, replacements, falls = gain
    if meter.is_holder:
        return net > 0 or replacements > 0
    is_undone = any(abs(net + other[0]) <= UNDONE * net for other in others)
    return net > 0 and rises >= 2 + 2 * falls and not is_undone


class Tracer(cpython.LineListener):
    """One trace. It is told of every call, line and return of the traced threads, so a library's must cost little."""

    def __init__(self, meters: list[Meter], leads: Leads, thread: int, compiled: set[str]) -> None:
        """`meters` has the likeliest first. `compiled` names the functions that have been compiled."""
        self._meters, self._leads, self._thread, self._compiled = meters, leads, thread, compiled
        self._holders = [meter for meter in meters if isinstance(meter, HolderMeter)]
        self._likely_holders = [holder for holder in self._holders if holder.may_descend][:2]
        self._own: dict[str, bool] = {}
        self._positions: dict[int, _Position] = collections.defaultdict(_Position)
        self._state: dict[str, Reading] = {}
        self._inside = 0.0
        self._call_count = self._line_count = 0
        self._gains: dict[Spot, list[float]] = {}  # net gain, rises, replacements, falls
        self._library_gains: dict[tuple[str, Line | None, Line], list[float]] = {}  # net gain, rises
        self._moves: ledger.Moves = []
        self._callers: dict[Line, Line | None] = {}
        self._calls: list[tuple[Any, str, dict[str, str]]] = []
        self.began = time.monotonic()
        self.ended: float | None = None

    def end(self) -> bool:
        """From any thread. A traced one stops at its next line."""
        if self.ended is None:
            self.ended = time.monotonic()
            cpython.set_listener(cpython.LineListener())
        for holder in self._holders:
            holder.frame = None
        return cpython.stop_following()

    @property
    def cost(self) -> float:
        """In seconds, roughly."""
        return self._inside + CALL_SECONDS * self._call_count + LINE_SECONDS * self._line_count

    def seen_growing(self) -> set[str]:
        """The holders and counters that some line has added to a few times."""
        gains = [(spot[0], gain) for spot, gain in list(self._gains.items())]
        gains += [(spot[0], gain) for spot, gain in list(self._library_gains.items())]
        in_bytes = {meter.name for meter in self._meters if meter.in_bytes}
        return {name for name, gain in gains if max(gain[1:3]) >= 3} - in_bytes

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
            self._charge(position.line, self._changes(self._holders))

    def choose_leads(self) -> None:
        """In the probe's thread: the lines that each meter has been seen to rise most on. The likeliest meter wins."""
        gains = list(self._gains.items())
        for meter in reversed([meter for meter in self._meters if meter.may_descend]):
            moves = {line: gain for (name, line), gain in gains if name == meter.name}
            rising = [line for line, gain in moves.items() if _is_lead(meter, gain, moves.values())]
            for line in sorted(rising, key=lambda line: -moves[line][0])[: 1 if meter.in_bytes else 2]:
                if self._leads.is_open((meter.name, line)):
                    self._leads.names[line] = meter.name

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
        if self._own.get(code.co_filename) is False and name not in self._compiled and not name.startswith("tf__"):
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
        is_librarys = code.co_name in self._compiled and not files.is_foundation(code.co_filename)
        is_wanted = self._is_own(frame) or is_converted or is_librarys
        if not is_wanted or len(self._calls) >= MAX_CALLS or code.co_flags & _GENERATOR:
            return
        if caller and any(part in caller.f_code.co_filename for part in COMPILER_CODE) and not self._is_own(caller):
            values, names = cpython.variables_of(frame), code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            described = {name: arrays.describe_argument(values.get(name)) for name in names}
            self._calls.append((self._own_line(caller), code.co_name[len("tf__") * is_converted :], described))

    def _note_line(self, frame: types.FrameType, position: _Position) -> None:
        if self._is_own(frame):
            line = frame.f_code.co_filename, frame.f_lineno or 0
            if len(self._callers) < MAX_LINES:
                self._callers[line] = self._own_line(frame.f_back)
            self._move_to(line, position)

    def _note_return(self, frame: types.FrameType, position: _Position) -> None:
        if self._is_own(frame):
            returned = position.line
            self._move_to(self._own_line(frame.f_back), position)
            position.returned = returned

    def _note_resumed(self, frame: types.FrameType, position: _Position) -> None:
        """A function's variables are freed after it has returned, which is not the library's doing."""
        self._charge(position.returned, self._changes([meter for meter in self._meters if meter.in_bytes]))
        position.returned = None

    def _note_library_line(self, frame: types.FrameType | None, position: _Position) -> None:
        if position.descent:
            position.descent.note(frame)

    def _note_foreign_line(self, frame: types.FrameType, position: _Position) -> None:
        position.line = self._own_line(frame)  # a thread can be deep in a call when the trace begins
        for name, gain, _ in self._changes(self._likely_holders):
            self._add_library_gain(name, None, position.foreign_line, gain)
        position.foreign_line = frame.f_code.co_filename, frame.f_lineno or 0

    def _move_to(self, line: Line | None, position: _Position) -> None:
        self._settle(position, self._meters)
        self._enter(line, position)

    def _settle(self, position: _Position, meters: Sequence[Meter]) -> None:
        """Put what has changed down to the line that has just run."""
        descent, position.descent = position.descent, None
        lasting = descent.finish() if descent else {}
        changes = self._changes(meters)
        self._charge(position.line, changes)
        if descent:
            spot = descent.meter.name, descent.at
            self._leads.tries[spot] += 1
            self._leads.successes[spot] += any(name == spot[0] and gain >= 0 for name, gain, _ in changes)
            for library_line, gain in lasting.items():
                self._add_library_gain(*spot, library_line, gain)

    def _enter(self, line: Line | None, position: _Position) -> None:
        position.line, position.foreign_line, position.returned = line, None, None
        lead = line and self._leads.names.get(line)
        if line and lead and self._leads.is_open((lead, line)):
            meter = next((meter for meter in self._meters if meter.name == lead and meter.may_descend), None)
            position.descent = Descent(meter, line) if meter else None

    def _charge(self, line: Line | None, changes: list[tuple[str, float, bool]]) -> None:
        if line is None:
            return
        for name, gain, is_replaced in changes:
            totals = self._gains.setdefault((name, line), [0, 0, 0, 0])
            totals[:] = totals[0] + gain, totals[1] + (gain > 0), totals[2] + is_replaced, totals[3] + (gain < 0)
            if name == "live" and abs(gain) > SMALL_MOVE and len(self._moves) < MAX_MOVES:
                self._moves.append((line, gain))

    def _changes(self, meters: Sequence[Meter]) -> list[tuple[str, float, bool]]:
        """Since any thread last read them: each one's name, its gain, and whether it was replaced."""
        changes = []
        for meter in meters:
            now = meter.read()
            if now is not None:
                before, self._state[meter.name] = self._state.get(meter.name, now), now
                if now != before:
                    changes.append((meter.name, now[0] - before[0], now[1] != before[1]))
        return changes

    def _add_library_gain(self, name: str, at: Line | None, line: Line | None, gain: float) -> None:
        if line:
            totals = self._library_gains.setdefault((name, at, line), [0, 0])
            totals[:] = totals[0] + gain, totals[1] + (gain > 0)

    # ---- Once it has ended ----

    def lines(self) -> list[dict[str, Any]]:
        by_size = sorted(self._gains.items(), key=lambda item: (-abs(item[1][0]), -item[1][2]))
        kept: collections.Counter[str] = collections.Counter()
        lines = []
        for (name, line), (gain, rises, replacements, falls) in by_size:
            kept[name] += 1
            if kept[name] <= 10:
                where = {"what": name, "at": site_of(line), "caller": site_of(self._callers.get(line))}
                lines.append({**where, "gain": gain, "rises": rises, "falls": falls, "replacements": replacements})
        return lines

    def lasting(self) -> list[dict[str, Any]]:
        """The lines whose allocations no later free matched in size. Empty if too many frees matched nothing."""
        moves = list(self._moves)
        nets = ledger.nets(moves)
        # A line that frees about what it allocates, at other times, has a cache or a variable of its own.
        moved = ledger.nets([(line, abs(gain)) for line, gain in moves])
        passed_on = [(line, gain) for line, gain in moves if abs(nets[line]) > moved[line] / 2]
        gains, unmatched = ledger.lasting_bytes(passed_on, SMALL_MOVE)
        largest = sorted(gains.items(), key=lambda item: -item[1])[:10] if unmatched <= sum(gains.values()) else []
        return [{"at": site_of(line), "bytes": round(size)} for line, size in largest]

    def library_lines(self) -> list[dict[str, Any]]:
        by_rises = sorted(self._library_gains.items(), key=lambda item: -item[1][1])
        return [
            {"what": name, "at": site_of(at), "library": site_of(line), "gain": gain, "rises": rises}
            for (name, at, line), (gain, rises) in by_rises[:20]
        ]

    def calls(self) -> list[dict[str, Any]]:
        """The first few that each compiling line made."""
        compiling = {line for name, line in list(self._gains) if name in ("compilations", "traces")}
        compiling |= {line for line, function, _ in self._calls if function in self._compiled}
        kept: collections.Counter[Any] = collections.Counter()
        calls = []
        for line, function, arguments in self._calls:
            kept[line, function] += 1
            if line and line in compiling and kept[line, function] <= 4:
                calls.append({"at": site_of(line), "function": function, "arguments": arguments})
        return calls[:24]
