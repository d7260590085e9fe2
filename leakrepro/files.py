"""Where leakrepro keeps things, reading them within a limit, and writing them without leaving half a file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import IO

from leakrepro.errors import BadInputError
from leakrepro.units import format_size


def state_dir() -> Path:
    if home := os.environ.get("LEAKREPRO_HOME"):
        return Path(home).expanduser().absolute()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "leakrepro"


def read_limited(path: Path, limit: int, advice: str) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > limit:
        raise BadInputError(f"{path} is over {format_size(limit)}. {advice}")
    return content


def decode_as_saved(content: bytes) -> str:
    """Decode UTF-8 or UTF-16. Windows shells and editors add byte-order marks, and PowerShell redirects as UTF-16."""
    return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".leakrepro-{os.urandom(4).hex()}.tmp")


def open_private(path: Path, mode: str = "wb") -> IO[bytes]:
    """Create a file that only its owner may read, since records and logs hold source code and output."""
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def write_atomically(
    path: Path, content: bytes, *, private: bool = False, before_replacing: Callable[[int], None] | None = None
) -> None:
    """`before_replacing` is given the new file's descriptor, before any other process can find that file."""
    path = path.resolve()  # write through a link, not over it
    scratch = _scratch_beside(path)
    try:
        with open_private(scratch, "xb") if private else scratch.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            if before_replacing:
                before_replacing(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def require_writable(path: Path, advice: str) -> None:
    """Make the folder and try it, so that a bad path fails before the work and not after."""
    try:
        if path.exists() and not path.is_file():
            raise BadInputError(f"Cannot write {path}: it is not an ordinary file. {advice}")
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = _scratch_beside(path.resolve())
        scratch.touch(exist_ok=False)
        scratch.unlink()
    except OSError as error:
        reason = f"{error.filename} is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise BadInputError(f"Cannot write {path}: {reason}. {advice}") from error


def printable(text: str) -> str:
    """Replace the bytes that are not UTF-8. Paths and arguments can hold those, but JSON cannot."""
    return text.encode(errors="surrogateescape").decode(errors="replace")
