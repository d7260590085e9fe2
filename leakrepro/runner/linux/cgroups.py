"""Read the memory of the control groups (cgroups) that a process is in, in version 1 or 2.

Containers and schedulers limit memory through cgroups. A group is also bound by the limit of every group above it.
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from leakrepro.runner.linux.pseudo_files import read_text
from leakrepro.units import KIB, MIB

_NO_LIMIT = 2**62  # Version 1 writes a number above this, where version 2 writes "max".
# Version 1 does not say how much of the kernel's own memory is its cache of file names, which can take gigabytes.
# So all of it is taken for cache, but for this much, which is about what page tables and stacks need.
_KERNEL_SHARE, _KERNEL_BYTES = 1 / 256, 4 * MIB
_AT_HIGH = 0.98  # of memory.high. The kernel reclaims in batches, so a throttled group can be a little below it.


class _Layout(NamedTuple):
    """The names that differ between the two versions."""

    version: Literal[1, 2]
    limit_file: str
    usage_file: str
    events_file: str
    cache_keys: tuple[str, ...]  # the entries of memory.stat that the kernel can drop. A tmpfs is in none of them.


_VERSION_1 = _Layout(
    1,
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "memory.oom_control",
    ("total_inactive_file", "total_active_file"),
)
_VERSION_2 = _Layout(
    2, "memory.max", "memory.current", "memory.events", ("inactive_file", "active_file", "slab_reclaimable")
)


class _Group(NamedTuple):
    folder: Path
    limit: int | None  # The kernel kills at this one.
    high: int | None  # It throttles at this one.


class GroupUse(NamedTuple):
    """One group's memory, in bytes."""

    limit: int | None
    high: int | None
    held: int  # its use without `cache`
    cache: int  # The kernel drops this before it kills or throttles a process.
    swap_room: int = 0  # how much more it may put in swap
    throttlings: int = 0  # how often it has gone over `high`, even if dropping cache was enough

    @property
    def room(self) -> int | None:
        """How much more it can take before the kernel kills a process."""
        return None if self.limit is None else max(0, self.limit - self.held) + self.swap_room

    @property
    def free(self) -> int | None:
        """How much more it can take before it is killed, throttled or swapped."""
        lowest = min((limit for limit in (self.limit, self.high) if limit is not None), default=None)
        return None if lowest is None else max(0, lowest - self.held)

    def is_throttled(self, earlier: "GroupUse") -> bool:
        if self.high is None:
            return False
        return self.held > self.high or (self.throttlings > earlier.throttlings and self.held >= _AT_HIGH * self.high)


class Cgroups(NamedTuple):
    """A process's own group and those above it, innermost first, with their limits at the time they were found."""

    layout: _Layout
    groups: tuple[_Group, ...]
    meminfo: Path | None  # None if the machine has no swap

    @property
    def folder(self) -> Path:
        return self.groups[0].folder

    @property
    def version(self) -> Literal[1, 2]:
        return self.layout.version

    @property
    def has_limit(self) -> bool:
        return any(group.limit is not None for group in self.groups)

    def read(self) -> list[GroupUse]:
        """Read each group that has a limit of either kind, or the process's own group if none has.

        It is empty if any of them cannot be read, as happens when there is no memory left to open a file.
        """
        limited = [group for group in self.groups if group.limit is not None or group.high is not None]
        uses = [self._read(group) for group in limited or self.groups[:1]]
        return [use for use in uses if use] if all(uses) else []

    def count_kills(self) -> int | None:
        """Count the processes of its own group that were killed for lack of memory. Linux 4.13 began to count."""
        return _table(self.folder / self.layout.events_file).get("oom_kill")

    def _read(self, group: _Group) -> GroupUse | None:
        statistics, usage = _table(group.folder / "memory.stat"), _number(group.folder / self.layout.usage_file)
        if usage is None or not statistics:  # Without the statistics, cache would look like memory in use.
            return None
        cache = sum(statistics.get(key, 0) for key in self.layout.cache_keys)
        if self.version == 1:
            kernel = _number(group.folder / "memory.kmem.usage_in_bytes") or 0
            cache += max(0, kernel - round(_KERNEL_SHARE * usage) - _KERNEL_BYTES)
        events = {} if group.high is None else _table(group.folder / self.layout.events_file)
        swap_room = self._swap_room(group, usage)
        return GroupUse(group.limit, group.high, max(0, usage - cache), cache, swap_room, events.get("high", 0))

    def _swap_room(self, group: _Group, usage: int) -> int:
        if self.meminfo is None or group.limit is None:
            return 0
        rooms = [_meminfo(self.meminfo, "SwapFree")]
        if self.version == 2:
            for folder in (other.folder for other in self.groups):
                if (most := _number(folder / "memory.swap.max")) is not None:
                    rooms.append(most - (_number(folder / "memory.swap.current") or 0))
        elif _number(group.folder / "memory.swappiness") == 0:
            return 0
        elif (most := _number(group.folder / "memory.memsw.limit_in_bytes")) is not None:  # It covers memory and swap.
            swapped = (_number(group.folder / "memory.memsw.usage_in_bytes") or usage) - usage
            rooms.append(most - group.limit - max(0, swapped))
        return max(0, min(rooms))


