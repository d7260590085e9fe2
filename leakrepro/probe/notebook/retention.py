"""Find what a notebook keeps from one cell to the next, without any loop.

That is old outputs, the last traceback, open figures, and variables that grow when a cell is run again. The check runs
between two cells, in their thread.
"""

from __future__ import annotations

import contextlib
import sys
import traceback
from typing import Any, Mapping, NamedTuple

from ..budget import Budget
from ..channel import plain_text
from ..frameworks import undisturbed
from ..heap.census import Abandoned, Census, TooLarge
from ..heap.nodes import BYTES, GPU_BYTES, size_of
from ..interpreter.objects import name_of
from ..interpreter.unpatched import time
from ..program import ipython, roots
from ..session import Session

LEAST_KEPT = 8 << 20  # Less than this is not reported.
LEAST_ADDED = 1 << 20  # Running a cell again has to add this much.
FEWEST_FIGURES = 10
LONGEST_WALK_SECONDS = 5


class _Sizes(NamedTuple):
    variables: dict[str, float]
    traceback: float  # This counts only what no variable reaches.


class RetentionCheck:
    def __init__(self, session: Session, numbers: Mapping[str, int]) -> None:
        """`numbers` has each cell's execution count, by its file name."""
        self._session, self._numbers = session, numbers
        self._budget = Budget()  # One long snapshot can empty the session's, and a cell's chance does not come again.
        self._cell = self._runs = 0
        self._before: _Sizes | None = None  # These are taken only for a cell that has been run before.
        # These are the findings about cells that were run again, by variable.
        self._rerun_findings: dict[str, dict[str, Any]] = {}

    def before_cell(self, number: int, runs: int) -> None:
        self._cell, self._runs = number, runs
        self._before = self._sizes() if runs > 1 and self._budget.has_room() else None

    def after_cell(self, is_last: bool) -> None:
        if not (is_last or self._before or self._budget.has_room()):
            return
        outputs = ipython.running_shell().user_ns.get("_oh") or {}
        may_keep = outputs or self._before or self._rerun_findings or ipython.last_exception() is not None
        sizes = self._sizes() if may_keep else _Sizes({}, 0)
        if sizes is None:
            return
        self._note_additions(sizes)
        findings = list(self._rerun_findings.values())
        if sizes.variables.get("Out", 0) >= LEAST_KEPT:
            findings.append({"kind": "outputs", "bytes": round(sizes.variables["Out"]), "count": len(outputs)})
        if sizes.traceback >= LEAST_KEPT:
            findings.append(self._traceback_finding(sizes.traceback))
        if ipython.open_figures() >= FEWEST_FIGURES:
            findings.append({"kind": "figures", "count": ipython.open_figures()})
        self._session.channel.send("traps", traps=findings)

    def _note_additions(self, sizes: _Sizes) -> None:
        before, self._before = self._before, None
        self._rerun_findings = {
            name: finding
            for name, finding in self._rerun_findings.items()
            if sizes.variables.get(name, 0) >= finding["bytes"] / 2
        }
        for name, earlier in before.variables.items() if before else ():
            size = round(sizes.variables.get(name, 0))
            # A variable that was emptied in between, or that the cell makes anew, keeps nothing from earlier runs.
            if name != "Out" and LEAST_ADDED <= size - earlier <= 2 * earlier:
                place = {"cell": self._cell, "name": plain_text(name, 100)}
                self._rerun_findings[name] = {"kind": "run-again", "bytes": size, "count": self._runs, **place}

    def _traceback_finding(self, size: float) -> dict[str, Any]:
        error = ipython.last_exception()
        paths = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__ if error else None))
        cell = next(filter(None, map(self._numbers.get, paths)), None)
        return {"kind": "traceback", "bytes": round(size), "cell": cell, "name": plain_text(name_of(type(error)), 100)}

    def _sizes(self) -> _Sizes | None:
        """Return None if there are too many objects."""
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
