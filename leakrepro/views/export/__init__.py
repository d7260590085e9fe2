"""Formats that other tools read. Each is one file, and one line of FORMATS."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from leakrepro.errors import BadInputError
from leakrepro.files import require_writable, write_atomically
from leakrepro.record.model import Record
from leakrepro.views.export import pprof


class Format(NamedTuple):
    render: Callable[[Record], bytes]
    is_own: Callable[[Path], bool]  # Only an earlier export is replaced.


FORMATS = {"pprof": Format(pprof.render, pprof.is_own)}


class Export(NamedTuple):
    format: str
    path: Path

    def save(self, record: Record) -> None:
        """Like a record, it has the program's paths, so only its owner can read it."""
        try:
            write_atomically(self.path, FORMATS[self.format].render(record), private=True)
        except OSError as error:
            advice = "Export the saved record with `leakrepro show --export`."
            raise BadInputError(f"Cannot write {self.path}: {error.strerror}. {advice}") from error


def parse_exports(values: Iterable[str] | None) -> list[Export]:
    """They are checked before the run."""
    return [_parse(value) for value in values or ()]


def _parse(value: str) -> Export:
    name, _, given = value.partition(":")
    if name not in FORMATS or not given:
        formats = ", ".join(FORMATS)
        raise BadInputError(
            f"--export: {value!r} is not FORMAT:PATH. Write one like pprof:heap.pb.gz. Formats: {formats}."
        )
    path = Path(os.path.expanduser(given))
    if given.endswith(os.sep) or path.is_dir():
        raise BadInputError(f"--export: {given} is a folder. Add a file's name.")
    require_writable(path, "Give --export a path in a writable folder.")
    if path.exists() and path.stat().st_size and not FORMATS[name].is_own(path):
        raise BadInputError(f"{path} exists and is not an earlier export, so it stays. Give --export another path.")
    return Export(name, path)
