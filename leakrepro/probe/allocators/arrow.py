"""Apache Arrow brings its own mimalloc or jemalloc, and counts what it takes from them."""

from __future__ import annotations

import sys

from ..interpreter.objects import attributes_of


def allocated_beside_malloc() -> int:
    default_pool = attributes_of(sys.modules.get("pyarrow")).get("default_memory_pool")
    if default_pool is None:
        return 0
    pool = default_pool()
    return 0 if getattr(pool, "backend_name", "system") == "system" else int(pool.bytes_allocated())
