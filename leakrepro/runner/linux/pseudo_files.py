"""Read the files that the kernel makes up, in /proc and /sys. Any of them can be missing, or vanish during the read."""

from pathlib import Path


def read_bytes(path: str | Path) -> bytes:
    """Return the file's content, or nothing if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def read_text(path: str | Path) -> str:
    return read_bytes(path).decode(errors="replace")
