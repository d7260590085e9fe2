"""End a run as soon as it has shown what it was started for."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from leakrepro.record.model import Record
from leakrepro.runner.results.phases import Part

GAP_SHARE = 0.25  # The time between two looks, as a share of the run so far. Judging a long run is not cheap.


class Until(NamedTuple):
    is_enough: Callable[[Record], bool]  # It gets the record of the run so far.
    earliest: float  # seconds


class Watcher:
    """Judges in a thread of its own, so that the supervisor can enforce the memory limit meanwhile."""

    def __init__(self, until: Until | None, judge: Callable[[list[Part]], Record]) -> None:
        self._until, self._judge = until, judge
        self._started = time.monotonic()
        self._due = until.earliest if until else 0
        self._judging: threading.Thread | None = None
        self._enough = threading.Event()

    def has_seen_enough(self) -> bool:
        return self._enough.is_set()

    def offer(self, parts_so_far: Callable[[], list[Part]], vitals: object = None) -> None:
        age = time.monotonic() - self._started
        if self._until and age >= self._due and not (self._judging and self._judging.is_alive()):
            self._due = age * (1 + GAP_SHARE)
            self._judging = threading.Thread(target=self._look, args=[self._until, parts_so_far()])
            self._judging.start()

    def finish(self) -> None:
        if self._judging:
            self._judging.join()

    def _look(self, until: Until, parts: list[Part]) -> None:
        if until.is_enough(self._judge(parts)):
            self._enough.set()
