"""Where an unfinished experiment keeps its progress, so that the same command resumes it."""

import hashlib
from pathlib import Path

from leakrepro.files import require_writable, state_dir


def digest_of(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


def progress_path(command: str, *identity: object) -> Path:
    """The file's name is a hash of `identity`, which has all that could change the result."""
    path = state_dir() / command / f"{digest_of(identity)}.json"
    require_writable(path, "Progress is kept there. Set LEAKREPRO_HOME to a writable folder.")
    return path
