"""The file of a record that is saved while its run goes on.

Its writer holds a lock on it, which the kernel lets go however the writer ends. The file begins with a heartbeat of a
fixed length, which is written over in place. So it is always one whole JSON document, and needs no other file.
"""

import contextlib
import hashlib
import os
import platform
import struct
import sys
import threading
import time
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from leakrepro.files import write_atomically
from leakrepro.record.heartbeat import Heartbeat, IfKilled
from leakrepro.record.model import Record

HEAD = b'{"heartbeat":'
HEARTBEAT_BYTES = 320
# Some shared file systems keep locks on each machine, and show a write to the others only after half a minute. There,
# and in a copy, only silence shows that the writer has gone. A job does not stay at its limit for long.
SILENT_SECONDS, SILENT_AT_LIMIT_SECONDS = 60, 5
# The lock is on one byte far beyond the end, because a lock on an SMB share keeps others from reading what it covers.
_LOCK_FORMAT, _LOCKED_BYTE = "hhqqi4x", 2**31 - 2

Writer = Literal["running", "unknown", "gone"]


class _Held(NamedTuple):
    descriptor: int  # It has the lock.
    identity: str = ""  # It is empty unless the file has a place for a heartbeat.


class RunningFile:
    def __init__(self, path: Path, descriptor: int | None = None, is_new: bool = False) -> None:
        """`descriptor` has the lock on whatever is at the path now. With `is_new`, nothing was there before."""
        self.path, self._is_new = path, is_new
        self._held = [] if descriptor is None else [_Held(descriptor)]  # There are two while one replaces the other.
        self._beat: Heartbeat | None = None
        self._mutex = threading.Lock()

    def save(self, record: Record, if_killed: IfKilled | None = None) -> None:
        """Call `beat` first."""
        other = b'"if_killed":%b,' % msgspec.json.encode(if_killed) if if_killed else b""
        content = b"%b%b,%b%b\n" % (HEAD, self._padded(""), other, msgspec.json.encode(record)[1:])
        earlier = list(self._held)
        try:
            write_atomically(self.path, content, private=True, before_replacing=lambda new: self._hold(os.dup(new)))
        except OSError:
            if self._held == earlier:  # It could not even be written, so the last one stays as it is.
                raise
            # Some file systems cannot rename a file that is open.
            self._let_go(self._held)
            write_atomically(self.path, content, private=True)
            self._hold(os.open(self.path, os.O_WRONLY))
        else:
            self._let_go(earlier)

    def beat(self, beat: Heartbeat) -> None:
        """This is not flushed to the disk, which can take seconds. The kernel keeps it if this process is killed."""
        with self._mutex:
            self._beat = beat
            self._write_beat()

    def close(self) -> None:
        """Let go of the path. If nothing was saved, no empty file is left there."""
        with contextlib.suppress(OSError):
            if self._is_new and self.path.stat().st_size == 0:
                self.path.resolve().unlink()
        self._let_go(self._held)

    def _hold(self, descriptor: int) -> None:
        lock(descriptor)
        with self._mutex:
            self._held = [*self._held, _Held(descriptor, _identity(os.fstat(descriptor)))]
            self._write_beat()

    def _let_go(self, files: list[_Held]) -> None:
        with self._mutex:
            self._held = [held for held in self._held if held not in files]
        for held in files:
            with contextlib.suppress(OSError):
                os.close(held.descriptor)

    def _write_beat(self) -> None:
        for descriptor, identity in self._held:
            if identity:
                with contextlib.suppress(OSError):
                    os.pwrite(descriptor, self._padded(identity), len(HEAD))

    def _padded(self, identity: str) -> bytes:
        beat = self._beat and msgspec.structs.replace(self._beat, file=identity)
        return msgspec.json.encode(beat).ljust(HEARTBEAT_BYTES)


def _identity(status: os.stat_result) -> str:
    return hashlib.sha256(os.fsencode(f"{platform.node()} {status.st_dev} {status.st_ino}")).hexdigest()[:16]


def lock(descriptor: int) -> bool:
    """Return False if another process has the lock. On a file system without locks, nobody has."""
    import fcntl  # Records are read on other systems too.

    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack(_LOCK_FORMAT, fcntl.F_WRLCK, 0, _LOCKED_BYTE, 1, 0))
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        pass
    return True


def writer_of(path: Path, beat: Heartbeat) -> Writer:
    """Tell whether the leakrepro that wrote this heartbeat is still running."""
    if sys.platform == "linux" and path.is_file():
        import fcntl

        with contextlib.suppress(OSError), path.open("rb") as file:
            asked = struct.pack(_LOCK_FORMAT, fcntl.F_RDLCK, 0, _LOCKED_BYTE, 1, 0)
            if struct.unpack(_LOCK_FORMAT, fcntl.fcntl(file, fcntl.F_OFD_GETLK, asked))[0] != fcntl.F_UNLCK:
                return "running"
    return "gone" if has_fallen_silent(path, beat) else "unknown"


def has_fallen_silent(path: Path, beat: Heartbeat) -> bool:
    """Whether the writer has gone, given that it holds no lock that can be seen from here."""
    with contextlib.suppress(OSError):
        if _identity(path.stat()) == beat.file:
            return True
    return time.time() - beat.time > (SILENT_AT_LIMIT_SECONDS if beat.shows_no_memory else SILENT_SECONDS)
