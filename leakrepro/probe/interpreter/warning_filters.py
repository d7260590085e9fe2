"""Hide the warnings that the probe would cause.

The list of filters is edited in place, since warnings.catch_warnings makes Python show once-only warnings again.
"""

from __future__ import annotations

import contextlib
import re
import sys
import warnings
from typing import Any, Iterator

_EVERY_WARNING = ("ignore", None, Warning, re.compile("<leakrepro>"), 0)
_FORK_WARNING = ("ignore", re.compile(r"This process \(pid=\d+\) is multi-threaded"), DeprecationWarning, None, 0)
_filters: Any = warnings
WARNS_OF_FORKS = sys.version_info >= (3, 12)


@contextlib.contextmanager
def quiet_compiler() -> Iterator[str]:
    """Yield a file name whose syntax warnings are not shown."""
    _filters.filters.insert(0, _EVERY_WARNING)
    try:
        yield "<leakrepro>"
    finally:
        _remove_filter(_EVERY_WARNING)


def hide_fork_warning() -> None:
    """Since 3.12 Python warns of a fork beside other threads. Call it if the only other one is the probe's."""
    _filters.filters.insert(0, _FORK_WARNING)


def show_fork_warning() -> None:
    _remove_filter(_FORK_WARNING)


def _remove_filter(entry: tuple[Any, ...]) -> None:
    while entry in _filters.filters:
        _filters.filters.remove(entry)
