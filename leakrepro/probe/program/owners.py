"""Whose code a path is. The supervisor uses this too, so it depends on nothing else of the probe's."""

from __future__ import annotations

import os
from typing import Callable, NamedTuple

_LONGEST_LAUNCHER = 1024
_GENERATED = ("__autograph_generated_file", "/torchinductor_")
# Other libraries are built on these, so a line of theirs is the place to look only if no other library is involved.
_FRAMEWORKS = tuple(
    f"-packages/{name}/"
    for name in ("flax", "jax", "jaxlib", "keras", "numpy", "tensorflow", "tensorflow_core", "tf_keras", "torch")
)


class Folders(NamedTuple):
    """Two folders of the measured process. Each ends with a slash."""

    leakrepro: str
    standard_library: str


def is_generated(path: str) -> bool:
    return any(part in path for part in _GENERATED)


def _is_launcher(path: str, read_file: Callable[[str], bytes]) -> bool:
    """Whether it is the short script that pip, uv or conda write to start a package's command, such as bin/uvicorn."""
    if os.path.basename(os.path.dirname(path)) != "bin" or path.endswith(".py"):
        return False
    try:
        text = read_file(path)
    except OSError:
        return False
    return len(text) < _LONGEST_LAUNCHER and b"sys.argv[0] = " in text and b"sys.exit(" in text


def owner_of(path: str, folders: Folders, read_file: Callable[[str], bytes]) -> str:
    """Return `user`, `library`, `framework`, `probe` or `python`."""
    if path.startswith(folders.leakrepro) or path.endswith("/leakrepro/__init__.py"):
        return "probe"
    if "/site-packages/" in path or "/dist-packages/" in path:
        return "framework" if any(part in path for part in _FRAMEWORKS) else "library"
    is_pythons = not path or path.startswith(("<", folders.standard_library)) or _is_launcher(path, read_file)
    return "python" if is_pythons or is_generated(path) else "user"
