"""For a short while, follow the user's code line by line, and note which line each kind of growth happens on."""

from __future__ import annotations

import collections
import gc
import sys
import time
import types
from typing import Any, Callable, Mapping, Sequence

from .. import cpython, files
from ..failure import is_the_programs
from ..frameworks import COMPILER_CODE, torch
from ..objects import attributes_of, collection_base, is_a, length_of
from . import arrays, roots

MAX_SECONDS_INSIDE = 0.25  # on the user's lines
CALL_SECONDS = 3e-6  # what being told of a library's call, its lines and its return costs
STACK_ROOM = 60  # nested calls that reading the watched paths may need
_GENERATOR = 0x20  # a code flag
MAX_LINES = 2000
MAX_CALLS = 200
MAX_WATCHED = 300  # objects under a holder that has no length of its own, or whose entries are what grows
_LEFT_ALONE = (type, types.ModuleType, types.FrameType, types.FunctionType)

Meter = Callable[[], Mapping[str, float]]


class Watch:
    """One path that is suspected of growing."""

    def __init__(self, name: str, root: roots.Root, edges: Sequence[Any], lengthens: bool) -> None:
        self.name = name
        self._root, self._edges, self._lengthens = root, edges, lengthens

    def _variables(self, stack: list[types.FrameType]) -> Any:
        file, name, first_line = self._root
        if not first_line:
            return attributes_of(sys.modules.get(name))
        for frame in stack:
            code = frame.f_code
            if code.co_firstlineno == first_line and (code.co_filename, code.co_name) == (file, name):
                return cpython.variables_of(frame, only=self._edges[0][1])
        return {}

    def read(self, stack: list[types.FrameType]) -> tuple[int, Any]:
        """How many entries it has, and something that changes when it is replaced or updated in place."""
        things = roots.trail(self._variables(stack), self._edges)
        if not things:
            return 0, None
        holder = things[-1]
        family = arrays.family_of(type(holder))
        if family == "torch":
            with torch.undisturbed():
                return 0, (id(holder), torch.graph_of(holder) is not None and torch.field_of(holder, "_version"))
        if is_a(holder, (str, bytes, bytearray)):
            return next(base.__len__(holder) for base in (str, bytes, bytearray) if is_a(holder, base)), None
        return (length_of(holder) or 0) if self._lengthens else _entries_under(holder), id(holder)


def _entries_under(holder: Any) -> int:
    entries, pending = 0, collections.deque([holder])
    seen: set[int] = set()
    while pending and len(seen) < MAX_WATCHED:
        thing = pending.popleft()
        if id(thing) in seen or is_a(thing, _LEFT_ALONE):
            continue
        seen.add(id(thing))
        length = length_of(thing)
        if length is None:
            length = len(gc.get_referents(thing)) if thing is holder else 0  # as in a bounded lru_cache
        entries += length
        if length <= MAX_WATCHED or thing is holder:
            # Lists are where entries pile up, so going into them would only use up the allowance.
            inside = gc.get_referents(thing) if thing is holder or collection_base(type(thing)) is not list else []
            pending.extend(filter(gc.is_tracked, inside[:MAX_WATCHED]))
    return entries


