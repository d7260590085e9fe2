"""What one trace saw each line do to each meter. Several threads may add to it."""

from __future__ import annotations

import collections
from typing import Any, Container, Iterable, NamedTuple, Tuple

from ..program.files import Line, site_of

MAX_LINES = 2000
MAX_CALLS = 200
REPORTED_LINES = 10  # for each meter
REPEATS = 3

Spot = Tuple[str, Line]  # a meter's name, and a line of the user's that moves it


class Change(NamedTuple):
    meter: str
    gain: float
    is_replaced: bool


class Gain(NamedTuple):
    gain: float = 0  # This is the net gain.
    rises: int = 0
    falls: int = 0
    replacements: int = 0

    def plus(self, gain: float, is_replaced: bool = False) -> Gain:
        return Gain(self.gain + gain, self.rises + (gain > 0), self.falls + (gain < 0), self.replacements + is_replaced)


class Tally:
    def __init__(self) -> None:
        self._gains: dict[Spot, Gain] = {}
        self._library_gains: dict[tuple[str, Line | None, Line], Gain] = {}
        self._callers: dict[Line, Line | None] = {}
        self._calls: list[tuple[Line | None, str, dict[str, str]]] = []
        self.outlasting: set[str] = set()  # These holders were still there after their variable was assigned again.

    def charge(self, line: Line | None, library_line: Line | None, changes: Iterable[Change]) -> None:
        """`line` is the user's that led to the library's, if one did."""
        for meter, gain, is_replaced in changes:
            if line:
                self._gains[meter, line] = self._gains.get((meter, line), Gain()).plus(gain, is_replaced)
            if library_line:
                key = meter, line, library_line
                self._library_gains[key] = self._library_gains.get(key, Gain()).plus(
                    gain or 1
                )  # A replacement is a rise.

    def note_caller(self, line: Line, caller: Line | None) -> None:
        if len(self._callers) < MAX_LINES:
            self._callers[line] = caller

    @property
    def wants_calls(self) -> bool:
        return len(self._calls) < MAX_CALLS

    def note_call(self, at: Line | None, function: str, arguments: dict[str, str]) -> None:
        self._calls.append((at, function, arguments))

    def _gains_of(self, meter: str) -> dict[Line, Gain]:
        return {line: gain for (name, line), gain in list(self._gains.items()) if name == meter}

    def seen_growing(self) -> set[str]:
        """Return the meters that some line has raised or replaced a few times."""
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

    def library_lines(self) -> list[dict[str, Any]]:
        by_rises = sorted(self._library_gains.items(), key=lambda item: -item[1].rises)
        return [
            {"what": meter, "at": site_of(at), "library": site_of(line), "gain": gain.gain, "rises": gain.rises}
            for (meter, at, line), gain in by_rises[: 2 * REPORTED_LINES]
        ]

    def calls(self, compiled: Container[str]) -> list[dict[str, Any]]:
        """Return the first few calls that each compiling line made. `compiled` names the compiled functions."""
        compiling: set[Line | None] = {*self._gains_of("compilations"), *self._gains_of("traces")}
        compiling |= {line for line, function, _ in self._calls if function in compiled}
        kept: collections.Counter[Any] = collections.Counter()
        calls = []
        for line, function, arguments in self._calls:
            kept[line, function] += 1
            if line and line in compiling and kept[line, function] <= 4:
                calls.append({"at": site_of(line), "function": function, "arguments": arguments})
        return calls[:24]
