from __future__ import annotations

import ctypes
from typing import Any, Callable

# Keeps the GIL, so the program stands still for a reading. Letting it run on is cheaper, but much noisier.
symbols: Any = ctypes.PyDLL(None)
symbols.malloc.restype = ctypes.c_void_p


class Malloc:
    """One implementation of malloc."""

    symbol = ""  # that only it has

    def read(self) -> dict[str, int]:
        """`live`, and `heap_free` if it is known."""
        raise NotImplementedError

    def read_between(self, mark: Callable[[], int]) -> tuple[int, dict[str, int], int]:
        """With what `mark` gives just before and just after."""
        return mark(), self.read(), mark()

    def trim(self) -> bool:
        """Give free memory back to the system. False if that cannot be done."""
        return False

    def is_in_use(self) -> bool:
        size = 64 * 1024  # freeing a block above glibc's mmap threshold would move that threshold
        before = self.read()["live"]
        block = symbols.malloc(ctypes.c_size_t(size))
        grown = self.read()["live"] - before
        symbols.free(ctypes.c_void_p(block))
        return grown >= size // 2
