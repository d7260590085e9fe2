"""End a long program's loops after a set number of steps, so that the code after them runs too."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any, Callable, Iterable

from .notes import Notes

LATER_SHARE = 0.1  # A loop that begins after the last step, such as a final evaluation, may take this share more.


class Shortening:
    def __init__(self, steps: int | None, source: str, hook_steps: Callable[[str], int], notes: Notes) -> None:
        self._notes = notes
        self._steps, self._source, self._hook_steps = steps or 0, source, hook_steps
        self._passes = 0  # of the loop whose passes are the steps, if no hook counts those
        self._limits: dict[str, int] = {}  # of the `while` loops that are running

    def items(self, key: str, counts: bool, iterable: Iterable[Any], _: object) -> Iterable[Any]:
        """Stand in for a `for` loop's iterable. `counts` says that each of its passes is a step."""
        with contextlib.suppress(Exception):  # A change must not make the loop shorter.
            self._notes.value(key, None, len(iterable), None)  # type: ignore[arg-type]
        if not self._steps:
            return iterable
        limit = self._new_limit()
        return itertools.takewhile(lambda _: self._begin_pass(counts, limit), iterable)

    def holds(self, key: str, counts: bool, condition: object, _: object) -> bool:
        """Stand in for a `while` loop's condition."""
        if condition and (not self._steps or self._begin_pass(counts, self._limits.setdefault(key, self._new_limit()))):
            return True
        self._limits.pop(key, None)
        return False

    def _taken(self) -> int:
        return self._passes if self._source == "loop" else self._hook_steps(self._source)

    def _new_limit(self) -> int:
        taken = self._taken()
        return self._steps if taken < self._steps else taken + max(2, int(LATER_SHARE * self._steps))

    def _begin_pass(self, counts: bool, limit: int) -> bool:
        if self._taken() >= limit:
            return False
        self._passes += counts
        return True
