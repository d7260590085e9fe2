"""Events leave at once, a JSON line each, so that a killed process still leaves its curve."""

from __future__ import annotations

import _thread
import json
import os
import time
from typing import Any

from .linux import Descriptor

# A pipe keeps writes of up to 4,096 bytes whole, so several processes can share it if longer events go in pieces.
_PIECE = 4000


class Channel:
    def __init__(self, path: str) -> None:
        self._pipe = Descriptor(path, os.O_WRONLY)
        self._encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

    def send(self, event: str, **fields: Any) -> None:
        # The monotonic clock is shared by all processes, so the supervisor can place the event.
        text = self._encode(dict(event=event, pid=os.getpid(), time=time.monotonic(), **fields))
        if len(text) <= _PIECE:
            self._pipe.write(f"{text}\n".encode())
            return
        sender = f"{os.getpid()}.{_thread.get_ident()}"
        for start in range(0, len(text), _PIECE):
            more = "+" if start + _PIECE < len(text) else "="
            self._pipe.write(f"{more}{sender} {text[start : start + _PIECE]}\n".encode())


def plain_text(text: object, limit: int) -> str:
    """The end of `text`, without the lone surrogates that JSON readers refuse."""
    return str(text)[-limit:].encode("utf-8", "backslashreplace").decode()
