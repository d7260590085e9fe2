"""One file for each allocator that can say how much of it is in use.

mimalloc cannot, as its release builds keep no such count. The supervisor reads its resident memory instead.
"""

from __future__ import annotations

from typing import Callable

from . import arrow
from .base import Malloc, symbols
from .glibc import Glibc
from .jemalloc import Jemalloc
from .tcmalloc import Tcmalloc

MALLOCS = (Jemalloc, Tcmalloc, Glibc)  # glibc is last, since the others may imitate its functions.
BESIDE_MALLOC = (arrow.allocated_beside_malloc,)


def pooled_bytes() -> int:
    """Return the bytes in the allocators that libraries bring, as far as those keep a count."""
    return sum([allocated() for allocated in BESIDE_MALLOC])


class Allocators:
    """The allocators of this process. If malloc cannot be read, `problem` says why."""

    def __init__(self) -> None:
        loaded = (kind() for kind in MALLOCS if hasattr(symbols, kind.symbol))
        found = next((malloc for malloc in loaded if malloc.is_in_use()), None)
        self._malloc = found or Malloc()
        self.trim = self._malloc.trim
        self.problem: str | None = None
        if found is None and hasattr(symbols, Glibc.symbol):
            self.problem = "malloc has been replaced, probably through LD_PRELOAD, by one that keeps no count"
        elif found is None:
            self.problem = "this C library has no mallinfo2 (glibc 2.33 or newer has)"

    def read(self) -> dict[str, int]:
        return self.read_between(int)[1]

    def read_between(self, mark: Callable[[], int]) -> tuple[int, dict[str, int], int]:
        before, reading, after = self._malloc.read_between(mark)
        reading["live"] += pooled_bytes()
        return before, reading, after
