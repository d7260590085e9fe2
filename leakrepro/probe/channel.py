"""Events leave at once, a JSON line each, so that a killed process still leaves its curve."""

from __future__ import annotations

import _thread
import contextlib
import json
import os
import time
from typing import Any

from .linux import Descriptor

# A pipe keeps writes of up to 4,096 bytes whole, so several processes can share it if longer events go in pieces.
_PIECE = 4000
_EXPLAINING = ("look", "traced", "paused")


class Channel:
    def __init__(self, path: str, outlives_reader: bool = False) -> None:
        """With `outlives_reader`, a supervisor that is killed causes no SIGPIPE, and one that is stopped no hang."""
        self._pipe = Descriptor(path, os.O_RDWR | os.O_NONBLOCK if outlives_reader else os.O_WRONLY)
        self.outer: Channel | None = None  # of a session whose snapshots this one takes for it
        self._encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

    def send(self, event: str, **fields: Any) -> None:
        if self.outer and event in _EXPLAINING:
            with contextlib.suppress(OSError):
                self.outer.send(event, **fields)
        # The monotonic clock is shared by all processes, so the supervisor can place the event.
        text = self._encode(dict(event=event, pid=os.getpid(), time=time.monotonic(), **fields))
        if len(text) <= _PIECE:
            self._pipe.write(f"{text}\n".encode())
            return
        sender = f"{os.getpid()}.{_thread.get_ident()}"
        for start in range(0, len(text), _PIECE):
            more = "+" if start + _PIECE < len(text) else "="
            self._pipe.write(f"{more}{sender} {text[start : start + _PIECE]}\n".encode())

    def close(self) -> None:
        self._pipe.close()


def plain_text(text: object, limit: int) -> str:
    """The end of `text`, without the lone surrogates that JSON readers refuse."""
    return str(text)[-limit:].encode("utf-8", "backslashreplace").decode()
