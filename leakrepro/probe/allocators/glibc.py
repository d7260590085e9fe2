from __future__ import annotations

import ctypes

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
        info = symbols.mallinfo2()
        return {"live": info.uordblks + info.hblkhd, "heap_free": info.fordblks}

    def trim(self) -> bool:
        symbols.malloc_trim(ctypes.c_size_t(0))
        return True
