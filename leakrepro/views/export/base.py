from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from leakrepro.views.content.result import Result


class Format(NamedTuple):
    render: Callable[[Result], bytes]
    is_own: Callable[[Path], bool]  # Whether a file is an earlier export. --export replaces no other file.
    needs_one_run: bool = False
    is_shared: bool = False  # It is then made from a redacted copy. If not, only its owner may read the file.


def has_mark(path: Path, mark: bytes, within: int = 0) -> bool:
    """Whether the file begins with `mark`, after at most `within` other bytes."""
    with path.open("rb") as file:
        return mark in file.read(len(mark) + within)
