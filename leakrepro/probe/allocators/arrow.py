"""Apache Arrow brings its own mimalloc or jemalloc, and counts what it takes from them."""

from __future__ import annotations

import sys


def allocated_beside_malloc() -> int:
    arrow = sys.modules.get("pyarrow")
    if not hasattr(arrow, "default_memory_pool"):
        return 0
    pool = arrow.default_memory_pool()  # type: ignore[union-attr]
    return 0 if getattr(pool, "backend_name", "system") == "system" else int(pool.bytes_allocated())
