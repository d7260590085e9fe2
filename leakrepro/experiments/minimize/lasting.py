"""Tell a leak from a cache that is filling. In a trial they look the same, so this takes a much longer run."""

import ast
import bisect
import logging

from leakrepro.experiments.minimize.edits.loops import lengthened
from leakrepro.experiments.minimize.leak import Leak
from leakrepro.experiments.minimize.script.layout import with_imports_first
from leakrepro.experiments.minimize.trees.editing import edited, has_mark, source_of
from leakrepro.experiments.minimize.trials.runner import Trials
from leakrepro.experiments.minimize.trials.survey import Survey

log = logging.getLogger(__name__)

TIMES_LONGER = 8


class LongRuns:
    def __init__(self, trials: Trials, leak: Leak, surveys: list[Survey], seconds: float) -> None:
        self._trials, self._leak, self._surveys, self._seconds = trials, leak, surveys, seconds
        self._known: dict[str, bool | None] = {}

    def levels_off(self, tree: ast.Module) -> bool | None:
        """None if the script could not be made to run for longer. The memory limit may end the run early."""
        key = source_of(with_imports_first(tree))
        if key not in self._known:
            self._known[key] = self._measure(tree)
        return self._known[key]

    def _measure(self, tree: ast.Module) -> bool | None:
        if not (edit := lengthened(tree, self._surveys, TIMES_LONGER)):
            return None
        source = source_of(edited(tree, edit))
        record = self._trials.run_fresh(source, self._seconds)
        log.debug("%s%s", source, (record.outcome, record.steps, record.verdict.reason))
        if self._leak.levels_off_in(record):
            return True
        has_run_out = record.outcome == "completed" and record.steps < TIMES_LONGER / 2 * self._leak.least_steps
        is_short = record.outcome == "crashed" or (has_run_out and self._leak.has_steps)
        return None if is_short or record.verdict.label != "leak" else False

    def faithful(self, history: list[ast.Module]) -> list[ast.Module]:
        """The scripts before the edit that put a limit on the growth, or took one away. All of them, if none did."""
        if len(history) < 2 or (last := self.levels_off(history[-1])) is None:
            return history
        # A made-up counter can take a limit away, if it stands for one that would have wrapped around later.
        if not (last or has_mark(history[-1], "stand-in")):
            return history
        # The whole program is slow to run. The next script has fewer steps, and no made-up value yet. But it has
        # fixed values, which can set a limit.
        first = 0 if last or has_mark(history[0], "pause") else 1
        if bool(self.levels_off(history[first])) == last:
            return history
        log.info("That script grows differently in a longer run, so the edit that caused this is undone.")
        end = bisect.bisect(history, False, first + 1, len(history) - 1, key=lambda tree: self.levels_off(tree) == last)
        return history[:end]
