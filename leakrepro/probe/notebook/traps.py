"""What a notebook keeps from one cell to the next, without any loop. It works between two cells, in their thread."""

from __future__ import annotations

import contextlib
import sys
import traceback
from typing import Any, Mapping, NamedTuple

from ..channel import plain_text
from ..frameworks import undisturbed
from ..heap.census import Abandoned, Census, TooLarge
from ..heap.nodes import BYTES, GPU_BYTES, size_of
from ..interpreter.objects import name_of
from ..interpreter.unpatched import time
from ..program import ipython, roots
from ..session import Session

LEAST_KEPT = 8 << 20  # to be worth a word
LEAST_ADDED = 1 << 20  # by running a cell again
FEWEST_FIGURES = 10
LONGEST_WALK_SECONDS = 5


class _Sizes(NamedTuple):
    variables: dict[str, float]
    traceback: float  # that no variable reaches


class Traps:
    def __init__(self, session: Session, numbers: Mapping[str, int]) -> None:
        """`numbers` has each cell's execution count, by its file name."""
        self._session, self._numbers = session, numbers
        self._budget = session.budget
        self._cell = self._runs = 0
        self._before: _Sizes | None = None  # if this cell has been run before
        self._again: dict[str, dict[str, Any]] = {}  # by variable

    def before_cell(self, number: int, runs: int) -> None:
        self._cell, self._runs = number, runs
        self._before = self._sizes() if runs > 1 and self._budget.has_room() else None

    def after_cell(self, is_last: bool) -> None:
        if not (is_last or self._before or self._budget.has_room()):
            return
        outputs = ipython.running_shell().user_ns.get("_oh") or {}
        may_keep = outputs or self._before or self._again or ipython.last_exception() is not None
        sizes = self._sizes() if may_keep else _Sizes({}, 0)
        if sizes is None:
            return
        self._note_additions(sizes)
        traps = list(self._again.values())
        if sizes.variables.get("Out", 0) >= LEAST_KEPT:
            traps.append({"kind": "outputs", "bytes": round(sizes.variables["Out"]), "count": len(outputs)})
        if sizes.traceback >= LEAST_KEPT:
            traps.append(self._traceback_trap(sizes.traceback))
        if ipython.open_figures() >= FEWEST_FIGURES:
            traps.append({"kind": "figures", "count": ipython.open_figures()})
        self._session.channel.send("traps", traps=traps)

    def _note_additions(self, sizes: _Sizes) -> None:
        before, self._before = self._before, None
        self._again = {
            name: trap for name, trap in self._again.items() if sizes.variables.get(name, 0) >= trap["bytes"] / 2
        }
        for name, earlier in before.variables.items() if before else ():
            size = round(sizes.variables.get(name, 0))
            # One that was emptied in between, or that the cell makes anew, keeps nothing from the earlier runs.
            if name != "Out" and LEAST_ADDED <= size - earlier <= 2 * earlier:
                place = {"cell": self._cell, "name": plain_text(name, 100)}
                self._again[name] = {"kind": "run-again", "bytes": size, "count": self._runs, **place}

    def _traceback_trap(self, size: float) -> dict[str, Any]:
        error = ipython.last_exception()
        paths = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__ if error else None))
        cell = next(filter(None, map(self._numbers.get, paths)), None)
        return {"kind": "traceback", "bytes": round(size), "cell": cell, "name": plain_text(name_of(type(error)), 100)}

    def _sizes(self) -> _Sizes | None:
        """None if there are too many objects."""
        began = time.thread_time()
        try:
            with self._session.lock, undisturbed():
                for is_large in (False, True):
                    with contextlib.suppress(TooLarge, Abandoned, RuntimeError):
                        return _walk(is_large)
            return None
        finally:
            self._budget.spend(time.thread_time() - began)


def _walk(is_large: bool) -> _Sizes:
    deadline = time.monotonic() + LONGEST_WALK_SECONDS
    census = Census(lambda: time.monotonic() > deadline, list(roots.modules()), is_large)
    spaces = [node[3] for root, node in census.of_script({}).items() if roots.Root(*root).name == "__main__"]
    kept = census.total([ipython.last_exception(), getattr(sys, "last_traceback", None)])
    variables = {edge[1]: size_of(node) for space in spaces for edge, node in space.items()}
    return _Sizes(variables, kept[BYTES] + kept[GPU_BYTES])