def find_cgroups(pid: int | None = None, root: Path = Path("/")) -> Cgroups | None:
    """Find the groups around a process, by default this one. Tests give a made-up `root`."""
    for layout, folders in _hierarchies(pid, root):
        # A container hides the groups above its own, and in version 2 a group may not account for memory.
        folders = [folder for folder in folders if (folder / layout.usage_file).exists()]
        limits = [read_text(folder / layout.limit_file) for folder in folders]
        if not folders or not all(limits):  # A limit that cannot be read just now must not be taken for none.
            continue
        groups = [
            _Group(folder, _parse(limit), _number(folder / "memory.high"))
            for folder, limit in zip(folders, limits, strict=True)
        ]
        # Version 1 gives the tightest limit even if its group is hidden.
        inherited = _table(folders[-1] / "memory.stat").get("hierarchical_memory_limit", _NO_LIMIT)
        if inherited < (groups[-1].limit or _NO_LIMIT):
            groups[-1] = groups[-1]._replace(limit=inherited)
        meminfo = root / "proc/meminfo"
        return Cgroups(layout, tuple(groups), meminfo if _meminfo(meminfo, "SwapTotal") else None)
    return None


def _hierarchies(pid: int | None, root: Path) -> Iterator[tuple[_Layout, list[Path]]]:
    # Each line is ID:CONTROLLERS:PATH. The line of version 2 names no controllers.
    membership = read_text(root / f"proc/{pid or 'self'}/cgroup")
    for controllers, path in re.findall(r"^\d+:([^:]*):(/.*)$", membership, re.MULTILINE):
        own = PurePosixPath(path)
        if controllers and "memory" not in controllers.split(","):
            continue
        top, mount = _mount_of(controllers, own, root)
        if ".." not in (below := own.relative_to(top)).parts:  # Otherwise it is outside this container.
            yield _VERSION_1 if controllers else _VERSION_2, [mount / group for group in (below, *below.parents)]


def _mount_of(controllers: str, own: PurePosixPath, root: Path) -> tuple[str, Path]:
    """Return the outermost group that is mounted, and its folder."""
    kind = r"cgroup \S+ (?:\S+,)?memory(?:,\S+)?" if controllers else r"cgroup2 .*"
    mounts = re.findall(rf"^(?:\S+ ){{3}}(\S+) /(\S*) .* - {kind}$", read_text(root / "proc/self/mountinfo"), re.M)
    for top, folder in {folder: (top, folder) for top, folder in mounts}.values():  # A later one hides another.
        if own.is_relative_to(top):
            return top, root / folder
    return "/", root / "sys/fs/cgroup" / controllers


def _number(path: Path) -> int | None:
    return _parse(read_text(path))


def _parse(text: str) -> int | None:
    return int(text) if text.strip().isdecimal() and int(text) < _NO_LIMIT else None


def _table(path: Path) -> dict[str, int]:
    return {key: int(value) for key, value in re.findall(r"^(\w+) (\d+)$", read_text(path), re.MULTILINE)}


def _meminfo(path: Path, key: str) -> int:
    found = re.search(rf"^{key}: +(\d+) kB$", read_text(path), re.MULTILINE)
    return int(found[1]) * KIB if found else 0
