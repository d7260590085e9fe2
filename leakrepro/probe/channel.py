"""Send events to the supervisor at once, one JSON line each, so that a killed process still leaves its curve."""

from __future__ import annotations

import collections
import json
import os
from typing import Any

from .interpreter.unpatched import _thread, posix, time
from .linux import Descriptor

# A pipe keeps writes of up to 4,096 bytes whole, so several processes can share it if longer events go in pieces.
_PIECE = 4000
_EXPLAINING = ("snapshot", "traced", "paused")
_MOST_UNSENT = 1000  # lines
_FLUSH_SECONDS = 0.2


class Channel:
    """Sending never raises. If the supervisor has gone, or the program closed the pipe, `is_broken` becomes true."""

    def __init__(self, path: str, may_block: bool) -> None:
        """A user's job must not wait for a supervisor that has been stopped, so only a scenario `may_block`."""
        self._pipe = Descriptor.open(path, os.O_WRONLY if may_block else os.O_WRONLY | os.O_NONBLOCK)
        self.outer: Channel | None = None  # An enclosing session's channel gets this session's snapshots too.
        self.is_broken = False
        self._unsent: collections.deque[bytes] = collections.deque()
        self._encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

    def send(self, event: str, **fields: Any) -> None:
        if self.outer and event in _EXPLAINING:
            self.outer.send(event, **fields)
        self.send_unsent()
        # Readings are left out while the pipe is full. Their counts are totals, so the next one makes up for them.
        if self.is_broken or (self._unsent and event == "step") or len(self._unsent) > _MOST_UNSENT:
            return
        # The monotonic clock is shared by all processes, so the supervisor can place the event.
        text = self._encode(dict(event=event, pid=posix.getpid(), time=time.monotonic(), **fields))
        for line in _lines_of(text):
            if self._unsent or not self._write(line):
                self._unsent.append(line)

    def flush(self) -> None:
        """Wait until all events are sent, but only while the supervisor keeps reading. Call this before the end."""
        while self._unsent:
            before = len(self._unsent)
            time.sleep(_FLUSH_SECONDS)
            self.send_unsent()
            if len(self._unsent) >= before:
                return

    def after_fork(self) -> None:
        self._unsent.clear()  # The parent sends these.

    def send_unsent(self) -> None:
        while self._unsent:
            try:
                line = self._unsent.popleft()
            except IndexError:  # Another thread took the last one.
                return
            if not self._write(line):
                self._unsent.appendleft(line)
                return

    def _write(self, line: bytes) -> bool:
        """Return False if the line has to wait for room in the pipe."""
        outcome = self._pipe.write(line)
        if outcome == "broken":
            self.is_broken = True
        return outcome != "full"

    def close(self) -> None:
        self._pipe.close()


def _lines_of(text: str) -> list[bytes]:
    """Split a long event into pieces. Each begins with `+`, or with `=` if it is the last, and names its sender."""
    if len(text) <= _PIECE:
        return [f"{text}\n".encode()]
    sender, lines = f"{posix.getpid()}.{_thread.get_ident()}", []
    for start in range(0, len(text), _PIECE):
        more = "+" if start + _PIECE < len(text) else "="
        lines.append(f"{more}{sender} {text[start : start + _PIECE]}\n".encode())
    return lines


def plain_text(text: object, limit: int) -> str:
    """Return the last `limit` characters, without the lone surrogates that JSON readers refuse."""
    return str(text)[-limit:].encode("utf-8", "backslashreplace").decode()
