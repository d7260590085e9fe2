"""Between snapshots: when to watch the program's lines, and with which meters."""

from __future__ import annotations

import contextlib

from ..budget import Budget
from ..interpreter import listeners, monitoring
from ..interpreter.gil import can_read_other_threads
from ..interpreter.objects import spell
from ..interpreter.stacks import stack_of
from ..interpreter.unpatched import time
from ..program import roots
from ..readings.growth_check import GrowthCheck
from ..readings.sampler import Sampler
from ..scheduler import Pause
from .escapes import Escapes
from .lines import LineWatcher
from .meters import FieldMeter, HolderMeter, counter_meters, growing_counters
from .nodes import ARRAYS, MAPPED
from .schedule import NOTICEABLE, WORTH_SEARCHING, Schedule
from .snapshots import Snapshots, Suspect

SLOW_STEP_PATIENCE = 8  # A trace that has seen nothing grow may last this many times its usual length.
HOLDS_UP_SNAPSHOTS = 2  # A trace may delay a snapshot by this many times its usual length.
MOST_MINOR_HOLDERS = 3  # Each makes every line slower.
_ESCAPES = "escapes"  # This is a key of `_placed`, beside the suspects' paths.


class Following:
    """Starts and ends the traces that find the line on which a holder grows. It works in the probe's thread."""

    def __init__(self, sampler: Sampler, budget: Budget, snapshots: Snapshots, schedule: Schedule) -> None:
        self._sampler, self._budget, self._snapshots, self._schedule = sampler, budget, snapshots, schedule
        self._watcher: LineWatcher | None = None
        self._is_pressing = False  # The memory grows, and has a likely holder.
        # A project can run so many lines in a step that a trace ends before the one that adds. The next is then narrow.
        self._goes_narrow = False
        # This is when each suspect was last seen to grow on a line, or was found too small for that.
        self._placed: dict[str, float] = {}

    def stop(self) -> None:
        """Any thread may call this."""
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.end()

    def forget_lines(self) -> None:
        self._placed = {}

    def _suspects(self) -> list[Suspect]:
        return [*self._snapshots.suspects["script"][:6], *self._snapshots.suspects["libraries"][:4]]

    def is_wanted(self, growth: GrowthCheck, has_grown: bool, has_counted: bool) -> bool:
        """Whether to start a trace. A holder can move on to another line, so it is traced again as the run triples."""
        suspects = self._suspects()
        # Mapped files show in no layer, so `has_grown` does not cover them.
        maps_more = any(suspect.grower.gained(MAPPED) >= WORTH_SEARCHING for suspect in suspects)
        names = [*(suspect.path for suspect in suspects), *growing_counters(growth.growing())]
        if self._snapshots.lacks_holder:
            names.append(_ESCAPES)
        is_unplaced = any(self._schedule.age >= 3 * self._placed.get(name, 0) for name in names)
        has_suspect = not growth.has_steps and any(suspect.grower.is_worth_testing for suspect in suspects)
        return (has_grown or has_suspect or maps_more) and (has_counted or is_unplaced) and self._budget.has_room()

    def begin(self, pause: Pause, growth: GrowthCheck) -> bool:
        """Start a trace. Return whether the held thread has to start following its lines, as before Python 3.12."""
        if not can_read_other_threads() or not (pause.is_held or monitoring.EXISTS):
            return False
        suspects = self._suspects()
        is_alone = not roots.has_user_threads(besides=pause.thread)
        if not is_alone:
            # A meter would refer to such an array in one thread, while another may be resizing it.
            suspects = [
                suspect for suspect in suspects if suspect.grower.lengthens or not suspect.grower.after[0][ARRAYS]
            ]
        likely = [suspect for suspect in suspects if suspect.grower.is_worth_testing]
        minor = [suspect for suspect in suspects if not suspect.grower.is_worth_testing][:MOST_MINOR_HOLDERS]
        names = [name for suspect in likely for name in suspect.names] if self._goes_narrow else []
        measured = likely if names else (*likely, *minor)
        meters = [HolderMeter(suspect.path, suspect.grower, pause.thread) for suspect in measured]
        for suspect in likely[:2]:
            if suspect.main_field and is_alone and not names:
                path = suspect.path + "[*]" + spell(suspect.main_field)
                meters.append(FieldMeter(path, suspect.grower, suspect.main_field, pause.thread))
        watcher = self._watcher = LineWatcher(
            meters,
            [] if names else counter_meters(self._sampler, growth.growing()),
            {path for suspect in likely[:2] for path in suspect.library_files},
            {name for framework in self._sampler.frameworks for name in framework.last_compiled},
            pause.thread,
            Escapes() if self._snapshots.lacks_holder and is_alone and not names else None,
            names,
        )
        self._is_pressing = self._budget.is_pressing and bool(likely)
        if pause.is_held:
            with contextlib.suppress(RuntimeError):
                watcher.start_in_line(stack_of(pause.thread))
        if not monitoring.EXISTS:
            listeners.add(watcher)
        elif not monitoring.start(watcher):
            self.stop()
        return not monitoring.EXISTS

    @property
    def needs_longer(self) -> bool:
        """Whether a snapshot should wait, as it would cut short a trace that has yet to find a likely holder's line."""
        watcher, longest = self._watcher, HOLDS_UP_SNAPSHOTS * self._schedule.trace_seconds
        if watcher is None or watcher.ended or time.monotonic() - watcher.began > longest:
            return False
        if self._schedule.has_taken_many_steps():  # Then it grows where no line is followed, as in another thread.
            return False
        if self._schedule.has_gone_further:  # The script is doing other work now, which may fill another holder.
            return False
        return self._is_pressing and watcher.has_started and not watcher.tally.seen_growing()

    def poll(self) -> None:
        watcher = self._watcher
        if watcher:
            patience = self._schedule.trace_seconds * (1 if watcher.tally.seen_growing() else SLOW_STEP_PATIENCE)
            if watcher.ended or time.monotonic() - watcher.began > patience:
                self.end()

    def end(self, pause: Pause | None = None) -> None:
        watcher = self._watcher
        if watcher is None:
            return
        is_in_line = pause and pause.is_held and not pause.is_last and (pause.is_traced or monitoring.EXISTS)
        if pause and is_in_line and pause.thread == watcher.thread:
            with contextlib.suppress(RuntimeError):  # Another thread changed a collection while it was read.
                watcher.end_in_line()
        self.stop()
        self._budget.spend(watcher.cost)
        seen = watcher.tally.seen_growing()
        is_unplaced = any(suspect.grower.is_worth_testing and suspect.path not in seen for suspect in self._suspects())
        self._goes_narrow = watcher.ran_out and is_unplaced and not watcher.only_naming
        small = [suspect.path for suspect in self._suspects() if seen and suspect.grower.size < NOTICEABLE]
        self._placed.update(dict.fromkeys([*seen, *small], self._schedule.age))
        escapes = watcher.escapes.as_fields() if watcher.escapes else []
        if watcher.escapes and watcher.escapes.cost:
            self._placed[_ESCAPES] = self._schedule.age
        trace = {
            "escapes": escapes,
            "outlasting": sorted(watcher.tally.outlasting),
            "lines": watcher.tally.lines(),
            "library_lines": watcher.tally.library_lines(),
            "calls": watcher.tally.calls(watcher.compiled),
            "threads": roots.has_user_threads(besides=watcher.thread),
            "in_all_threads": monitoring.EXISTS,
            "is_narrow": bool(watcher.only_naming),
        }
        self._sampler.channel.send("traced", trace=trace, since=watcher.began, until=watcher.ended)
