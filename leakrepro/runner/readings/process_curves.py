"""Keep a curve for each process of the tree, to show which one grows."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass

import psutil
from msgspec.structs import replace

from leakrepro.collect.curves import CurveBuilder
from leakrepro.record import layers
from leakrepro.record.model import ProcessCurve
from leakrepro.runner import linux

MAX_PROCESSES = 64
MAX_ROWS = 256
FEWEST_ROWS = 3


@dataclass
class _Tracked:
    identity: ProcessCurve  # Its timeline is empty.
    curve: CurveBuilder
    first_second: float
    last_second: float = 0.0


class ProcessCurves:
    def __init__(self) -> None:
        self._tracked: dict[int, _Tracked] = {}

    def add(self, seconds: float, held: Mapping[int, int], memories: Mapping[int, linux.ProcessMemory]) -> None:
        """Add a row for each process. Both mappings are by process id."""
        for pid, size in held.items():
            if pid not in self._tracked:
                if not self._make_room(held):
                    continue
                self._tracked[pid] = _Tracked(_identify(pid), CurveBuilder(MAX_ROWS), seconds)
            anonymous = memories[pid].anonymous
            counters = {} if anonymous is None else {layers.RESIDENT: anonymous}
            self._tracked[pid].curve.add(0, seconds, {layers.TREE: size}, counters)
            self._tracked[pid].last_second = seconds

    def _make_room(self, running: Mapping[int, int]) -> bool:
        """If the table is full, drop the ended process that lived shortest. Return False if all are still running."""
        if len(self._tracked) < MAX_PROCESSES:
            return True
        ended = [tracked for pid, tracked in self._tracked.items() if pid not in running]
        if not ended:
            return False
        shortest = min(ended, key=lambda tracked: tracked.last_second - tracked.first_second)
        del self._tracked[shortest.identity.pid]
        return True

    def build(self) -> list[ProcessCurve]:
        built = []
        for tracked in self._tracked.values():
            timeline = tracked.curve.build()
            if len(timeline.step) >= FEWEST_ROWS:
                built.append(replace(tracked.identity, timeline=timeline))
        ranks = {process.pid: process.rank for process in built}
        for process in built:
            if process.parent is not None and ranks.get(process.parent) == process.rank:
                process.rank = None  # A rank's workers inherit its RANK variable, but are not ranks themselves.
        return built


def _identify(pid: int) -> ProcessCurve:
    identity = ProcessCurve(pid=pid, name="process")
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        identity.name = os.fsencode(process.name()).decode(errors="replace")
        identity.parent = process.ppid()
        rank = process.environ().get("RANK", "")
        identity.rank = int(rank) if rank.isdecimal() and len(rank) < 9 else None
    return identity
