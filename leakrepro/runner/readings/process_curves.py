"""Keep a curve for each process of the tree, to show which one grows."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import psutil
from msgspec.structs import replace

from leakrepro.collect.curves import CurveBuilder
from leakrepro.record import layers
from leakrepro.record.model import ProcessCurve
from leakrepro.record.node import Node
from leakrepro.runner import linux
from leakrepro.runner.placement import Placement, placement_of

MAX_PROCESSES = 64
MAX_ROWS = 256
FEWEST_ROWS = 3


@dataclass
class _Tracked:
    identity: ProcessCurve  # Its timeline is empty.
    placement: Placement | None
    curve: CurveBuilder
    first_second: float
    last_second: float = 0.0


class ProcessCurves:
    def __init__(self) -> None:
        self._tracked: dict[int, _Tracked] = {}
        self._started = time.time()

    def add(self, seconds: float, held: Mapping[int, int], memories: Mapping[int, linux.ProcessMemory]) -> None:
        """Add a row for each process. Both mappings are by process id."""
        for pid, size in held.items():
            if pid not in self._tracked:
                if not self._make_room(held):
                    continue
                self._tracked[pid] = _Tracked(*_identify(pid), CurveBuilder(MAX_ROWS), seconds)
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
        built, ranks = [], self._ranks()
        for pid, tracked in self._tracked.items():
            timeline = tracked.curve.build()
            if len(timeline.step) >= FEWEST_ROWS:
                rank = ranks[pid].rank if pid in ranks else None
                built.append(replace(tracked.identity, timeline=timeline, rank=rank))
        return built

    def node(self, failed_pid: int | None) -> Node | None:
        """If torchrun started its ranks again, this describes their first start, which every node took part in."""
        ranks = self._ranks()
        if not ranks:
            return None
        pid, first = next(iter(ranks.items()))
        return Node(
            host=first.host,
            job=first.job,
            master=first.master,
            started=round(self._started + self._tracked[pid].first_second, 3),
            index=first.node,
            nodes=first.nodes,
            ranks=sorted({placement.rank for placement in ranks.values() if placement.job == first.job}),
            failed_rank=ranks[failed_pid].rank if failed_pid in ranks else None,
            world_size=first.world_size,
        )

    def _ranks(self) -> dict[int, Placement]:
        """A rank's workers inherit its variables, and a launcher may have a rank of another kind. Neither is a rank."""
        ranks, launchers = {}, set[int]()
        for pid, tracked in self._tracked.items():
            above = list(self._ancestors(tracked))
            if (own := tracked.placement) and not any(own.is_same_rank(other.placement) for other in above):
                ranks[pid] = own
                launchers.update(other.identity.pid for other in above)
        return {pid: placement for pid, placement in ranks.items() if pid not in launchers}

    def _ancestors(self, tracked: _Tracked) -> Iterator[_Tracked]:
        for _ in self._tracked:  # Process ids are used again, so the parents can form a circle.
            if tracked.identity.parent not in self._tracked:
                return
            tracked = self._tracked[tracked.identity.parent]
            yield tracked


def _identify(pid: int) -> tuple[ProcessCurve, Placement | None]:
    identity, placement = ProcessCurve(pid=pid, name="process"), None
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        identity.name = os.fsencode(process.name()).decode(errors="replace")
        identity.parent = process.ppid()
        placement = placement_of(process.environ())
    return identity, placement
