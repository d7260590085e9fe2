"""The layers of memory that a record can hold. They overlap, so they are never summed."""

from collections.abc import Container

LIVE = "live"
LIVE_SMALL = "live_small"  # Only a timer reads it.
ANON = "anon"
OBJECTS = "objects"  # a count
OBJECT_BYTES = "object_bytes"
HEAP_FREE = "heap_free"
MAPPED = "mapped"
GPU_ALLOCATED = "gpu_allocated"
GPU_RESERVED = "gpu_reserved"
GPU_LIMIT = "gpu_limit"
PINNED = "pinned"

# Read from outside, on a timer.
TREE = "tree"
TREE_RESIDENT = "tree_resident"
TREE_SHARED = "tree_shared"
TMPFS = "tmpfs"  # a part of each of the three tree layers
CGROUP = "cgroup"  # Other programs may share it, so no verdict rests on it.
CGROUP_CACHE = "cgroup_cache"
GPU_PROCESS = "gpu_process"
GPU_DEVICE = "gpu_device"

# Groups of layers. Memory in use leaves out an allocator's free space, so fragmentation cannot raise it.
HOST_IN_USE = (LIVE, OBJECTS)
IN_USE = (*HOST_IN_USE, GPU_ALLOCATED)
RESIDENT_LAYERS = (ANON, TREE)
OWN_HOST = (*HOST_IN_USE, ANON)  # read inside one process, the most precise first
OWN_GPU = (GPU_ALLOCATED, GPU_RESERVED, GPU_PROCESS)  # the run's own GPU memory, the most precise first

# Counters, not layers.
OPEN_DESCRIPTORS = "open descriptors"
DESCRIPTOR_LIMIT = "descriptor limit"
THREADS = "threads"
POOLED = "pooled bytes"  # in an allocator beside malloc that keeps a count; only lines that are watched have it
RESIDENT = "resident bytes"  # anonymous, of one process in a tree, with all the pages that it shares
FLIGHT_RECORDER = "flight recorder entries"  # PyTorch logs its latest collectives, up to a limit
FLIGHT_RECORDER_LIMIT = "flight recorder limit"
COLLECTED = "collected objects"  # by Python's cycle collector, so far

# For a record that has only the count of Python's small objects. Their sizes run from 16 to 512 bytes.
BYTES_PER_OBJECT = 64

TITLES = {
    LIVE: "live memory (malloc)",
    LIVE_SMALL: "live memory in blocks under 32 KiB (malloc)",
    ANON: "resident memory (anonymous)",
    OBJECTS: "Python's small objects",
    OBJECT_BYTES: "memory in Python's small objects",
    HEAP_FREE: "free space in malloc's heap",
    MAPPED: "writable address space",
    GPU_ALLOCATED: "GPU memory in use (allocator)",
    GPU_RESERVED: "GPU memory reserved (allocator)",
    GPU_LIMIT: "the most that the GPU allocator may take",
    PINNED: "pinned host memory",
    TREE: "memory of all processes",
    TREE_RESIDENT: "resident memory of all processes, files included",
    TREE_SHARED: "shared and swapped memory",
    TMPFS: "files that the run made in a tmpfs",
    CGROUP: "memory of the whole cgroup, without its cache",
    CGROUP_CACHE: "the cgroup's cache, which the kernel can drop",
    GPU_PROCESS: "GPU memory of the run (NVML)",
    GPU_DEVICE: "GPU memory of the whole device, other programs included",
}


def in_bytes(layer: str, present: Container[str]) -> tuple[str, int]:
    """The column to read for a layer, and what to multiply it by."""
    if layer != OBJECTS:
        return layer, 1
    return (OBJECT_BYTES, 1) if OBJECT_BYTES in present else (OBJECTS, BYTES_PER_OBJECT)


def split_gpu(column: str) -> tuple[str, int | None]:
    """A column's layer and GPU number. With several GPUs, each has its own columns, such as `gpu_allocated:1`."""
    layer, _, number = column.partition(":")
    return layer, int(number) if number.isdecimal() else None
