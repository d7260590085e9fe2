"""jemalloc, when it replaces malloc."""

from __future__ import annotations

import ctypes

from .base import Malloc, symbols


class Jemalloc(Malloc):
    symbol = "mallctl"

    def read(self) -> dict[str, int]:
        epoch, live, size = ctypes.c_uint64(1), ctypes.c_size_t(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_size_t))
        # Its statistics are a copy, which writing to `epoch` brings up to date.
        symbols.mallctl(b"epoch", None, None, ctypes.byref(epoch), ctypes.c_size_t(ctypes.sizeof(epoch)))
        symbols.mallctl(b"stats.allocated", ctypes.byref(live), ctypes.byref(size), None, ctypes.c_size_t(0))
        return {"live": live.value}
