"""Follow one run of a user's line down into the libraries, to see on which of their lines a meter moves."""

from __future__ import annotations

import collections
import types
from typing import Iterable, Sequence

from .. import files
from ..files import Line
from . import ledger
from .meters import Meter
from .tally import Gain, Spot, Tally

MATCH = 0.1  # how closely a library line's net allocation has to match that of the user's line
UNDONE = 0.05  # how closely one line's net has to cancel another's, for that to be a temporary
MAX_MOVES = 5000
MAX_SECONDS, MAX_SECONDS_IN_ALL = 1.5, 4.0  # on libraries' lines in a whole run: for one meter, and for all
DESCENTS = 3  # into one line, for one meter
MOST_TRIES = 40  # at those, as a line may add to a holder only now and then


class Leads:
    """The lines that are worth a descent. They outlast a trace, which may be short."""

    def __init__(self) -> None:
        self._meters: dict[Line, str] = {}
        self._tries: collections.Counter[Spot] = collections.Counter()
        self._successes: collections.Counter[Spot] = collections.Counter()
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._all_seconds = 0.0

    def choose(self, meters: Sequence[Meter], tally: Tally) -> None:
        """The lines that each meter has been seen to rise most on. An earlier meter wins a line."""
        for meter in reversed([meter for meter in meters if meter.may_descend]):
            gains = tally.gains_of(meter.name)
            rising = [line for line, gain in gains.items() if _is_lead(meter, gain, gains.values())]
            for line in sorted(rising, key=lambda line: -gains[line].gain)[: 1 if meter.in_bytes else 2]:
                if self._is_open((meter.name, line)):
                    self._meters[line] = meter.name

    def meter_for(self, line: Line) -> str | None:
        name = self._meters.get(line)
        return name if name and self._is_open((name, line)) else None

    def open_meters(self) -> set[str]:
        return set(filter(None, map(self.meter_for, list(self._meters))))

    def note_try(self, spot: Spot, has_moved: bool) -> None:
        self._tries[spot] += 1
        self._successes[spot] += has_moved

    def spend(self, meter: str, seconds: float) -> None:
        self._seconds[meter] += seconds
        self._all_seconds += seconds

    def has_time(self, meter: str) -> bool:
        return self._seconds[meter] < MAX_SECONDS and self._all_seconds < MAX_SECONDS_IN_ALL

    def _is_open(self, spot: Spot) -> bool:
        return self.has_time(spot[0]) and self._successes[spot] < DESCENTS and self._tries[spot] < MOST_TRIES


def _is_lead(meter: Meter, gain: Gain, others: Iterable[Gain]) -> bool:
    if meter.is_holder:
        return gain.gain > 0 or gain.replacements > 0
    is_undone = any(abs(gain.gain + other.gain) <= UNDONE * gain.gain for other in others)
    return gain.gain > 0 and gain.rises >= 2 + 2 * gain.falls and not is_undone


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
