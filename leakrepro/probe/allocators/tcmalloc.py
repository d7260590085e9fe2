"""The tcmalloc of gperftools, when it replaces malloc."""

from __future__ import annotations

import ctypes

from .base import Malloc, symbols


class Tcmalloc(Malloc):
    symbol = "MallocExtension_GetNumericProperty"

    def read(self) -> dict[str, int]:
        live = ctypes.c_size_t()
        symbols.MallocExtension_GetNumericProperty(b"generic.current_allocated_bytes", ctypes.byref(live))
        return {"live": live.value}
