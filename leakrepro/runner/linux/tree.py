"""The memory of a process tree, read from outside."""

import contextlib
import os
import re
import time
from typing import NamedTuple

import psutil

from leakrepro.runner.linux.tmpfs import TmpfsFiles
from leakrepro.runner.processes.helpers import is_helper

# Listing processes and reading their proportional sizes are dear, so each gets a share of the time. A short run
# needs a larger one to have a curve at all.
TIME_SHARE = 0.02
EARLY_TIME_SHARE = 0.25
EARLY_SECONDS = 30
SCAN_SECONDS = 0.1
LONGEST_SCAN_GAP = 2.0  # while no process seems to start; a sandbox may make up that figure
_SIZE = re.compile(rb"^(\S+):\s+(\d+) kB$", re.MULTILINE)


class _Sizes(NamedTuple):
    held: int  # anonymous, shared and swapped: what the kernel cannot drop, and what the limit counts
    resident: int
    shared: int


class TreeReading(NamedTuple):
    held: int
    resident: int
    shared: int
    by_process: dict[int, int]  # held
    in_files: int = 0  # in a tmpfs, and mapped by no process; it is part of the first three


def read_sizes(path: str) -> dict[str, int]:
    """The `Name: N kB` lines of a file in /proc, in bytes. Empty if its process has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            text = file.read()
    except OSError:
        return {}
    return {name.decode(): int(size) * 1024 for name, size in _SIZE.findall(text)}


def _newest_pid() -> bytes:
    """It changes whenever the machine starts a process or a thread."""
    try:
        with open("/proc/loadavg", "rb", buffering=0) as file:
            return file.read().split()[-1]
    except (OSError, IndexError):
        return b""


def _whole(status: dict[str, int]) -> _Sizes:
    shared = status.get("RssShmem", 0) + status.get("VmSwap", 0)
    return _Sizes(status.get("RssAnon", status["VmRSS"]) + shared, status["VmRSS"], shared)


def _proportional(pid: int, status: dict[str, int]) -> _Sizes:
    rollup = read_sizes(f"/proc/{pid}/smaps_rollup")
    if "Pss" not in rollup:  # it has just gone, or the kernel is older than 4.14
        status = read_sizes(f"/proc/{pid}/status")
        return _whole(status) if "VmRSS" in status else _Sizes(0, 0, 0)
    shared = rollup.get("Pss_Shmem", 0) + rollup.get("SwapPss", 0)
    private = rollup.get("Pss_Anon", max(0, rollup["Pss"] - status.get("RssFile", 0)))
    return _Sizes(private + shared, rollup["Pss"], shared)


def _total(sizes: dict[int, _Sizes]) -> TreeReading:
    held, resident, shared = map(sum, zip(*sizes.values(), strict=True))
    return TreeReading(held, resident, shared, {pid: size.held for pid, size in sizes.items() if size.held})


class ProcessTree:
    """Everything below `root`."""

    def __init__(self, root: int, root_is_member: bool, limit: int | None) -> None:
        self._root = psutil.Process(root)
        self._top = [self._root] if root_is_member else []
        self._limit = limit
        self._members: list[psutil.Process] = []
        self.known: list[psutil.Process] = []  # at the last look that found any
        self._started = time.monotonic()
        self._next_scan = 0.0
        self._newest_pid = b""
        self._next_exact = 0.0
        self._overcount = 0  # by how much the plain sum exceeded the last exact reading
        self.peak: int | None = None
        self._old_marks: dict[int, int] = {}
        self.statuses: dict[int, dict[str, int]] = {}  # at the last reading
        self.ever_seen: set[int] = set()
        self.files = TmpfsFiles()

    def forget_earlier_peak(self) -> None:
        """The kernel's mark is for a process's whole life, so from now on it counts only if it rises."""
        self._old_marks = {p.pid: read_sizes(f"/proc/{p.pid}/status").get("VmHWM", 0) for p in self._top}

    def held_already(self) -> int:
        """By a job that was running before this tree was made."""
        members = self._find_members() if self._top else []
        statuses = {process.pid: read_sizes(f"/proc/{process.pid}/status") for process in members}
        return sum(_proportional(pid, status).held for pid, status in statuses.items())

    def bytes_written(self) -> int:
        total = 0
        for process in self.known:
            with contextlib.suppress(psutil.Error, AttributeError):  # some kernels do not count them
                total += process.io_counters().write_chars
        return total

    def read(self) -> TreeReading | None:
        """None if there is no process, or an exact reading is not yet due."""
        self._scan()
        statuses = {p.pid: s for p in self._members if "VmRSS" in (s := read_sizes(f"/proc/{p.pid}/status"))}
        self.statuses = statuses
        if not statuses:
            return None
        marks = {pid: status.get("VmHWM", 0) for pid, status in statuses.items()}
        self.peak = max([self.peak or 0, *(mark for pid, mark in marks.items() if mark > self._old_marks.get(pid, 0))])
        reading = _total({pid: _whole(status) for pid, status in statuses.items()})
        if len(statuses) > 1:
            plain_sum = reading.held
            may_be_over = self._limit is not None and plain_sum + self.files.bytes - self._overcount > self._limit
            if time.monotonic() < self._next_exact and not may_be_over:
                return None
            reading = self._read_exactly(statuses)
            self._overcount = plain_sum - reading.held
        in_files = max(0, self.files.read(statuses) - reading.shared)
        held, resident, shared = (size + in_files for size in reading[:3])
        self.peak = max(self.peak, resident)
        return TreeReading(held, resident, shared, reading.by_process, in_files)

    def _read_exactly(self, statuses: dict[int, dict[str, int]]) -> TreeReading:
        """Forked workers share pages, which a plain sum would count once for each."""
        began = time.thread_time()
        reading = _total({pid: _proportional(pid, status) for pid, status in statuses.items()})
        if self._limit is not None and reading.held > self._limit:
            # A process that ends between two reads has its pages counted twice, so look again before a kill.
            again = _total({pid: _proportional(pid, status) for pid, status in statuses.items()})
            reading = min(reading, again, key=lambda each: each.held)
        share = EARLY_TIME_SHARE if time.monotonic() - self._started < EARLY_SECONDS else TIME_SHARE
        self._next_exact = time.monotonic() + min(2.0, max(SCAN_SECONDS, (time.thread_time() - began) / share))
        return reading

    def _scan(self) -> None:
        if self._members and time.monotonic() < self._next_scan:
            return
        newest = _newest_pid()
        is_settled = newest == self._newest_pid and self._members == self.known
        if self._members and is_settled and time.monotonic() < self._next_scan + LONGEST_SCAN_GAP:
            return
        began, self._newest_pid = time.thread_time(), newest
        if found := self._find_members():
            # Between vfork and exec a child shows its parent's memory as its own, so count it once seen twice.
            self._members = [process for process in found if process in self.known]
            self.known = found
            self.ever_seen.update(process.pid for process in found)
        self._next_scan = time.monotonic() + min(1.0, max(SCAN_SECONDS, (time.thread_time() - began) / TIME_SHARE))

    def _find_members(self) -> list[psutil.Process]:
        try:
            found = [*self._top, *self._root.children(recursive=True)]
        except psutil.Error:
            return []
        return [process for process in found if process.pid != os.getpid() and not is_helper(process.pid)]
