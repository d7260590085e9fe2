"""A curve for each process of the tree, to show which one grows."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass

import psutil

from leakrepro.collect.curves import CurveBuilder
from leakrepro.record import layers
from leakrepro.record.model import ProcessCurve

MAX_PROCESSES = 64
ROWS = 256
FEWEST_ROWS = 3


@dataclass
class _Member:
    process: ProcessCurve
    curve: CurveBuilder
    first_second: float
    last_second: float = 0.0


class ProcessCurves:
    def __init__(self) -> None:
        self._members: dict[int, _Member] = {}

    def add(self, seconds: float, held: Mapping[int, int], statuses: Mapping[int, Mapping[str, int]]) -> None:
        for pid, size in held.items():
            if pid not in self._members:
                if len(self._members) >= MAX_PROCESSES:
                    gone = [member for other, member in self._members.items() if other not in held]
                    if not gone:
                        continue
                    del self._members[min(gone, key=lambda m: m.last_second - m.first_second).process.pid]
                self._members[pid] = _Member(_identify(pid), CurveBuilder(ROWS), seconds)
            counters = {layers.RESIDENT: statuses[pid]["RssAnon"]} if "RssAnon" in statuses[pid] else {}
            self._members[pid].curve.add(0, seconds, {layers.TREE: size}, counters)
            self._members[pid].last_second = seconds

    def build(self) -> list[ProcessCurve]:
        built = [
            ProcessCurve(pid=pid, parent=m.process.parent, name=m.process.name, rank=m.process.rank, timeline=curve)
            for pid, m in self._members.items()
            if len((curve := m.curve.build()).step) >= FEWEST_ROWS
        ]
        ranks = {process.pid: process.rank for process in built}
        for process in built:
            if process.parent is not None and ranks.get(process.parent) == process.rank:
                process.rank = None  # a rank's workers inherit its variables
        return built


def _identify(pid: int) -> ProcessCurve:
    described = ProcessCurve(pid=pid, name="process")
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        described.name = os.fsencode(process.name()).decode(errors="replace")
        described.parent = process.ppid()
        rank = process.environ().get("RANK", "")
        described.rank = int(rank) if rank.isdecimal() and len(rank) < 9 else None
    return described
