"""Read the memory limits of the control groups (cgroups) that this process is in, in version 1 or 2.

Containers and schedulers limit memory through cgroups. A group is also bound by the limit of every group above it.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from leakrepro.runner.linux.pseudo_files import read_text


class _Layout(NamedTuple):
    """The names that differ between the two versions."""

    limit_file: str
    usage_file: str
    cache_keys: tuple[str, ...]  # the entries of memory.stat that count file cache


_VERSION_1 = _Layout("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file"))
_VERSION_2 = _Layout("memory.max", "memory.current", ("inactive_file", "active_file"))


class MemoryGroup(NamedTuple):
    """A cgroup that has a memory limit. Sizes are in bytes."""

    limit: int
    usage: int
    cache: int  # The file cache is part of the usage, but the kernel drops it before it kills a process.

    @property
    def headroom(self) -> int:
        return max(0, self.limit - self.usage + self.cache)


def memory_groups(root: Path = Path("/")) -> list[MemoryGroup]:
    """Return the limited groups around this process, innermost first. Tests give a made-up `root`."""
    groups = []
    for folder, layout in _group_folders(root):
        if group := _read_group(folder, layout):
            groups.append(group)
    return groups


def _group_folders(root: Path) -> Iterator[tuple[Path, _Layout]]:
    # Each line is ID:CONTROLLERS:PATH. The line of version 2 names no controllers.
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, group_path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        layout = _VERSION_1 if controllers else _VERSION_2
        mount = root / "sys/fs/cgroup" / controllers
        own_group = Path(group_path.lstrip("/"))
        for group in (own_group, *own_group.parents):
            yield mount / group, layout


def _read_group(folder: Path, layout: _Layout) -> MemoryGroup | None:
    try:
        limit = int(read_text(folder / layout.limit_file))
        usage = int(read_text(folder / layout.usage_file))
        statistics = dict(line.split() for line in read_text(folder / "memory.stat").splitlines())
        cache = sum(int(statistics.get(key, 0)) for key in layout.cache_keys)
    except ValueError:  # The limit is "max", or a container hides this group's files.
        return None
    return MemoryGroup(limit, usage, cache)
