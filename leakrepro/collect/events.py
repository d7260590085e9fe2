"""The channel from the probe, and the events that come down it."""

import contextlib
import fcntl
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from leakrepro.probe.program.owners import Folders
from leakrepro.record.inspection import Origin, Snapshot, Trace
from leakrepro.record.model import Count, FirstStep, KnobValue
from leakrepro.record.notebook import Trap
from leakrepro.record.peak import PeakSample
from leakrepro.record.server import Route
from leakrepro.units import MIB


class _Event(msgspec.Struct, tag_field="event"):
    pid: int
    time: float


class Step(_Event, tag="step"):
    counts: dict[str, Count]  # steps so far, by each way of counting them
    seconds: float | None
    layers: dict[str, Count]
    counters: dict[str, float]
    subjects: dict[str, str]
    at: list[tuple[str, int]] = []  # the user's lines on the stack, outermost first
    is_worker: bool = False
    in_threads: list[tuple[str, int]] = []  # the user's lines that other threads are in


class LoopProgress(_Event, tag="loop-progress"):
    loop_at: tuple[str, int]  # the outermost loop that is running
    done: float  # the share of its passes that it has finished


class Versions(_Event, tag="versions"):
    versions: dict[str, str]
    folders: list[str] = []  # that it imports from
    modules: list[str] = []  # that it has imported


class PhaseStart(_Event, tag="phase"):
    name: str


class PhaseEnd(_Event, tag="phase-end"):
    notes: dict[str, KnobValue]


class ReferenceSize(_Event, tag="reference"):
    name: str
    size: int


class CounterLimit(_Event, tag="counter-limit"):
    name: str
    most: float


class Released(_Event, tag="release"):
    action: str
    freed: dict[str, int]
    partial: bool = False


class Warned(_Event, tag="warning"):
    message: str


class Refused(_Event, tag="refused"):
    message: str


class Failed(_Event, tag="failed"):
    types: Annotated[list[str], msgspec.Meta(min_length=1)]  # the exception's class, then its bases
    message: str
    traceback: str
    missing_module: str | None
    loading: bool  # before `run` was called
    in_thread: bool = False


class WorkerFailed(_Event, tag="worker-failed"):
    status: int


class Finished(_Event, tag="finished"):
    pass


class Script(_Event, tag="script"):
    path: str
    arguments: list[str]


class LoopFound(_Event, tag="loop"):
    name: str
    where: str
    depth: int
    counted: bool
    runs_model: bool
    in_library: bool = False


class InFirstStep(_Event, tag="first-step"):
    stage: FirstStep | None


class Origins(_Event, tag="origins"):
    counter: str
    origins: list[Origin]


class Totals(_Event, tag="totals"):
    counts: dict[str, Count]
    probe_seconds: float


class Stopping(_Event, tag="stopping"):
    needs_signal: bool = False  # it cannot end by itself


class Served(_Event, tag="served"):
    routes: list[Route]


class CellCompiled(_Event, tag="cell"):
    path: str
    number: int
    skipped: int
    text: str  # as it was typed, less the lines that were skipped
    source: str  # as plain Python


class TrapsSeen(_Event, tag="traps"):
    traps: list[Trap]


class SnapshotTaken(_Event, tag="snapshot"):
    snapshot: Snapshot
    since: float | None


class Traced(_Event, tag="traced"):
    trace: Trace
    since: float
    until: float


class RecordingStarted(_Event, tag="recording"):
    descriptor: int | None = None  # of its table, in that process; null if the recorder did not start
    problem: str | None = None
    folders: Folders = Folders("", "")
    scenarios: list[str] = []


class Paused(_Event, tag="paused"):
    seconds: float


class PeakSeen(_Event, tag="peak"):
    sample: PeakSample
    when: float


Explained = PeakSeen | SnapshotTaken | Traced | Paused
Event = (
    Step | Versions | PhaseStart | PhaseEnd | ReferenceSize | Released | Warned | Refused | Failed | Finished
    | Script | LoopFound | InFirstStep | Origins | CounterLimit | Totals | Stopping | WorkerFailed | Explained
    | Served | CellCompiled | TrapsSeen | RecordingStarted | LoopProgress
)  # fmt: skip


def not_understood(error: Exception) -> str:
    reason = re.sub(r" \(byte \d+\)", "", str(error))[:200]
    return f"A message from the probe was not understood, and was left out: {reason}."


class EventChannel:
    """A named pipe: unlike a descriptor, its path survives wrapper scripts."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "events"
        os.mkfifo(self.path, 0o600)
        # Being a writer too, the supervisor never reads an end of file between two of them.
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_NONBLOCK)
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, MIB)
        self._decoder = msgspec.json.Decoder(Event)
        self._partial = b""
        self._pieces: dict[bytes, bytes] = {}

    def receive(self) -> list[Event]:
        """What has arrived, up to a pipe's worth."""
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
        """A long event comes as lines of `+SENDER piece`, and a last one of `=SENDER piece`."""
        if not line.startswith((b"+", b"=")):
            return line
        sender, _, piece = line[1:].partition(b" ")
        self._pieces[sender] = self._pieces.get(sender, b"") + piece
        return self._pieces.pop(sender) if line.startswith(b"=") else None

    def close(self) -> None:
        os.close(self._descriptor)


@contextlib.contextmanager
def open_channel() -> Iterator[EventChannel]:
    """In a scratch folder that lasts as long as the run."""
    with (
        tempfile.TemporaryDirectory(prefix="leakrepro-", ignore_cleanup_errors=True) as folder,
        contextlib.closing(EventChannel(Path(folder))) as channel,
    ):
        yield channel
