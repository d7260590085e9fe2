"""What one trace saw each line do to each meter. Several threads may add to it."""

from __future__ import annotations

import collections
from typing import Any, Container, Iterable, NamedTuple, Tuple

from ..files import Line, site_of
from . import ledger

MAX_LINES = 2000
MAX_CALLS = 200
MAX_MOVES = 1500  # of malloc's bytes, that are kept in order
SMALL_MOVE = 512
REPORTED_LINES = 10  # for each meter
REPEATS = 3

Spot = Tuple[str, Line]  # a meter's name, and a line of the user's that moves it


class Change(NamedTuple):
    meter: str
    gain: float
    is_replaced: bool


class Gain(NamedTuple):
    gain: float = 0  # net
    rises: int = 0
    falls: int = 0
    replacements: int = 0

    def plus(self, gain: float, is_replaced: bool = False) -> Gain:
        return Gain(self.gain + gain, self.rises + (gain > 0), self.falls + (gain < 0), self.replacements + is_replaced)


class Tally:
    def __init__(self) -> None:
        self._gains: dict[Spot, Gain] = {}
        self._library_gains: dict[tuple[str, Line | None, Line], Gain] = {}
        self._moves: ledger.Moves = []
        self._callers: dict[Line, Line | None] = {}
        self._calls: list[tuple[Line | None, str, dict[str, str]]] = []

    def charge(self, line: Line | None, changes: Iterable[Change]) -> None:
        if line is None:
            return
        for meter, gain, is_replaced in changes:
            self._gains[meter, line] = self._gains.get((meter, line), Gain()).plus(gain, is_replaced)
            if meter == "live" and abs(gain) > SMALL_MOVE and len(self._moves) < MAX_MOVES:
                self._moves.append((line, gain))

    def charge_library(self, meter: str, at: Line | None, line: Line | None, gain: float) -> None:
        """`at` is the user's line that led to the library's, if one did."""
        if line:
            self._library_gains[meter, at, line] = self._library_gains.get((meter, at, line), Gain()).plus(gain)

    def note_caller(self, line: Line, caller: Line | None) -> None:
        if len(self._callers) < MAX_LINES:
            self._callers[line] = caller

    @property
    def wants_calls(self) -> bool:
        return len(self._calls) < MAX_CALLS

    def note_call(self, at: Line | None, function: str, arguments: dict[str, str]) -> None:
        self._calls.append((at, function, arguments))

    def gains_of(self, meter: str) -> dict[Line, Gain]:
        return {line: gain for (name, line), gain in list(self._gains.items()) if name == meter}

    def seen_growing(self) -> set[str]:
        """The meters that some line has raised or replaced a few times."""
        gains = [(spot[0], gain) for spot, gain in list(self._gains.items())]
        gains += [(spot[0], gain) for spot, gain in list(self._library_gains.items())]
        return {meter for meter, gain in gains if max(gain.rises, gain.replacements) >= REPEATS}

    # ---- As the record has it, once the trace has ended ----

    def lines(self) -> list[dict[str, Any]]:
        by_size = sorted(self._gains.items(), key=lambda item: (-abs(item[1].gain), -item[1].replacements))
        kept: collections.Counter[str] = collections.Counter()
        lines = []
        for (meter, line), gain in by_size:
            kept[meter] += 1
            if kept[meter] <= REPORTED_LINES:
                caller = site_of(self._callers.get(line))
                lines.append({"what": meter, "at": site_of(line), "caller": caller, **gain._asdict()})
        return lines

    def lasting(self) -> list[dict[str, Any]]:
        """The lines whose allocations no later free matched in size. Empty if too many frees matched nothing."""
        moves = list(self._moves)
        # A line that frees about what it allocates, at other times, has a cache or a variable of its own.
        nets, moved = ledger.nets(moves), ledger.nets([(line, abs(gain)) for line, gain in moves])
        passed_on = [(line, gain) for line, gain in moves if abs(nets[line]) > moved[line] / 2]
        gains, unmatched = ledger.lasting_bytes(passed_on, SMALL_MOVE)
        largest = sorted(gains.items(), key=lambda item: -item[1]) if unmatched <= sum(gains.values()) else []
        return [{"at": site_of(line), "bytes": round(size)} for line, size in largest[:REPORTED_LINES]]

    def library_lines(self) -> list[dict[str, Any]]:
        by_rises = sorted(self._library_gains.items(), key=lambda item: -item[1].rises)
        return [
            {"what": meter, "at": site_of(at), "library": site_of(line), "gain": gain.gain, "rises": gain.rises}
            for (meter, at, line), gain in by_rises[: 2 * REPORTED_LINES]
        ]

    def calls(self, compiled: Container[str]) -> list[dict[str, Any]]:
        """The first few that each compiling line made. `compiled` names the functions that have been compiled."""
        compiling: set[Line | None] = {*self.gains_of("compilations"), *self.gains_of("traces")}
        compiling |= {line for line, function, _ in self._calls if function in compiled}
        kept: collections.Counter[Any] = collections.Counter()
        calls = []
        for line, function, arguments in self._calls:
            kept[line, function] += 1
            if line and line in compiling and kept[line, function] <= 4:
                calls.append({"at": site_of(line), "function": function, "arguments": arguments})
        return calls[:24]
