"""glibc's malloc."""

from __future__ import annotations

import ctypes
from typing import Any

_MALLINFO_FIELDS = (
    "arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost",
)  # fmt: skip


class _Mallinfo2(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _MALLINFO_FIELDS]


class Malloc:
    """`problem` says why it cannot be read, if it cannot."""

    def __init__(self) -> None:
        # Keeps the GIL, so the workload stands still for a reading. Letting it run on is cheaper, but much noisier.
        self._libc: Any = ctypes.PyDLL(None)
        self.problem: str | None = None
        if not hasattr(self._libc, "mallinfo2"):
            self.problem = "this C library has no mallinfo2 (glibc 2.33 or newer has)"
            return
        self._libc.mallinfo2.restype = _Mallinfo2
        if not self._sees_allocations():
            self.problem = "malloc has been replaced, probably through LD_PRELOAD"

    def _sees_allocations(self) -> bool:
        size = 64 * 1024  # freeing a block above malloc's mmap threshold would move that threshold
        self._libc.malloc.restype = ctypes.c_void_p
        before = self.read()["live"]
        block = self._libc.malloc(ctypes.c_size_t(size))
        grown = self.read()["live"] - before
        self._libc.free(ctypes.c_void_p(block))
        return grown >= size // 2

    def read(self) -> dict[str, int]:
        info = self._libc.mallinfo2()
        return {"live": info.uordblks + info.hblkhd, "heap_free": info.fordblks}

    def trim(self) -> bool:
        if not hasattr(self._libc, "malloc_trim"):
            return False
        self._libc.malloc_trim(ctypes.c_size_t(0))
        return True
