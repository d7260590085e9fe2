"""Count the files that a job makes in a tmpfs, such as /dev/shm. They take memory, but are in no process's size.

The kernel does not say who made a file. So new files count as the job's if it was seen writing to one of them, or
if twice in a row they grew and only the job can have made them. A wrong guess could kill the job at its limit.
"""

import contextlib
import itertools
import os
import re
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import psutil

from leakrepro.runner import linux
from leakrepro.units import MIB

LEAST_CHANGE = MIB
LEAST_DOUBT = 16 * MIB  # Files of this size get a warning if they may or may not be the job's.
MOST_FILES = 100_000  # for each tmpfs. The supervisor cannot enforce the memory limit while it lists them.
GAP_SECONDS = 0.05
TIME_SHARE = 0.05  # This is the cost while files change. Otherwise a reading is one system call for each tmpfs.
# A file may be open only for a moment, so the job's open files are listed several times in a row.
OPEN_FILE_LISTINGS = 20
LISTING_GAP_SECONDS = 0.0005
# One rise proves nothing: sizes and activity are not read at the same instant, and its maker may have ended unseen.
CONVINCING_RISES = 2
_NAME_STEM = re.compile(r"[^\d_.-]*")
_NO_ACTIVITY = linux.Activity(written=0, touched=0)


@dataclass
class _FileGroup:
    """The files in one folder at the top of a tmpfs, or those at the top whose names begin alike."""

    bytes: int = 0
    is_ours: bool = False
    sole_rises: int = 0  # the latest rises in a row that only the job can have made
    is_contested: bool = False  # Both the job and another process can have made the latest rise.

    @property
    def is_doubtful(self) -> bool:
        return self.bytes >= LEAST_DOUBT and self.is_contested and not self.is_ours


