"""Follow one run of a user's line down into the libraries, to see on which of their lines a meter moves."""

from __future__ import annotations

import types

from .. import files
from ..files import Line
from . import ledger
from .meters import Meter

MATCH = 0.1  # how closely a library line's net allocation has to match that of the user's line
MAX_MOVES = 5000


class Descent:
    def __init__(self, meter: Meter, at: Line) -> None:
        self.meter, self.at = meter, at
        self._read = meter.shortcut()
        self._reading = self._read()
        self._line: Line | None = None  # the library's that is running
        self._moves: ledger.Moves = []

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
        lasting = _matching_bytes(self._moves) if self.meter.in_bytes else ledger.lasting_counts(self._moves)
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


def _matching_bytes(moves: ledger.Moves) -> ledger.Gains:
    """Which allocation a free undoes is not known, so a line counts only if it alone gained about the whole net."""
    whole, nets = sum(change for _, change in moves), ledger.nets(moves)
    if whole <= 0:
        return {}
    freed = set(nets.values())
    not_undone = {line: net for line, net in nets.items() if -net not in freed}
    for gains in (not_undone, ledger.lasting_bytes(moves, ledger.EXACT * whole)[0]):
        matches = {line: gain for line, gain in gains.items() if abs(gain - whole) <= MATCH * whole}
        if len(matches) == 1:
            return matches
    return {}
