from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from leakrepro.errors import BadInputError
from leakrepro.files import require_writable
from leakrepro.record.model import Record
from leakrepro.views.content.result import Result


class Format(NamedTuple):
    render: Callable[[Result], bytes]
    is_own: Callable[[Path], bool]  # Whether a file is an earlier export. --export replaces no other file.
    needs_one_run: bool = False
    # A shared format is made from a redacted copy. For any other, only the file's owner may read it.
    is_shared: bool = False


class LiveFormat(NamedTuple):
    """A format that `watch` updates while the job runs. It gets a redacted copy of one run's record."""

    # This checks the path. It returns the function that makes each update, and that says where it wrote.
    start: Callable[[Path], Callable[[Record], Path]]
    is_folder: bool = False
    needs_one_run: bool = True


def require_free(path: Path, is_own: Callable[[Path], bool]) -> None:
    """Refuse a path where a file cannot be written, or would replace something other than an earlier export."""
    if path.is_dir():
        raise BadInputError(f"--export: {path} is a folder. Add a file's name.")
    require_writable(path, "Give --export a path in a writable folder.")
    if path.exists() and path.stat().st_size and not is_own(path):
        raise BadInputError(f"{path} exists and is not an earlier export, so it stays. Give --export another path.")


def has_mark(path: Path, mark: bytes, within: int = 0) -> bool:
    """Whether the file begins with `mark`, after at most `within` other bytes."""
    with path.open("rb") as file:
        return mark in file.read(len(mark) + within)