class TmpfsFiles:
    def __init__(self) -> None:
        self._began = time.time()
        self._mounts = sorted(linux.writable_memory_mounts(), key=len, reverse=True)  # An inner mount must match first.
        self._used = self._baseline = self._read_used()
        self._activity: dict[int, linux.Activity] | None = None
        self._groups: dict[str, _FileGroup] = {}  # by the beginning that their paths share
        self._due = 0.0
        self.bytes = 0
        self.doubt = ""  # a warning for the user, if there is one

    def read(self, job_pids: Collection[int]) -> int:
        """Return the bytes in the job's files."""
        if time.monotonic() < self._due:
            return self.bytes
        began = time.thread_time()
        used = self._read_used()
        if abs(used - self._used) >= LEAST_CHANGE:
            self._used = used
            self._attribute(job_pids)
            self._add_up()
        self._due = time.monotonic() + max(GAP_SECONDS, (time.thread_time() - began) / TIME_SHARE)
        return self.bytes

    def _read_used(self) -> int:
        used = 0
        for mount in self._mounts:
            with contextlib.suppress(OSError):
                space = os.statvfs(mount)
                used += (space.f_blocks - space.f_bfree) * space.f_frsize
        return used

    def _attribute(self, job_pids: Collection[int]) -> None:
        """Update each group's size, and decide which groups are the job's."""
        sizes = self._measure_new_files()
        self._groups = {name: self._groups.get(name, _FileGroup()) for name in sizes}
        undecided = {name for name, size in sizes.items() if size >= LEAST_CHANGE and not self._groups[name].is_ours}
        before = self._activity
        now = self._activity = _read_all_activity() if undecided else None
        for name, group in self._groups.items():
            rise = sizes[name] - group.bytes
            group.bytes = sizes[name]
            if rise >= LEAST_CHANGE and before and now and name in undecided:
                self._judge_rise(name, rise, _activity_between(before, now), job_pids)
        if undecided:
            for name in self._find_open_groups(job_pids, undecided):
                self._groups[name].is_ours = True

    def _judge_rise(self, name: str, rise: int, activity: dict[int, linux.Activity], job_pids: Collection[int]) -> None:
        """Work out who can have made a group grow, from what each process did meanwhile."""
        group, enough = self._groups[name], rise / 2  # Sizes and activity are not read at the same instant.
        in_job = [work for pid, work in activity.items() if pid in job_pids]
        others = {pid: work for pid, work in activity.items() if pid not in job_pids}
        written = sum(work.written for work in in_job)
        touched = sum(work.touched for work in in_job)
        if max(written, touched) < enough:
            group.sole_rises, group.is_contested = 0, False
            return
        if enough <= written <= 2 * rise:  # The job's writes match the rise, so page faults are no alternative.
            has_rival = any(work.written >= enough for work in others.values())
        else:
            has_rival = any(max(work.written, work.touched) >= enough for work in others.values())
        # The kernel counts a write only when it ends, so a long one shows only as an open file.
        group.is_contested = has_rival or name in self._groups_being_written(others)
        group.sole_rises = 0 if group.is_contested else group.sole_rises + 1
        group.is_ours = group.sole_rises >= CONVINCING_RISES

    def _add_up(self) -> None:
        ours = sum(group.bytes for group in self._groups.values() if group.is_ours)
        # An old file that the job changes looks new, so count no more than the mounts have grown. When another program
        # removes its old files, what was counted stays counted.
        self._baseline = min(self._baseline, self._used - min(self.bytes, ours))
        self.bytes = min(ours, self._used - self._baseline)
        self.doubt = ""
        for name, group in self._groups.items():
            if group.is_doubtful:
                self.doubt = f"Files at {name}* are filling a tmpfs. They may be another program's, and do not count."
                break

    def _measure_new_files(self) -> Counter[str]:
        """Return the bytes, by group, in this user's files that were made or changed during the run."""
        sizes: Counter[str] = Counter()
        for mount in self._mounts:
            for path, status in itertools.islice(_files_under(mount), MOST_FILES):
                if status.st_uid == os.geteuid() and status.st_ctime >= self._began:
                    sizes[self._group_of(path)] += status.st_blocks * 512
        return sizes

    def _group_of(self, path: str) -> str:
        for mount in self._mounts:
            if path.startswith(f"{mount}/"):
                top, is_folder, _ = path[len(mount) + 1 :].partition("/")
                return f"{mount}/{top}/" if is_folder else f"{mount}/{_NAME_STEM.findall(top)[0]}"
        return ""

    def _find_open_groups(self, job_pids: Collection[int], wanted: set[str]) -> set[str]:
        """Return the groups in `wanted` that the job is seen writing to."""
        for _ in range(max(1, OPEN_FILE_LISTINGS // len(job_pids))):
            if found := wanted & self._groups_being_written(job_pids):
                return found
            time.sleep(LISTING_GAP_SECONDS)
        return set()

    def _groups_being_written(self, pids: Collection[int]) -> set[str]:
        return {self._group_of(path) for pid in pids for path in linux.files_being_written(pid)}


def _activity_between(before: dict[int, linux.Activity], now: dict[int, linux.Activity]) -> dict[int, linux.Activity]:
    differences = {}
    for pid, total in now.items():
        earlier = before.get(pid, _NO_ACTIVITY)
        differences[pid] = linux.Activity(total.written - earlier.written, total.touched - earlier.touched)
    return differences


def _read_all_activity() -> dict[int, linux.Activity]:
    """Read every process of this user."""
    found = {}
    for pid in psutil.pids():
        if activity := linux.read_activity(pid):
            found[pid] = activity
    return found


def _files_under(mount: str) -> Iterator[tuple[str, os.stat_result]]:
    for folder, folders, names in os.walk(mount):
        # Skip leakrepro's scratch folders. They hold what a job writes in the sandbox, which would be on a disk.
        folders[:] = [name for name in folders if not name.lstrip(".").startswith("leakrepro-")]
        folders[:] = [name for name in folders if not os.path.ismount(os.path.join(folder, name))]
        for name in names:
            path = os.path.join(folder, name)
            with contextlib.suppress(OSError):
                yield path, os.lstat(path)
