"""Count the passes of the script's loops, or else of a library's.

A loop's counter is read now and then. A loop that has none gets a tally of its items. Tracing would count every loop,
but slows every Python call, and rewriting the script would change it.
"""

from __future__ import annotations

import itertools
import sys
from types import FrameType
from typing import Iterator, Sequence

from ..interpreter.frames import is_function, variable_of
from ..interpreter.objects import attributes_of, value_of
from ..interpreter.unpatched import time
from ..program.files import is_framework_file, is_library_file
from .sites import ItemSource, LoopSite, is_parsed, is_script, sites_around
from .tallies import Tally, can_tally

MAX_DEPTH = 3
FEWEST_PASSES = 4  # A loop that restarts needs this many passes each time to be counted.
LASTING_SECONDS = 0.5  # A library's function has to run for this long before its source is searched for loops.
ENOUGH_PASSES = 10  # The supervisor takes no fewer for steps. Until then a tallied loop is read as if it had no count.
MOST_TALLIES = 8  # A session keeps this many open. Beyond that, the one that was seen longest ago is closed.


class Loop:
    """One loop of the script, over all the times that it runs."""

    def __init__(self, path: str, site: LoopSite, depth: int, in_library: bool) -> None:
        self.path, self.site, self.depth, self.in_library = path, site, depth, in_library
        self.name = f"loop:{path}:{site.first_line}"
        self.passes = 0
        self.runs_model = self.was_running = False
        self.step_loop: Loop | None = None  # This loop is only a part of each pass of that outer one.
        self.planned_passes = 0  # if its source tells
        self.module: str | None = None  # its name, if the loop is not in a function
        self._value: int | None = None
        self._highest = 0
        self._lowest = sys.maxsize
        self._readings = self.restarts = self._longest_leap = 0

    @property
    def counted(self) -> bool:
        """Whether its passes may be taken for steps."""
        return self.has_count and not (self.step_loop and self.step_loop.counted)

    @property
    def has_count(self) -> bool:
        """Whether `passes` can be trusted.

        A loop that restarts almost as often as it is read cannot be counted this way. Nor can a very short one, since a
        value that has come round again looks like one that has not moved.
        """
        is_short = self.restarts > 0 and self._highest - self._lowest < FEWEST_PASSES - 1
        return self._value is not None and not is_short and not self._restarts_often()

    def _restarts_often(self) -> bool:
        return self.restarts > 1 + self._readings // 5

    def observe(self, frame: FrameType) -> None:
        if not is_function(frame):
            self.module = str(dict.get(frame.f_globals, "__name__"))
        site = self.site
        end = _end_of(frame, site)
        if end is not None and site.start is not None and site.stride == 1:
            self.planned_passes = end - site.start
        value = variable_of(frame, site.variable) if site.variable else None
        stride = variable_of(frame, site.stride) if isinstance(site.stride, str) else site.stride
        if type(value) is int and type(stride) is int and stride > 0:
            self._advance(value // stride, None if site.start is None else site.start // stride)

    def _advance(self, value: int, start: int | None) -> None:
        self._readings += 1
        if self._value is None:
            self.passes = 0 if start is None or self.was_running else max(0, value - start)
        elif value >= self._value:
            self.passes += value - self._value
            self._longest_leap = max(self._longest_leap, value - self._value)
        else:
            self.restarts += 1
            self.passes += self._highest - self._value + 1 + max(0, value - (start or 0))
        self._value, self._highest, self._lowest = value, max(self._highest, value), min(self._lowest, value)

    def latest_passes(self) -> int:
        """Return the passes that are known to have ended, without a look at the stack."""
        return self.passes

    def final_passes(self) -> int:
        """Return the passes once the program has ended.

        If the counter is gone, a loop that was last seen near its end is taken to have reached it.
        """
        site = self.site
        if self._value is None or site.stride != 1 or site.start is None:
            return self.passes
        value = attributes_of(sys.modules.get(self.module or "")).get(site.variable)
        if type(value) is int:
            return self.passes + max(0, value - self._value) + 1
        left = (site.end or 0) - self._value
        return self.passes + (left if 0 < left <= 2 * self._longest_leap + 2 else 0)


class TalliedLoop(Loop):
    """A loop of the user's that has no counter, and takes an item from an iterator in each pass."""

    def __init__(self, path: str, site: LoopSite, depth: int, source: ItemSource, thread: int) -> None:
        super().__init__(path, site, depth, in_library=False)
        self.tally, self._kind = Tally(source, thread), source.kind
        self.is_in_epoch = self.has_left = False
        self._returns = 0  # It has come back onto the stack this often.
        self._advances = 0  # This many readings have found new passes.

    @property
    def counted(self) -> bool:
        # Passes that all end at once, as in `for thread in threads: thread.join()`, make no curve.
        is_spread = self._advances >= min(ENOUGH_PASSES, self._readings / 2)
        return self.has_count and self.passes >= ENOUGH_PASSES and is_spread and self.step_loop is None

    @property
    def has_count(self) -> bool:
        return self.passes > 0 and not (self.tally.has_failed or self._is_too_brief())

    def _is_too_brief(self) -> bool:
        """A loop that keeps coming round, such as one over a model's layers, is a part of some larger step."""
        is_short = self.restarts > 0 and self.passes < (FEWEST_PASSES - 1) * self.restarts
        return is_short or (self._restarts_often() and not self.is_in_epoch)

    @property
    def is_worth_a_tally(self) -> bool:
        """A tally costs a little at each pass, and a brief loop can be a program's hottest."""
        return not (self.step_loop or (self._is_too_brief() and self.restarts >= ENOUGH_PASSES))

    def observe(self, frame: FrameType) -> None:
        super().observe(frame)
        if self.tally.is_open:  # Otherwise most restarts are missed.
            self._readings += 1
            self._returns += self.has_left
        self.has_left = False
        self.tally.look_at(frame)
        before = self.passes
        self._advances += self.latest_passes() > before

    def latest_passes(self) -> int:
        self.tally.read()
        counts = self.tally.counts
        if self._kind == "next":  # A `while` may go on with a new iterator.
            self.passes, self.restarts = counts.items + counts.refusals, self._returns
        else:
            self.passes, self.restarts = counts.items, max(self._returns, counts.refusals)
        return self.passes

    def final_passes(self) -> int:
        """The tally began after one item had been taken. A last request that gets none makes up for that."""
        passes = self.latest_passes()
        counts_last_request = self._kind == "async for" or (self._kind == "next" and self.tally.counts.refusals)
        return passes if counts_last_request or not passes else passes + 1


class LoopFinder:
    def __init__(self, thread: int, inherited: Sequence[FrameType], joined: Sequence[FrameType] = ()) -> None:
        """Loops that the `inherited` frames are in are ignored. Those of `joined` count from where they are now."""
        self.loops: dict[tuple[str, int], Loop] = {}
        self._thread = thread
        self._tallied: list[TalliedLoop] = []  # These may have an open tally. The one that was seen last is first.
        self._called_at: dict[tuple[int, int], float] = {}  # when each running call of a library's was first seen
        self._inherited, self._joined = _lines_of(inherited), _lines_of(joined)

    def running(self, frames: list[FrameType]) -> list[Loop]:
        """Update and return the user's loops that the stack is in, outermost first."""
        own = (frame for frame in frames if is_script(frame))
        found = self._observe(((frame, site) for frame in own for site in sites_around(frame)), in_library=False)
        for loop in self._tallied:
            loop.has_left = loop not in found
        return found

    def keep_tallies(self, running: list[Loop]) -> None:
        """Open the tallies that the running loops need. This can be slow, so call it with no frame in hand."""
        seen = [loop for loop in running if isinstance(loop, TalliedLoop)]
        loops = [*seen, *(loop for loop in self._tallied if loop not in seen)]
        self._tallied = [loop for loop in loops if loop.is_worth_a_tally][:MOST_TALLIES]
        for loop in reversed(loops):
            if loop in self._tallied:
                loop.tally.keep_open()
            else:
                loop.tally.close()

    def close_tallies(self) -> None:
        """Any thread may call this."""
        for loop in self._tallied:
            loop.tally.close()

    def running_in_libraries(self, frames: list[FrameType]) -> list[Loop]:
        """Do the same for loops with a counter in a library's long calls. A framework's own loops are not steps."""
        now, called = time.monotonic(), itertools.takewhile(lambda frame: not _is_framework(frame), frames)
        calls = {(id(frame), id(frame.f_code)): frame for frame in called if is_library_file(frame.f_code.co_filename)}
        self._called_at = {call: self._called_at.get(call, now) for call in calls}
        lasting = (frame for call, frame in calls.items() if now - self._called_at[call] >= LASTING_SECONDS)
        sites = ((frame, site) for frame in lasting for site in sites_around(frame) if site.variable)
        return self._observe(sites, in_library=True)

    def _observe(self, sites: Iterator[tuple[FrameType, LoopSite]], in_library: bool) -> list[Loop]:
        found: list[Loop] = []
        fetching: list[Loop] = []  # These are waiting for their next item.
        for frame, site in sites:
            key = path, _ = frame.f_code.co_filename, site.first_line
            if _is_around(path, site, self._inherited):
                continue
            if key not in self.loops:
                self.loops[key] = self._new_loop(path, site, found, in_library)
            loop = self.loops[key]
            if loop not in found:  # A recursive function has the same loop on the stack again.
                loop.step_loop = next((outer for outer in found if _is_part_of(loop, outer, outer in fetching)), None)
                loop.observe(frame)
                found.append(loop)
            if len(found) == MAX_DEPTH:
                break
            if site.is_fetching(frame.f_lineno or 0):
                fetching.append(loop)
        return found

    def _new_loop(self, path: str, site: LoopSite, outer: list[Loop], in_library: bool) -> Loop:
        loop: Loop
        if site.source and not site.variable and can_tally():
            loop = TalliedLoop(path, site, len(outer), site.source, self._thread)
            loop.is_in_epoch = bool(outer) and outer[-1].site.names_epochs
        else:
            loop = Loop(path, site, len(outer), in_library)
        loop.was_running = _is_around(path, site, self._joined)
        return loop


def _is_part_of(inner: Loop, outer: Loop, is_fetching: bool) -> bool:
    """Whether the outer loop takes the steps, and the inner one works on one of its items or makes them.

    If both have a counter, the supervisor chooses between them by their numbers of passes.
    """
    may_be_steps = inner.site.names_steps
    has_tally = isinstance(outer, TalliedLoop) and outer.tally.is_open
    if has_tally and (outer.site.names_one_step or (is_fetching and not may_be_steps)):
        return True
    if not isinstance(inner, TalliedLoop) or not outer.has_count:
        return False
    is_long = max(outer.passes, outer.planned_passes) >= ENOUGH_PASSES or (has_tally and outer.site.names_steps)
    return outer.site.names_one_step or (is_long and not may_be_steps and not inner.is_in_epoch)


def _lines_of(frames: Sequence[FrameType]) -> list[tuple[str, int]]:
    return [(frame.f_code.co_filename, frame.f_lineno or 0) for frame in frames]


def _is_around(path: str, site: LoopSite, lines: list[tuple[str, int]]) -> bool:
    return any(file == path and site.first_line <= line <= site.last_line for file, line in lines)


def _is_framework(frame: FrameType) -> bool:
    return is_framework_file(frame.f_code.co_filename)


def _end_of(frame: FrameType, site: LoopSite) -> int | None:
    end = value_of(frame, site.end_names) if site.end_names else site.end
    return end if type(end) is int else None


def outermost_progress(frames: list[FrameType]) -> tuple[str, int, float] | None:
    """Return the file and line of the user's outermost loop, and the share of its range that it has been through."""
    for frame in filter(is_script, frames):
        if not is_parsed(frame.f_code.co_filename):
            return None
        for site in sites_around(frame)[:1]:
            end = _end_of(frame, site)
            value, start = variable_of(frame, site.variable) if site.variable else None, site.start
            if end is not None and type(value) is int and start is not None and start < value < end:
                return frame.f_code.co_filename, site.first_line, (value - start) / (end - start)
            return None
    return None
