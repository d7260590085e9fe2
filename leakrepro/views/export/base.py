from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from leakrepro.views.content.result import Result


class Format(NamedTuple):
    render: Callable[[Result], bytes]
    is_own: Callable[[Path], bool]  # Whether a file is an earlier export. --export replaces no other file.
    needs_one_run: bool = False
    # A shared format is made from a redacted copy. For any other, only the file's owner may read it.
    is_shared: bool = False


def has_mark(path: Path, mark: bytes, within: int = 0) -> bool:
    """Whether the file begins with `mark`, after at most `within` other bytes."""
    with path.open("rb") as file:
        return mark in file.read(len(mark) + within)
