"""Find which of a process's mappings its resident memory grows in, when no new address space explains the growth.

Reading the mappings is slow, so they are read only once such growth has been seen.
"""

import time
from collections import deque
from collections.abc import Mapping

from leakrepro.record.model import MappingGrowth
from leakrepro.runner import linux
from leakrepro.units import MIB

SHORTEST_GAP_SECONDS = 0.15
GAP_SHARE = 0.1  # The gap between two samples is at least this share of the run so far.
ALLOWANCE_SECONDS = 0.4  # Once the readings have taken this long in all, they may take only TIME_SHARE of the time.
TIME_SHARE = 0.005
LEAST_RISE = MIB // 2
MAX_KEPT = 200
MAX_PROCESSES = 16


class MappingReader:
    def __init__(self) -> None:
        self.growth: deque[MappingGrowth] = deque(maxlen=MAX_KEPT)
        self._baselines: dict[int, linux.ProcessMemory] = {}  # the sizes that each process's rise is measured from
        self._mappings: dict[int, linux.Mappings] = {}  # each process's latest, with the oldest first
        self._due = 0.0
        self._allowance = ALLOWANCE_SECONDS

    def sample(self, seconds: float, memories: Mapping[int, linux.ProcessMemory]) -> None:
        """Read the mappings of the process with the largest unexplained rise, if there is one and a sample is due."""
        if seconds < self._due:
            return
        self._due = seconds + max(SHORTEST_GAP_SECONDS, GAP_SHARE * seconds)
        rises = self._update_baselines(memories)
        pid = max(rises, key=lambda pid: rises[pid], default=None)
        if pid is None or rises[pid] <= 0:
            return
        began = time.monotonic()
        before = self._mappings.pop(pid, None)
        now = linux.read_mappings(pid)
        self._mappings = dict(list(self._mappings.items())[-MAX_PROCESSES:])
        self._mappings[pid] = now
        if before:
            self.growth.append(_compare(pid, seconds, before, now))
        cost = time.monotonic() - began
        self._allowance -= cost
        if self._allowance < 0:
            self._due = max(self._due, seconds + cost / TIME_SHARE)

    def _update_baselines(self, memories: Mapping[int, linux.ProcessMemory]) -> dict[int, int]:
        """Return each process's rise since its baseline."""
        rises, baselines = {}, {}
        for pid, memory in memories.items():
            baseline = self._baselines.get(pid, memory)
            rises[pid] = _unexplained_rise(baseline, memory)
            # The baseline stays while little has changed, so that a slow rise adds up.
            baselines[pid] = memory if rises[pid] else baseline
        self._baselines = baselines
        return rises


def _unexplained_rise(before: linux.ProcessMemory, now: linux.ProcessMemory) -> int:
    """Return 0 while little has changed, and -1 if memory fell or new address space explains its rise."""
    private = (now.anonymous or 0) - (before.anonymous or 0)
    shared = now.shared - before.shared
    if max(abs(private), abs(shared)) < LEAST_RISE:
        return 0
    newly_mapped = max(0, now.address_space - before.address_space)
    rise = max(shared, private - newly_mapped)
    return rise if rise >= max(LEAST_RISE, private / 2) else -1


def _compare(pid: int, seconds: float, before: linux.Mappings, now: linux.Mappings) -> MappingGrowth:
    earlier = {(region.start, region.end): region.resident for region in before.regions}
    filled = unfilled = 0
    for region in now.regions:
        gain = region.resident - earlier.get((region.start, region.end), region.resident)
        if gain > 0 and not region.is_pool:
            filled += gain
            unfilled += region.end - region.start - region.resident
    return MappingGrowth(
        pid=pid,
        seconds=round(seconds, 4),
        pooled=_bytes_in_pools(now) - _bytes_in_pools(before),
        filled=filled,
        unfilled=unfilled,
        shared=now.shared_count - before.shared_count,
    )


def _bytes_in_pools(mappings: linux.Mappings) -> int:
    return sum(region.resident for region in mappings.regions if region.is_pool)
