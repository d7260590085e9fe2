"""Whose code a file is: the user's, a library's or the probe's."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType
from typing import Any, Iterable, NamedTuple, Sequence, Tuple

from .. import linux
from ..channel import plain_text
from ..interpreter.objects import attributes_of
from .distributions import Disk, Installed
from .owners import Folders, Owners
from .provider import providers

_PROBE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
FOLDERS = Folders(os.path.dirname(_PROBE[:-1]) + os.sep, os.path.dirname(os.__file__) + os.sep)

Line = Tuple[str, int]

scenarios: set[str] = set()  # These files count as the user's, wherever they are installed.
cells: dict[str, str] = {}  # the source of a notebook's cells, by the file name that each was compiled under


def _is_import_folder(folder: str) -> bool:
    """Whether Python has looked for a module there. That stays true after the folder has left sys.path."""
    return folder in _import_folders(len(sys.path_importer_cache))


@functools.lru_cache(maxsize=1)
def _import_folders(finder_count: int) -> set[str]:
    """The count only says when to read them again. Doing that for each file takes seconds in a large project."""
    paths = (attributes_of(finder).get("path") for finder in list(sys.path_importer_cache.values()))
    return {path.rstrip("/") for path in paths if type(path) is str}


installed = Installed(Disk(linux.read_file, linux.list_folder), _is_import_folder)
_owners = Owners(FOLDERS, installed, providers(linux.own_ancestry(), installed, FOLDERS.leakrepro))


def add_mine(packages: Iterable[str]) -> None:
    """Count these installed packages as the user's, beside the one that provides the command."""
    global _owners
    _owners = Owners(FOLDERS, installed, [*_owners.mine, *packages])
    owner.cache_clear()


def mine() -> list[str]:
    return [plain_text(name, 1000) for name in _owners.mine]


def add_cell(path: str, source: str) -> None:
    cells[path] = source
    owner.cache_clear()


def is_probe_file(path: str) -> bool:
    return path.startswith(_PROBE)


@functools.lru_cache(maxsize=4096)
def owner(path: str) -> str:
    return "user" if path in scenarios or path in cells else _owners.of(path)


def is_library_file(path: str) -> bool:
    """Whether it is an installed package's file. The standard library does not count."""
    return owner(path) in ("library", "framework")


def is_framework_file(path: str) -> bool:
    return owner(path) == "framework"


def is_user_file(path: str) -> bool:
    return owner(path) == "user"


def runs_user_code(frames: Iterable[FrameType]) -> bool:
    return any(is_user_file(frame.f_code.co_filename) for frame in frames)


def is_importing(frames: Iterable[FrameType]) -> bool:
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame in frames)


class Origin(NamedTuple):
    """Where something happened: the user's innermost line, and the library's line under that."""

    at: Line | None
    library: Line | None

    def as_fields(self) -> dict[str, Any]:
        return {"at": site_of(self.at), "library": site_of(self.library)}


def site_of(line: Line | None) -> dict[str, Any] | None:
    return None if line is None else {"file": plain_text(line[0], 1000), "line": line[1]}


def origin_of(stack: Sequence[FrameType]) -> Origin:
    """A framework's line is chosen only if no other library is on the stack, whose outermost frame is first."""
    library = in_framework = None
    for frame in reversed(stack):
        path = frame.f_code.co_filename
        if is_user_file(path):
            return Origin((path, frame.f_lineno or 0), library or in_framework)
        if is_framework_file(path):
            in_framework = in_framework or (path, frame.f_lineno or 0)
        elif is_library_file(path):
            library = library or (path, frame.f_lineno or 0)
    return Origin(None, library or in_framework)