class Tracer(cpython.LineListener):
    """One trace. It is told of every call, line and return of the traced thread, so a library's must cost little."""

    def __init__(self, watches: list[Watch], counters: Meter, layers: Meter) -> None:
        self._watches, self._counters, self._layers = watches, counters, layers
        self._own: dict[str, bool] = {}
        self._line: tuple[str, int] | None = None  # the user's line that is running, or that called what is
        self._state: dict[str, tuple[float, Any]] = {}
        self._inside = 0.0
        self._call_count = self._depth = 0
        self._deepest = -sys.maxsize  # at which there was stack room
        self._gains: dict[tuple[str, Any], list[float]] = {}  # (what, line) -> net gain, rises, replacements
        self._callers: dict[Any, Any] = {}
        self._calls: list[tuple[Any, str, dict[str, str]]] = []
        self.began = time.monotonic()
        self.ended: float | None = None

    def end(self) -> bool:
        """From any thread. The traced one stops at its next line."""
        if self.ended is None:
            self.ended = time.monotonic()
            cpython.set_listener(cpython.LineListener())
        return cpython.stop_following()

    @property
    def cost(self) -> float:
        """In seconds, roughly."""
        return self._inside + CALL_SECONDS * self._call_count

    def seen_growing(self) -> set[str]:
        """The suspects and counters that some line has added to a few times."""
        gains = list(self._gains.items())
        return {name for (name, _), gain in gains if max(gain[1:]) >= 3} - {"live", "mapped"}

    def on_call(self, frame: types.FrameType) -> bool:
        code = frame.f_code
        self._call_count += 1
        self._depth += 1
        if cpython.sees_tracing(code):
            return self.end()
        if self._depth > self._deepest:
            self._deepest = self._depth
            if not cpython.has_stack_room(STACK_ROOM):
                return self.end()
        if self._own.get(code.co_filename) is False and not code.co_name.startswith("tf__"):
            return False
        return self._guarded(self._note_call, frame)

    def on_line(self, frame: types.FrameType) -> bool:
        return self._own.get(frame.f_code.co_filename) is not False and self._guarded(self._note_line, frame)

    def on_return(self, frame: types.FrameType) -> bool:
        self._depth -= 1
        return self._own.get(frame.f_code.co_filename) is not False and self._guarded(self._note_return, frame)

    def _guarded(self, note: Callable[[types.FrameType], None], frame: types.FrameType) -> bool:
        began = time.thread_time()
        try:
            with torch.WithoutDynamo():
                note(frame)
        except Exception as error:
            self.end()
            if not isinstance(error, RecursionError) and is_the_programs(error):
                raise
        self._inside += time.thread_time() - began
        return self._inside > MAX_SECONDS_INSIDE and self.end()

    def _is_own(self, frame: types.FrameType) -> bool:
        path = frame.f_code.co_filename
        if path not in self._own:
            self._own[path] = files.is_user_file(path)
        return self._own[path]

    def _own_line(self, frame: types.FrameType | None) -> tuple[str, int] | None:
        while frame is not None and not self._is_own(frame):
            frame = frame.f_back
        return None if frame is None else (frame.f_code.co_filename, frame.f_lineno or 0)

    def _note_call(self, frame: types.FrameType) -> None:
        """The arguments of a function that a framework calls. For a compiled one, that is when it is traced again."""
        code, caller = frame.f_code, frame.f_back
        is_converted = code.co_name.startswith("tf__") and files.is_generated(code.co_filename)
        if not (self._is_own(frame) or is_converted) or len(self._calls) >= MAX_CALLS or code.co_flags & _GENERATOR:
            return
        if caller and any(part in caller.f_code.co_filename for part in COMPILER_CODE) and not self._is_own(caller):
            values, names = cpython.variables_of(frame), code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            described = {name: arrays.describe_argument(values.get(name)) for name in names}
            self._calls.append((self._own_line(caller), code.co_name[len("tf__") * is_converted :], described))

    def _note_line(self, frame: types.FrameType) -> None:
        if self._is_own(frame):
            self._settle()
            self._line = frame.f_code.co_filename, frame.f_lineno or 0
            if len(self._callers) < MAX_LINES:
                self._callers[self._line] = self._own_line(frame.f_back)

    def _note_return(self, frame: types.FrameType) -> None:
        if self._is_own(frame):
            self._settle()
            self._line = self._own_line(frame.f_back)

    def _read(self) -> dict[str, tuple[float, Any]]:
        stack = cpython.with_awaiting(cpython.own_stack())
        state: dict[str, tuple[float, Any]] = {watch.name: watch.read(stack) for watch in self._watches}
        state.update((name, (value, None)) for name, value in {**self._counters(), **self._layers()}.items())
        return state

    def _settle(self) -> None:
        """Put what has changed down to the line that has just run."""
        before, self._state = self._state, self._read()
        for name, (amount, identity) in self._state.items():
            old_amount, old_identity = before.get(name, (amount, identity))
            if (amount != old_amount or identity != old_identity) and self._line:
                gain = self._gains.setdefault((name, self._line), [0, 0, 0])
                gain[0] += amount - old_amount
                gain[1] += amount > old_amount
                gain[2] += identity != old_identity

    def lines(self) -> list[dict[str, Any]]:
        by_size = sorted(self._gains.items(), key=lambda item: (-abs(item[1][0]), -item[1][2]))
        kept: collections.Counter[str] = collections.Counter()
        lines = []
        for (name, line), (gain, rises, replacements) in by_size:
            kept[name] += 1
            if kept[name] <= 10:
                caller = self._callers.get(line)
                lines.append(
                    {
                        "what": name,
                        "at": {"file": line[0], "line": line[1]},
                        "caller": caller and {"file": caller[0], "line": caller[1]},
                        "gain": gain,
                        "rises": rises,
                        "replacements": replacements,
                    }
                )
        return lines

    def calls(self) -> list[dict[str, Any]]:
        """The first few that each compiling line made."""
        compiling = {line for name, line in list(self._gains) if name in ("compilations", "traces")}
        kept: collections.Counter[Any] = collections.Counter()
        calls = []
        for line, function, arguments in self._calls:
            kept[line, function] += 1
            if line in compiling and kept[line, function] <= 4:
                calls.append({"at": {"file": line[0], "line": line[1]}, "function": function, "arguments": arguments})
        return calls[:24]
