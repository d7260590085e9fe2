"""The supervisor's end of the pipe that the probes send their events through, one JSON object to a line."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from leakrepro.collect.events import Event, Warned, not_understood
from leakrepro.runner import linux
from leakrepro.units import MIB


class EventChannel:
    """It is a named pipe, because a path survives wrapper scripts and an inherited descriptor may not."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "events"
        os.mkfifo(self.path, 0o600)
        # The supervisor opens it for writing too, so it never reads an end of file when one probe has gone.
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_NONBLOCK)
        linux.enlarge_pipe(self._descriptor, MIB)
        self._decoder = msgspec.json.Decoder(Event)
        self._partial = b""  # the start of a line whose end has not arrived
        self._pieces: dict[bytes, bytes] = {}  # the start of a long event, by sender

    def receive(self) -> list[Event]:
        """Return the events that have arrived, without waiting. One call reads at most what the pipe holds."""
        try:
            *lines, self._partial = (self._partial + os.read(self._descriptor, MIB)).split(b"\n")
        except BlockingIOError:
            return []
        events = []
        for line in filter(None, map(self._join_pieces, lines)):
            try:
                events.append(self._decoder.decode(line))
            except (ValueError, RecursionError) as error:
                events.append(Warned(0, 0, not_understood(error)))
        return events

    def _join_pieces(self, line: bytes) -> bytes | None:
        """Return a whole event, or None if more of it is to come.

        A pipe keeps only short writes whole. So a long event comes as lines of `+SENDER piece`, then `=SENDER piece`.
        """
        if not line.startswith((b"+", b"=")):
            return line
        sender, _, piece = line[1:].partition(b" ")
        self._pieces[sender] = self._pieces.get(sender, b"") + piece
        return self._pieces.pop(sender) if line.startswith(b"=") else None

    def close(self) -> None:
        os.close(self._descriptor)


@contextlib.contextmanager
def open_channel() -> Iterator[EventChannel]:
    """Make the channel in a scratch folder, which lasts as long as the run and can hold its other files."""
    with (
        tempfile.TemporaryDirectory(prefix="leakrepro-", ignore_cleanup_errors=True) as folder,
        contextlib.closing(EventChannel(Path(folder))) as channel,
    ):
        yield channel
