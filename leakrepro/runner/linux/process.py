"""Facts about one process, other than its memory."""

import contextlib
import os
import re
import signal
import stat
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from leakrepro.runner.linux.pseudo_files import read_bytes, read_text

_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
_MAPPED_PATH = re.compile(r"^(?:\S+ +){5}(/.*)$", re.MULTILINE)  # the sixth field of a line of `maps`
_DELETED = " (deleted)"  # The kernel adds this to the path of a file that has been removed.


class Activity(NamedTuple):
    """The bytes that a process has put into memory so far, in the two ways that can fill a file in a tmpfs.

    Both include the work of the children that it has waited for.
    """

    written: int  # by write calls that did not go to a disk
    touched: int  # by page faults, as when it fills a mapped file


class Space(NamedTuple):
    size: int
    used: int


def read_shm(pid: int) -> Space | None:
    """Read the /dev/shm that the process sees. It is None too if that has no limit."""
    try:
        space = os.statvfs(f"/proc/{pid}/root/dev/shm")
    except OSError:
        return None
    size = space.f_blocks * space.f_frsize
    return Space(size, size - space.f_bfree * space.f_frsize) if size else None


def process_exists(pid: int) -> bool:
    """A process that has ended still exists until its parent has waited for it."""
    return os.path.exists(f"/proc/{pid}")


def is_dying(pid: int) -> bool:
    """Whether the process has been sent SIGKILL, or has ended in any way. A large one takes seconds to go."""
    status = read_text(f"/proc/{pid}/status")
    pending = re.findall(r"^(?:Sig|Shd)Pnd:\s*([0-9a-f]+)$", status, re.MULTILINE)
    return "\nVmRSS:" not in status or any(int(mask, 16) >> (signal.SIGKILL - 1) & 1 for mask in pending)


def command_line(pid: int) -> list[str]:
    text = os.fsdecode(read_bytes(f"/proc/{pid}/cmdline"))
    return text.removesuffix("\0").split("\0") if text else []


def mapped_files(pid: int) -> list[str]:
    """Return the paths of the program, its libraries and its other mapped files, in the order of their addresses."""
    paths = _MAPPED_PATH.findall(read_text(f"/proc/{pid}/maps"))
    return list(dict.fromkeys(path.removesuffix(_DELETED) for path in paths))


def has_standard_input(pid: int) -> bool:
    """A process loses its descriptors as soon as it ends, even before its parent has waited for it."""
    return os.path.exists(f"/proc/{pid}/fd/0")


def files_being_written(pid: int) -> Iterator[str]:
    """Yield the paths of the files that the process has open for writing, unless they have been removed."""
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{descriptor}"
            with contextlib.suppress(OSError):
                # The link's permissions show how the file was opened.
                if os.lstat(link).st_mode & stat.S_IWUSR:
                    path = os.readlink(link)
                    if not path.endswith(_DELETED):
                        yield path


def open_memory_file(pid: int, descriptor: int, name: str) -> int | None:
    """Open, for reading, the nameless file in memory that a process has as `descriptor` and has labelled `name`.

    Return None if that descriptor is now another file, or if this user may not read the process.
    """
    link = f"/proc/{pid}/fd/{descriptor}"
    with contextlib.suppress(OSError):
        if os.readlink(link).startswith(f"/memfd:{name}"):
            return os.open(link, os.O_RDONLY)
    return None


def read_activity(pid: int) -> Activity | None:
    """Return None for another user's process too, and on kernels that do not count what is written."""
    try:
        if os.stat(f"/proc/{pid}").st_uid != os.geteuid():
            return None
        faults = _count_minor_faults(read_bytes(f"/proc/{pid}/stat"))
        counters = psutil.Process(pid).io_counters()
    except (OSError, psutil.Error, AttributeError):
        return None
    if faults is None:
        return None
    return Activity(written=counters.write_chars - counters.write_bytes, touched=faults * _PAGE_SIZE)


def _count_minor_faults(stat_line: bytes) -> int | None:
    # The second field is the program's name in brackets, which can hold spaces and brackets itself.
    fields = stat_line.rpartition(b")")[2].split()
    if not fields:
        return None
    own, of_children = fields[7:9]
    return int(own) + int(of_children)
