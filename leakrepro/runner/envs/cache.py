"""The folders that hold built environments, and the locks that let several runs share them."""

import contextlib
import fcntl
import logging
import os
import shutil
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

import msgspec

from leakrepro.files import require_writable, state_dir, write_atomically
from leakrepro.record.environment import BuiltEnvironment, CachedEnvironment

log = logging.getLogger(__name__)

_PREFIX = "env-"
# This file is written last, so a folder without it is half built. Its time of change is the environment's last use.
_MANIFEST = "leakrepro.json"
_claims: dict[Path, int] = {}  # the lock that this process holds on each folder that it uses


def cache_dir() -> Path:
    if os.environ.get("LEAKREPRO_HOME"):
        return state_dir() / "envs"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "leakrepro" / "envs"


def folder_for(name: str) -> Path:
    return cache_dir() / f"{_PREFIX}{name}"


def folders(name_prefix: str = "") -> list[Path]:
    return sorted(path for path in cache_dir().glob(f"{_PREFIX}{name_prefix}*") if path.is_dir())


def python_in(folder: Path) -> Path:
    return folder / "bin" / "python"


def claim(folder: Path) -> BuiltEnvironment | None:
    """Keep `folder` from being pruned until this process ends. Return its environment, if that is complete."""
    if folder not in _claims:
        require_writable(folder.parent / "locks" / "any", "Set LEAKREPRO_HOME to a writable folder with free space.")
        _claims[folder] = _open_lock(folder, "use")
        fcntl.flock(_claims[folder], fcntl.LOCK_SH)
    built = _read_manifest(folder)
    if built:
        os.utime(folder / _MANIFEST)
    return built


@contextlib.contextmanager
def build_lock(folder: Path) -> Iterator[int]:
    lock = _open_lock(folder, "build")
    try:
        if not _try_lock(lock):
            log.info("Waiting for another run that is building the same environment")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock
    finally:
        os.close(lock)


def mark_complete(folder: Path, built: BuiltEnvironment) -> None:
    write_atomically(folder / _MANIFEST, msgspec.json.encode(built))


def erase(folder: Path) -> None:
    """Remove the manifest first, so that what an interruption leaves is never taken for a complete environment."""
    (folder / _MANIFEST).unlink(missing_ok=True)
    if folder.exists():
        shutil.rmtree(folder)


def remove_unless_in_use(folder: Path) -> bool:
    with _unused(folder) as unused:
        if unused:
            erase(folder)
    return unused


def describe(folder: Path) -> CachedEnvironment:
    built = _read_manifest(folder)
    with _unused(folder) as unused:
        in_use = not unused
    changed = 0.0
    with contextlib.suppress(OSError):  # Another run may have just removed it.
        changed = (folder / _MANIFEST if built else folder).stat().st_mtime
    return CachedEnvironment(
        name=folder.name.removeprefix(_PREFIX),
        path=str(folder),
        bytes=_size(folder),
        last_used=datetime.fromtimestamp(int(changed), timezone.utc),
        in_use=in_use,
        environment=built,
    )


def _read_manifest(folder: Path) -> BuiltEnvironment | None:
    try:
        python_in(folder).stat()  # This is a link to an interpreter that may have been uninstalled.
        return msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=BuiltEnvironment)
    except (OSError, msgspec.DecodeError):
        return None


@contextlib.contextmanager
def _unused(folder: Path) -> Iterator[bool]:
    """Yield whether the folder is unused. If it is, nobody can claim it while the context lasts."""
    locks = [_open_lock(folder, purpose) for purpose in ("use", "build")]
    try:
        yield all(map(_try_lock, locks))
    finally:
        for lock in locks:
            os.close(lock)


def _open_lock(folder: Path, purpose: str) -> int:
    """A lock file is never deleted, because two runs could then lock different files of the same name."""
    (folder.parent / "locks").mkdir(exist_ok=True)
    return os.open(folder.parent / "locks" / f"{folder.name}.{purpose}", os.O_RDWR | os.O_CREAT, 0o666)


def _try_lock(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
