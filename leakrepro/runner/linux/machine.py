"""What this machine is, and how much memory it can spare."""

import contextlib
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from leakrepro.errors import CannotMeasureError
from leakrepro.record.model import Gpu, Machine
from leakrepro.units import MIB

SAFE_SHARE = 0.95  # the rest is for leakrepro itself, and for what a leak takes between two looks

# The files for a group's limit and usage, and the keys in memory.stat for cache that the kernel can drop.
_CGROUP_V2 = ("memory.max", "memory.current", ("inactive_file", "active_file"))
_CGROUP_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file"))


def require_linux() -> None:
    if sys.platform != "linux":
        raise CannotMeasureError("leakrepro measures on Linux only. Run it in a Linux container, or in WSL 2.")


def describe_machine(gpus: list[Gpu]) -> Machine:
    """Nothing that identifies the host: records get published."""
    cpu = re.search(r"^model name\s*: (.*)$", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return Machine(
        system=f"{platform.system()} {platform.release()}",
        architecture=platform.machine(),
        libc=" ".join(platform.libc_ver()).strip(),
        cpu=cpu[1] if cpu else platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        memory_bytes=psutil.virtual_memory().total,
        gpus=gpus,
    )


def free_memory(root: Path = Path("/")) -> int:
    """The least that the machine, or any cgroup around this process, has left."""
    return min([psutil.virtual_memory().available, *_cgroup_headrooms(root)])


def default_memory_limit() -> int:
    return int(free_memory() * SAFE_SHARE) // MIB * MIB


def kernel_oom_kills() -> int:
    count = re.search(r"^oom_kill (\d+)$", _read(Path("/proc/vmstat")), re.MULTILINE)
    return int(count[1]) if count else 0


def _cgroup_headrooms(root: Path) -> Iterator[int]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        limit_file, usage_file, cache_keys = _CGROUP_V1 if controllers else _CGROUP_V2
        mount = root / "sys/fs/cgroup" / controllers
        relative = Path(group.lstrip("/"))
        for folder in (mount / part for part in (relative, *relative.parents)):
            with contextlib.suppress(ValueError):  # no such file, or "max"
                limit, usage = int(_read(folder / limit_file)), int(_read(folder / usage_file))
                stat = dict(row.split() for row in _read(folder / "memory.stat").splitlines())
                yield max(0, limit - usage + sum(int(stat.get(key, 0)) for key in cache_keys))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
