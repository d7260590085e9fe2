"""Storage that the readings do not see."""

from __future__ import annotations

import marshal
from typing import Any

from ..interpreter.unpatched import time
from ..linux import Pages
from .nodes import Node


class Store:
    """Keeps the last census in pages of its own, where neither malloc's nor Python's count sees it."""

    def __init__(self) -> None:
        self._pages: Pages | None = None
        self._time = 0.0

    def swap(self, census: dict[Any, Node]) -> tuple[dict[Any, Node] | None, float]:
        """Store this census. Return the one before, and when that was taken."""
        before = (marshal.loads(self._pages.view) if self._pages else None), self._time
        data = marshal.dumps(census)
        self._pages, self._time = Pages(len(data)), time.monotonic()
        self._pages.view[:] = data
        return before
