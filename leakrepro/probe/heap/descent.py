"""Follow one run of a user's line down into the libraries, to see on which of their lines a meter moves."""

from __future__ import annotations

import collections
import types
from typing import Any

from .. import files
from ..files import Line
from .meters import Meter

MATCH = 0.1  # how closely a library line's net allocation has to match that of the user's line
MAX_MOVES, MAX_BLOCKS = 20_000, 200


class Descent:
    def __init__(self, meter: Meter, at: Line) -> None:
        self.meter, self.at = meter, at
        self._read = meter.shortcut()
        self._reading = self._read()
        self._line: Line | None = None  # the library's that is running
        self._moves: list[tuple[Line | None, float]] = []

    def needs(self, frame: types.FrameType) -> bool:
        """Whether a line of that frame is worth a reading. Under a library's line, a framework's are not."""
        path = frame.f_code.co_filename
        is_under_library = self._line is not None and not files.is_foundation(self._line[0])
        return files.is_library_file(path) and not (is_under_library and files.is_foundation(path))

    def note(self, frame: types.FrameType | None) -> None:
        """Put any change down to the line that has just run. `frame` is the one that runs next."""
        before, now = self._reading, self._read()
        if now != before and now and before and len(self._moves) < MAX_MOVES:
            self._moves.append((self._line, now[0] - before[0] or 1))  # being replaced counts as one
        self._reading, self._line = now, _library_line(frame)

    def finish(self) -> dict[Line, float]:
        """The library lines whose gains lasted to the end of the user's line."""
        self.note(None)
        lasting = _matching_bytes(self._moves) if self.meter.in_bytes else _surviving(self._moves)
        return {line: gain for line, gain in lasting.items() if line}


def _library_line(frame: types.FrameType | None) -> Line | None:
    found = None
    while frame is not None and not files.is_user_file(frame.f_code.co_filename):
        path = frame.f_code.co_filename
        if files.is_library_file(path):
            if not files.is_foundation(path):
                return path, frame.f_lineno or 0
            found = found or (path, frame.f_lineno or 0)
        frame = frame.f_back
    return found


def _surviving(moves: list[tuple[Line | None, float]]) -> dict[Line | None, float]:
    """Temporaries nest, so what is taken away is taken from what was added last."""
    added: list[tuple[Line | None, float]] = []
    for line, change in moves:
        while change < 0 and added:
            line, amount = added.pop()
            change += amount
        if change > 0:
            added.append((line, change))
    return _nets(added)


def _matching_bytes(moves: list[tuple[Line | None, float]]) -> dict[Line | None, float]:
    """Which allocation a free undoes is not known, so a line counts only if it alone gained about the whole net."""
    whole = sum(change for _, change in moves)
    nets = _nets(moves)
    freed = set(nets.values())
    for gains in ({line: net for line, net in nets.items() if -net not in freed}, _left_by_best_fit(moves, whole)):
        matches = {line: gain for line, gain in gains.items() if abs(gain - whole) <= MATCH * whole}
        if len(matches) == 1:
            return matches
    return {}


def _left_by_best_fit(moves: list[tuple[Line | None, float]], whole: float) -> dict[Line | None, float]:
    """Each large free is taken from the smallest allocation that can have made it. Empty if one fits none."""
    added: list[list[Any]] = []
    for line, change in (move for move in moves if abs(move[1]) > MATCH * MATCH * whole):
        fits = [each for each in added if each[1] >= -change * (1 - MATCH * MATCH)]
        if change > 0 and len(added) < MAX_BLOCKS:
            added.append([line, change])
        elif change > 0 or not fits:
            return {}
        else:
            min(fits, key=lambda each: each[1])[1] += change
    return _nets([(line, size) for line, size in added])


def _nets(moves: list[tuple[Line | None, float]]) -> dict[Line | None, float]:
    nets: dict[Line | None, float] = collections.defaultdict(float)
    for line, change in moves:
        nets[line] += change
    return nets
