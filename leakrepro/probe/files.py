"""Whose code a file is: the user's, a library's or the probe's."""

from __future__ import annotations

import functools
import os
from types import FrameType
from typing import Any, Iterable, NamedTuple, Sequence, Tuple

from . import linux
from .channel import plain_text

_PROBE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_PACKAGE = os.path.dirname(_PROBE[:-1]) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_LONGEST_LAUNCHER = 1024
_GENERATED = ("__autograph_generated_file", "/torchinductor_")
# Other libraries are built on these, so a line of theirs is the place to look only if no other library is involved.
_FOUNDATIONS = tuple(
    f"-packages/{name}/"
    for name in ("flax", "jax", "jaxlib", "keras", "numpy", "tensorflow", "tensorflow_core", "tf_keras", "torch")
)

Line = Tuple[str, int]

scenarios: set[str] = set()  # count as the user's, wherever they are installed
cells: dict[str, str] = {}  # the source of a notebook's cells, by the file name that each was compiled under


def add_cell(path: str, source: str) -> None:
    cells[path] = source
    is_user_file.cache_clear()


def is_probe_file(path: str) -> bool:
    return path.startswith(_PROBE)


def is_generated(path: str) -> bool:
    return any(part in path for part in _GENERATED)


def _is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


def _is_launcher(path: str) -> bool:
    """The few lines that pip, uv or conda write to start a package's command, such as bin/uvicorn."""
    if os.path.basename(os.path.dirname(path)) != "bin" or path.endswith(".py"):
        return False
    try:
        text = linux.read_file(path)
    except OSError:
        return False
    return len(text) < _LONGEST_LAUNCHER and b"sys.argv[0] = " in text and b"sys.exit(" in text


@functools.lru_cache(maxsize=4096)
def is_library_file(path: str) -> bool:
    """Not the standard library's."""
    return _is_installed(path) and not path.startswith(_PACKAGE) and path not in scenarios


@functools.lru_cache(maxsize=4096)
def is_foundation(path: str) -> bool:
    return any(part in path for part in _FOUNDATIONS)


@functools.lru_cache(maxsize=4096)
def is_user_file(path: str) -> bool:
    if path in scenarios or path in cells:
        return True
    installed = _is_installed(path) or path.endswith("/leakrepro/__init__.py") or _is_launcher(path)
    return bool(path) and not (installed or path.startswith(("<", _PACKAGE, _STANDARD_LIBRARY)) or is_generated(path))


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
    """`stack` has the outermost frame first."""
    library = foundation = None
    for frame in reversed(stack):
        path = frame.f_code.co_filename
        if is_user_file(path):
            return Origin((path, frame.f_lineno or 0), library or foundation)
        if is_library_file(path) and is_foundation(path):
            foundation = foundation or (path, frame.f_lineno or 0)
        elif is_library_file(path):
            library = library or (path, frame.f_lineno or 0)
    return Origin(None, library or foundation)
