"""Scratch folders that may grow large, and so must not pile up when leakrepro is killed."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """Make a folder that is locked while in use. First remove unlocked ones, which a killed leakrepro has left."""
    for other in parent.glob(f"{prefix}*"):
        with contextlib.suppress(OSError), _opened(other) as descriptor:
            if os.fstat(descriptor).st_uid == os.getuid():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(other)
    # The folder gets its final name only once it is locked, or another run could remove it as abandoned.
    hidden = Path(tempfile.mkdtemp(prefix=f".{prefix}", dir=parent))
    with _opened(hidden) as descriptor:
        with contextlib.suppress(OSError):  # NFS cannot lock a folder. So no run removes another's there.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        folder = hidden.rename(parent / hidden.name[1:])
        try:
            yield folder
        finally:
            _remove(folder)


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _remove(folder: Path) -> None:
    """Overlays and programs leave folders that their owner may not read, so restore the permissions first."""
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
