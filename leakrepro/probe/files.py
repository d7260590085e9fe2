"""Whose code a file is: the user's, a library's or the probe's."""

from __future__ import annotations

import functools
import os
from types import FrameType
from typing import Iterable

_PROBE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_PACKAGE = os.path.dirname(_PROBE[:-1]) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_GENERATED = ("__autograph_generated_file", "/torchinductor_")

scenarios: set[str] = set()  # count as the user's, wherever they are installed


def is_probe_file(path: str) -> bool:
    return path.startswith(_PROBE)


def is_generated(path: str) -> bool:
    return any(part in path for part in _GENERATED)


@functools.lru_cache(maxsize=4096)
def is_user_file(path: str) -> bool:
    if path in scenarios:
        return True
    installed = "/site-packages/" in path or "/dist-packages/" in path or path.endswith("/leakrepro/__init__.py")
    return bool(path) and not (installed or path.startswith(("<", _PACKAGE, _STANDARD_LIBRARY)) or is_generated(path))


def runs_user_code(frames: Iterable[FrameType]) -> bool:
    return any(is_user_file(frame.f_code.co_filename) for frame in frames)


def is_importing(frames: Iterable[FrameType]) -> bool:
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame in frames)
