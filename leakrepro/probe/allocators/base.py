"""The interface of a malloc. To add one, subclass `Malloc` in a new file, and list it in MALLOCS."""

from __future__ import annotations

import ctypes
from typing import Any, Callable

# PyDLL keeps the GIL, so the program waits during a reading. Letting it run on is cheaper, but much noisier.
symbols: Any = ctypes.PyDLL(None)
symbols.malloc.restype = ctypes.c_void_p


class Malloc:
    """One implementation of malloc."""

    symbol = ""  # Only this implementation exports that symbol.

    def read(self) -> dict[str, int]:
        """Return the bytes that are `live`, and those in `heap_free` if that is known."""
        raise NotImplementedError

    def read_between(self, mark: Callable[[], int]) -> tuple[int, dict[str, int], int]:
        """Return what `mark` gives just before a reading, the reading, and what `mark` gives just after."""
        return mark(), self.read(), mark()

    def trim(self) -> bool:
        """Give free memory back to the system. False if that cannot be done."""
        return False

    def is_in_use(self) -> bool:
        """Whether calls of malloc really go to this implementation."""
        size = 64 * 1024  # Freeing a block above glibc's mmap threshold would move that threshold.
        before = self.read()["live"]
        block = symbols.malloc(ctypes.c_size_t(size))
        grown = self.read()["live"] - before
        symbols.free(ctypes.c_void_p(block))
        return grown >= size // 2
