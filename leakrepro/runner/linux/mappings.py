"""Which of a process's mappings its resident memory grows in, when no new address space explains that.

Reading /proc/PID/smaps takes tens of milliseconds for each GiB, so it waits for such growth.
"""

import re
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from leakrepro.record.model import MappingGrowth
from leakrepro.units import KIB, MIB

FIRST_GAP_SECONDS, SPREAD = 0.15, 0.1  # the gap is also this share of the run so far
TIME_SHARE, ALLOWANCE_SECONDS = 0.005, 0.4
LEAST_RISE = MIB // 2
MAX_KEPT = 200
MAX_PROCESSES = 16
_GLIBC_HEAP = 64 * MIB  # the size and alignment of the heaps of its other threads
_WRITABLE = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) rw.([ps]) \S+ \S+ (\d+) *([^\n]*)\n(?:[A-Z][^\n]*\n)*?Rss: +(\d+) kB\n"
    rb"(?:[A-Z][^\n]*\n)*?VmFlags:([^\n]*)",
    re.MULTILINE,
)
_SHARED_MEMORY = (b"/dev/zero", b"/dev/shm/", b"/memfd:", b"/SYSV", b"[anon_shmem")


class _Region(NamedTuple):
    start: int
    end: int
    resident: int
    is_pool: bool


class _Reading(NamedTuple):
    regions: list[_Region]  # private and anonymous
    shared: int  # how many mappings of shared memory there are


class MappingReader:
    def __init__(self) -> None:
        self.growth: deque[MappingGrowth] = deque(maxlen=MAX_KEPT)
        self._statuses: Mapping[int, Mapping[str, int]] = {}
        self._readings: dict[int, _Reading] = {}
        self._due, self._allowance = 0.0, ALLOWANCE_SECONDS

    def sample(self, seconds: float, statuses: Mapping[int, Mapping[str, int]]) -> None:
        """`statuses` has the sizes in each process's /proc/PID/status."""
        if seconds < self._due:
            return
        self._due = seconds + max(FIRST_GAP_SECONDS, SPREAD * seconds)
        rises = {pid: _unmapped_rise(self._statuses.get(pid, status), status) for pid, status in statuses.items()}
        pid = max(rises, key=rises.__getitem__, default=0)
        # A slow rise adds up from one time to the next.
        self._statuses = {
            pid: status if rises[pid] else self._statuses.get(pid, status) for pid, status in statuses.items()
        }
        if rises.get(pid, 0) <= 0:
            return
        began = time.monotonic()
        before, now = self._readings.pop(pid, None), _read(pid)
        self._readings = {**dict(list(self._readings.items())[-MAX_PROCESSES:]), pid: now}
        if before:
            self.growth.append(_compare(pid, seconds, before, now))
        cost = time.monotonic() - began
        self._allowance -= cost
        self._due = max(self._due, seconds + cost / TIME_SHARE * (self._allowance < 0))


def _unmapped_rise(before: Mapping[str, int], now: Mapping[str, int]) -> int:
    """Zero while little has changed, and negative if new address space explains the change."""
    private, shared, mapped = (now.get(key, 0) - before.get(key, 0) for key in ("RssAnon", "RssShmem", "VmData"))
    if max(abs(private), abs(shared)) < LEAST_RISE:
        return 0
    rise = max(shared, private - max(0, mapped))
    return rise if rise >= max(LEAST_RISE, private / 2) else -1


def _read(pid: int) -> _Reading:
    try:
        text = Path(f"/proc/{pid}/smaps").read_bytes()
    except OSError:
        return _Reading([], 0)
    regions, shared = [], 0
    for first, last, sharing, inode, name, resident, flags in _WRITABLE.findall(text):
        start, end = int(first, 16), int(last, 16)
        shared += sharing == b"s" and name.startswith(_SHARED_MEMORY)
        is_glibcs = name in (b"[heap]", b"[stack]") or (start % _GLIBC_HEAP == 0 and end - start < _GLIBC_HEAP)
        if sharing == b"p" and inode == b"0" and not is_glibcs:
            # mimalloc and jemalloc map their pools with MAP_NORESERVE. A block from malloc is not mapped like that.
            regions.append(_Region(start, end, int(resident) * KIB, b"nr" in flags.split()))
    return _Reading(regions, shared)


def _compare(pid: int, seconds: float, before: _Reading, now: _Reading) -> MappingGrowth:
    earlier = {(region.start, region.end): region.resident for region in before.regions}
    gains = {each: each.resident - earlier.get(each[:2], each.resident) for each in now.regions if not each.is_pool}
    filling = [region for region, gain in gains.items() if gain > 0]
    pools = [sum(region.resident for region in reading.regions if region.is_pool) for reading in (before, now)]
    return MappingGrowth(
        pid=pid,
        seconds=round(seconds, 4),
        pooled=pools[1] - pools[0],
        filled=sum(gains[region] for region in filling),
        unfilled=sum(region.end - region.start - region.resident for region in filling),
        shared=now.shared - before.shared,
    )
