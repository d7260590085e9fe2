"""The GNU C library's malloc."""

from __future__ import annotations

import ctypes
import operator
from typing import Callable

from .base import Malloc, symbols

_MALLINFO_FIELDS = (
    "arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost",
)  # fmt: skip


class _Mallinfo2(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _MALLINFO_FIELDS]


class Glibc(Malloc):
    symbol = "mallinfo2"  # since 2.33

    def __init__(self) -> None:
        symbols.mallinfo2.restype = _Mallinfo2

    def read(self) -> dict[str, int]:
        return self.read_between(int)[1]

    def read_between(self, mark: Callable[[], int]) -> tuple[int, dict[str, int], int]:
        """mallinfo2 can take long enough for another thread to ask for the GIL, so all three calls are made from C."""
        before, info, after = map(operator.methodcaller("__call__"), (mark, symbols.mallinfo2, mark))
        return before, {"live": info.uordblks + info.hblkhd, "heap_free": info.fordblks}, after

    def trim(self) -> bool:
        symbols.malloc_trim(ctypes.c_size_t(0))
        return True
