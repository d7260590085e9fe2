"""The files that a job makes in a tmpfs, such as /dev/shm. They take memory, and are in no process's size.

The kernel does not say who made a file. So new files count as the job's if it was seen writing to one of them, or
if it wrote enough each time that they grew and no other process of this user did.
"""

import contextlib
import itertools
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from leakrepro.units import MIB

LEAST_CHANGE = MIB
LEAST_DOUBT = 16 * MIB
MOST_FILES = 100_000  # in one tmpfs; the supervisor cannot keep to the memory limit while it lists them
GAP_SECONDS = 0.05
TIME_SHARE = 0.05  # while files change; otherwise it costs one system call for each tmpfs
LOOKS, LOOK_GAP_SECONDS = 20, 0.0005  # at the job's open files, each time
_PAGE = os.sysconf("SC_PAGE_SIZE")
_STEM = re.compile(r"[^\d_.-]*")


class _Activity(NamedTuple):
    """Bytes, so far. A file is filled either by writing to it, or by touching the pages of its mapping."""

    written: int
    touched: int


@dataclass
class _Family:
    """Files in one folder at the top of a tmpfs, or with names that begin alike."""

    bytes: int = 0
    others: set[int] | None = None  # the processes outside the job that could have made every rise so far
    is_ours: bool = False
    is_ruled_out: bool = False


class TmpfsFiles:
    def __init__(self) -> None:
        self._began = time.time()
        self._mounts = _writable_mounts()
        self._used = self._used_at_first = self._read_used()
        self._activity: dict[int, _Activity] | None = None
        self._families: dict[str, _Family] = {}
        self._due = 0.0
        self.bytes = 0
        self.doubt = ""

    def read(self, job: Collection[int]) -> int:
        """`job` has the ids of its processes."""
        if time.monotonic() < self._due:
            return self.bytes
        began, used = time.thread_time(), self._read_used()
        if abs(used - self._used) >= LEAST_CHANGE:
            self._used = used
            self._attribute(job)
        self._due = time.monotonic() + max(GAP_SECONDS, (time.thread_time() - began) / TIME_SHARE)
        return self.bytes

    def _read_used(self) -> int:
        used = 0
        for mount in self._mounts:
            with contextlib.suppress(OSError):
                space = os.statvfs(mount)
                used += (space.f_blocks - space.f_bfree) * space.f_frsize
        return used

    def _attribute(self, job: Collection[int]) -> None:
        sizes = self._new_files()
        self._families = {name: self._families.get(name, _Family()) for name in sizes}
        undecided = {name for name, size in sizes.items() if size >= LEAST_CHANGE and not self._families[name].is_ours}
        before, now = self._activity, _read_activity() if undecided else None
        self._activity = now
        for name, family in self._families.items():
            rise, family.bytes = sizes[name] - family.bytes, sizes[name]
            if rise >= LEAST_CHANGE and before and now and name in undecided:
                _weigh(family, rise, _gains(before, now), job)
        for name in self._open_in(job, undecided) if undecided else ():
            self._families[name].is_ours = True
        ours = sum(family.bytes for family in self._families.values() if family.is_ours)
        self.bytes = max(0, min(ours, self._used - self._used_at_first))  # An old file that it changes is not all new.
        for name, family in self._families.items():
            if family.bytes >= LEAST_DOUBT and family.others and not (family.is_ours or family.is_ruled_out):
                self.doubt = f"Files at {name}* are filling a tmpfs. They may be another program's, and do not count."
                return
        self.doubt = ""

    def _new_files(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for mount in self._mounts:
            for path, status in itertools.islice(_files_under(mount), MOST_FILES):
                if status.st_uid == os.geteuid() and status.st_ctime >= self._began:
                    sizes[self._family_of(path)] += status.st_blocks * 512
        return sizes

    def _family_of(self, path: str) -> str:
        for mount in self._mounts:
            if path.startswith(f"{mount}/"):
                top, folder, _ = path[len(mount) + 1 :].partition("/")
                return f"{mount}/{top}/" if folder else f"{mount}/{_STEM.findall(top)[0]}"
        return ""

    def _open_in(self, job: Collection[int], wanted: set[str]) -> set[str]:
        """Those of `wanted` that it is writing to. A file may be open only for a moment, so it looks several times."""
        for _ in range(max(1, LOOKS // len(job))):
            paths = [path for pid in job for path in _files_being_written(pid)]
            if found := wanted.intersection(map(self._family_of, paths)):
                return found
            time.sleep(LOOK_GAP_SECONDS)
        return set()


def _files_being_written(pid: int) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                link = f"/proc/{pid}/fd/{number}"
                if os.lstat(link).st_mode & stat.S_IWUSR and not (path := os.readlink(link)).endswith(" (deleted)"):
                    yield path


def _weigh(family: _Family, rise: int, gains: dict[int, _Activity], job: Collection[int]) -> None:
    """Sizes and activity are not read at one instant, so half of the rise is enough."""
    ours = _Activity(*(sum(gains[pid][way] for pid in job if pid in gains) for way in range(2)))
    family.is_ruled_out = max(ours) < rise / 2
    if family.is_ruled_out:
        family.others = None
        return
    by_writing = rise / 2 <= ours.written <= 2 * rise
    could = {pid for pid, gain in gains.items() if (gain.written if by_writing else max(gain)) >= rise / 2}
    is_repeated = family.others is not None  # The maker of one large file may have ended already.
    family.others = could.difference(job) if family.others is None else family.others & could
    family.is_ours = is_repeated and not family.others


def _gains(before: dict[int, _Activity], now: dict[int, _Activity]) -> dict[int, _Activity]:
    earlier = {pid: before.get(pid, _Activity(0, 0)) for pid in now}
    return {
        pid: _Activity(now[pid].written - old.written, now[pid].touched - old.touched) for pid, old in earlier.items()
    }


def _read_activity() -> dict[int, _Activity]:
    """Each process's includes that of the children that it has waited for."""
    activity = {}
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error, AttributeError):  # Some kernels do not count what is written.
            if os.stat(f"/proc/{pid}").st_uid == os.geteuid():
                faults, childrens = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[7:9]
                counts = psutil.Process(pid).io_counters()
                activity[pid] = _Activity(
                    counts.write_chars - counts.write_bytes, (int(faults) + int(childrens)) * _PAGE
                )
    return activity


def _writable_mounts() -> list[str]:
    mounts = {each.mountpoint for each in psutil.disk_partitions(all=True) if each.fstype == "tmpfs"}
    wanted = (mount for mount in mounts if os.access(mount, os.W_OK) and not mount.startswith(("/sys", "/proc")))
    return sorted(wanted, key=len, reverse=True)


def _files_under(mount: str) -> Iterator[tuple[str, os.stat_result]]:
    for folder, folders, names in os.walk(mount):
        # What a job writes in the sandbox is kept in a scratch folder, and would be on a disk otherwise.
        folders[:] = [name for name in folders if not name.lstrip(".").startswith("leakrepro-")]
        folders[:] = [name for name in folders if not os.path.ismount(os.path.join(folder, name))]
        for name in names:
            with contextlib.suppress(OSError):
                yield os.path.join(folder, name), os.lstat(os.path.join(folder, name))
