"""Read the memory of a process and all its descendants."""

import contextlib
import os
import time
from collections.abc import Mapping
from typing import NamedTuple

import psutil

from leakrepro.runner import linux
from leakrepro.runner.own_modules import is_module_command
from leakrepro.runner.readings.tmpfs import TmpfsFiles

# Listing the processes and reading their proportional sizes are both slow, so each may take only this share of the
# time. Early in a run the readings get a larger share, or a short run would have no curve.
TIME_SHARE = 0.02
EARLY_TIME_SHARE = 0.25
EARLY_SECONDS = 30
SHORTEST_GAP_SECONDS = 0.1
LONGEST_LISTING_GAP_SECONDS = 1.0
LONGEST_EXACT_GAP_SECONDS = 2.0
# A listing is put off while the machine seems to start no process, but only for this long: a container may fake that.
IDLE_LISTING_DELAY_SECONDS = 2.0


class TreeReading(NamedTuple):
    """The first three fields are those of `linux.Footprint`, added up."""

    held: int
    resident: int
    shared: int
    by_process: dict[int, int]  # the bytes that each process holds
    in_files: int = 0  # Files in a tmpfs that no process has mapped. The first three fields include them.


class ProcessTree:
    """The processes below `root`. The root itself counts if it is the job's own process, and not our guardian."""

    def __init__(self, root: int, root_is_member: bool, limit: int | None) -> None:
        self._root = psutil.Process(root)
        self._top = [self._root] if root_is_member else []
        self._limit = limit
        self._members: list[psutil.Process] = []  # the processes whose memory counts
        self._started = time.monotonic()
        self._next_listing = 0.0
        self._newest_pid = ""
        self._next_exact = 0.0
        self._overcount = 0  # by how much the plain sum exceeded the last exact reading
        self._earlier_peaks: dict[int, int] = {}
        self.known: list[psutil.Process] = []  # from the last listing that found any process
        self.ever_seen: set[int] = set()
        self.peak: int | None = None
        self.memories: dict[int, linux.ProcessMemory] = {}  # from the last reading, by process id
        self.files = TmpfsFiles()

    def forget_earlier_peak(self) -> None:
        """The kernel's peak covers a process's whole life. From now on, count it only if it rises further."""
        self._earlier_peaks = {pid: memory.peak for pid, memory in _read_memories(self._top).items()}

    def held_already(self) -> int:
        """Return the bytes held by a job that was running before leakrepro came. It is 0 for one that we started."""
        members = self._find_members() if self._top else []
        memories = _read_memories(members)
        return sum(linux.read_proportional_footprint(pid, memory).held for pid, memory in memories.items())

    def bytes_written(self) -> int:
        total = 0
        for process in self.known:
            with contextlib.suppress(psutil.Error, AttributeError):  # Some kernels do not count them.
                total += process.io_counters().write_chars
        return total

    def read(self) -> TreeReading | None:
        """Return None if there is no process, or if there are several and their exact reading is not yet due."""
        self._update_members()
        self.memories = memories = _read_memories(self._members)
        if not memories:
            return None
        new_peaks = [memory.peak for pid, memory in memories.items() if memory.peak > self._earlier_peaks.get(pid, 0)]
        self.peak = max([self.peak or 0, *new_peaks])
        reading = _add_up({pid: memory.footprint for pid, memory in memories.items()})
        if len(memories) > 1:
            plain_sum = reading.held
            may_be_over = self._limit is not None and plain_sum + self.files.bytes - self._overcount > self._limit
            if time.monotonic() < self._next_exact and not may_be_over:
                return None
            reading = self._read_exactly(memories)
            self._overcount = plain_sum - reading.held
        in_files = max(0, self.files.read(memories) - reading.shared)  # A mapped file has been counted as shared.
        self.peak = max(self.peak, reading.resident + in_files)
        return TreeReading(
            held=reading.held + in_files,
            resident=reading.resident + in_files,
            shared=reading.shared + in_files,
            by_process=reading.by_process,
            in_files=in_files,
        )

    def _read_exactly(self, memories: Mapping[int, linux.ProcessMemory]) -> TreeReading:
        """Forked workers share pages, which a plain sum would count once for each worker."""
        began = time.thread_time()
        reading = _add_up_proportionally(memories)
        if self._limit is not None and reading.held > self._limit:
            # If a process ends during the reading, its pages are counted twice. So read again before a kill.
            again = _add_up_proportionally(memories)
            if again.held < reading.held:
                reading = again
        share = EARLY_TIME_SHARE if time.monotonic() - self._started < EARLY_SECONDS else TIME_SHARE
        self._next_exact = _next_due(time.thread_time() - began, share, LONGEST_EXACT_GAP_SECONDS)
        return reading

    def _update_members(self) -> None:
        if self._members and time.monotonic() < self._next_listing:
            return
        newest_pid = linux.newest_pid()
        is_settled = newest_pid == self._newest_pid and self._members == self.known
        if self._members and is_settled and time.monotonic() < self._next_listing + IDLE_LISTING_DELAY_SECONDS:
            return
        began = time.thread_time()
        self._newest_pid = newest_pid
        if found := self._find_members():
            # Between vfork and exec a child shows its parent's memory as its own, so count it once it is listed twice.
            self._members = [process for process in found if process in self.known]
            self.known = found
            self.ever_seen.update(process.pid for process in found)
        self._next_listing = _next_due(time.thread_time() - began, TIME_SHARE, LONGEST_LISTING_GAP_SECONDS)

    def _find_members(self) -> list[psutil.Process]:
        try:
            found = [*self._top, *self._root.children(recursive=True)]
        except psutil.Error:
            return []
        return [process for process in found if not _is_leakrepro(process.pid)]


def _is_leakrepro(pid: int) -> bool:
    """Our own processes can be below the job, as when the job calls `leakrepro.measure()`."""
    return pid == os.getpid() or is_module_command(linux.command_line(pid))


def _next_due(cost_seconds: float, time_share: float, longest_gap: float) -> float:
    """Return when to repeat work of this cost, so that it takes `time_share` of the time."""
    return time.monotonic() + min(longest_gap, max(SHORTEST_GAP_SECONDS, cost_seconds / time_share))


def _read_memories(processes: list[psutil.Process]) -> dict[int, linux.ProcessMemory]:
    memories = {}
    for process in processes:
        if memory := linux.read_memory(process.pid):
            memories[process.pid] = memory
    return memories


def _add_up_proportionally(memories: Mapping[int, linux.ProcessMemory]) -> TreeReading:
    return _add_up({pid: linux.read_proportional_footprint(pid, memory) for pid, memory in memories.items()})


def _add_up(footprints: Mapping[int, linux.Footprint]) -> TreeReading:
    return TreeReading(
        held=sum(footprint.held for footprint in footprints.values()),
        resident=sum(footprint.resident for footprint in footprints.values()),
        shared=sum(footprint.shared for footprint in footprints.values()),
        by_process={pid: footprint.held for pid, footprint in footprints.items() if footprint.held},
    )
