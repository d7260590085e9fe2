"""Facts about the whole machine."""

import contextlib
import fcntl
import os
import re
from pathlib import Path

import psutil

from leakrepro.runner.linux import cgroups
from leakrepro.runner.linux.pseudo_files import read_text


def cpu_model() -> str | None:
    model = re.search(r"^model name\s*: (.*)$", read_text("/proc/cpuinfo"), re.MULTILINE)
    return model[1] if model else None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def free_memory(root: Path = Path("/"), pid: int | None = None) -> int:
    """Return the least that the machine, or any cgroup around a process, has left. Tests give a made-up `root`."""
    groups = cgroups.find_cgroups(pid, root)
    left = [use.free for use in groups.read() if use.free is not None] if groups else []
    return min([psutil.virtual_memory().available, *left])


def kernel_oom_kills() -> int:
    """Return how many processes the kernel has killed for lack of memory since the machine started."""
    count = re.search(r"^oom_kill (\d+)$", read_text("/proc/vmstat"), re.MULTILINE)
    return int(count[1]) if count else 0


def newest_pid() -> str:
    """Return a value that changes whenever the machine starts a process or a thread. It is empty if unknown."""
    fields = read_text("/proc/loadavg").split()
    return fields[-1] if fields else ""


def writable_memory_mounts() -> set[str]:
    """Return the mount points, such as /dev/shm, whose files are kept in memory and that this user may write to."""
    mounts = set()
    for partition in psutil.disk_partitions(all=True):
        path = partition.mountpoint
        if partition.fstype == "tmpfs" and os.access(path, os.W_OK) and not path.startswith(("/sys", "/proc")):
            mounts.add(path)
    return mounts


def enlarge_pipe(descriptor: int, size: int) -> None:
    """Let a pipe hold `size` bytes, if the machine's limits allow that."""
    with contextlib.suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, size)
