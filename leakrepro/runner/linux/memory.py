"""Read one process's memory. Sizes are in bytes."""

import re
from typing import NamedTuple

from leakrepro.runner.linux.pseudo_files import read_bytes
from leakrepro.units import KIB, MIB

_SIZE_LINE = re.compile(rb"^(\S+):\s+(\d+) kB$", re.MULTILINE)
# One writable mapping in smaps. The groups are its start, end, sharing, inode, name, resident size and flags.
_WRITABLE_MAPPING = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) rw.([ps]) \S+ \S+ (\d+) *([^\n]*)\n(?:[A-Z][^\n]*\n)*?Rss: +(\d+) kB\n"
    rb"(?:[A-Z][^\n]*\n)*?VmFlags:([^\n]*)",
    re.MULTILINE,
)
_SHARED_MEMORY_NAMES = (b"/dev/zero", b"/dev/shm/", b"/memfd:", b"/SYSV", b"[anon_shmem")
_GLIBC_HEAP = 64 * MIB  # glibc gives other threads than the main one heaps of this size and alignment.


class Footprint(NamedTuple):
    held: int  # Anonymous, shared and swapped memory. The kernel cannot drop it, so the memory limit counts it.
    resident: int
    shared: int  # The part of `held` that is shared memory or is swapped out.


class ProcessMemory(NamedTuple):
    """A process's sizes. A page that it shares with other processes counts in full."""

    resident: int
    anonymous: int | None  # Old kernels and gVisor do not divide the resident size into this and the next two.
    shared: int
    file_backed: int
    swapped: int
    peak: int  # the highest resident size in the process's whole life
    address_space: int  # private and writable, whether it is resident or not

    @property
    def footprint(self) -> Footprint:
        private = self.resident if self.anonymous is None else self.anonymous
        shared = self.shared + self.swapped
        return Footprint(private + shared, self.resident, shared)


class Region(NamedTuple):
    start: int
    end: int
    resident: int
    is_pool: bool  # An allocator such as mimalloc or jemalloc has reserved it, and fills it as needed.


class Mappings(NamedTuple):
    regions: list[Region]  # the private anonymous mappings, except the main stack and malloc's own heaps
    shared_count: int  # the number of mappings of shared memory


def read_memory(pid: int) -> ProcessMemory | None:
    """This is cheap. Return None if the process has ended."""
    sizes = _read_sizes(f"/proc/{pid}/status")
    if "VmRSS" not in sizes:
        return None
    return ProcessMemory(
        resident=sizes["VmRSS"],
        anonymous=sizes.get("RssAnon"),
        shared=sizes.get("RssShmem", 0),
        file_backed=sizes.get("RssFile", 0),
        swapped=sizes.get("VmSwap", 0),
        peak=sizes.get("VmHWM", 0),
        address_space=sizes.get("VmData", 0),
    )


def read_proportional_footprint(pid: int, memory: ProcessMemory) -> Footprint:
    """Divide each shared page among the processes that map it. This is slow, as the kernel walks every page.

    `memory` is the process's latest cheap reading.
    """
    sizes = _read_sizes(f"/proc/{pid}/smaps_rollup")
    if "Pss" not in sizes:  # The process has just ended, or the kernel is older than 4.14.
        current = read_memory(pid)
        return current.footprint if current else Footprint(0, 0, 0)
    shared = sizes.get("Pss_Shmem", 0) + sizes.get("SwapPss", 0)
    private = sizes.get("Pss_Anon", max(0, sizes["Pss"] - memory.file_backed))
    return Footprint(private + shared, sizes["Pss"], shared)


def read_mappings(pid: int) -> Mappings:
    """This takes tens of milliseconds for each GiB that the process holds."""
    smaps = read_bytes(f"/proc/{pid}/smaps")
    regions = []
    shared_count = 0
    for first, last, sharing, inode, name, resident, flags in _WRITABLE_MAPPING.findall(smaps):
        start, end = int(first, 16), int(last, 16)
        if sharing == b"s" and name.startswith(_SHARED_MEMORY_NAMES):
            shared_count += 1
        is_thread_heap = start % _GLIBC_HEAP == 0 and end - start < _GLIBC_HEAP
        if sharing == b"p" and inode == b"0" and name not in (b"[heap]", b"[stack]") and not is_thread_heap:
            # mimalloc and jemalloc map their pools with MAP_NORESERVE ("nr"). A block from malloc has no such flag.
            regions.append(Region(start, end, int(resident) * KIB, is_pool=b"nr" in flags.split()))
    return Mappings(regions, shared_count)


def _read_sizes(path: str) -> dict[str, int]:
    """Parse a file's `Name: N kB` lines."""
    return {name.decode(): int(size) * KIB for name, size in _SIZE_LINE.findall(read_bytes(path))}
