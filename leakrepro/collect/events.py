"""The events that a probe sends. The tags and field names are the probe's JSON keys, so change both sides together."""

import re
from typing import Annotated, Literal

import msgspec

from leakrepro.probe.program.owners import Folders
from leakrepro.record.allocations import Frame
from leakrepro.record.inspection import Origin, Site, Snapshot, Trace
from leakrepro.record.model import Count, FirstStep, Gpu, KnobValue
from leakrepro.record.notebook import Trap
from leakrepro.record.peak import PeakSample
from leakrepro.record.server import Route


class _Event(msgspec.Struct, tag_field="event"):
    pid: int
    time: float  # by the monotonic clock, which all processes share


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
    folders: list[str] = []  # the process's import path
    modules: list[str] = []  # the modules that it has imported


class OwnModules(_Event, tag="own-modules"):
    files: dict[str, str]  # of the user's modules that have been imported since the last such event, by name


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


class Raised(msgspec.Struct, kw_only=True):
    """One exception. It is not an event."""

    types: Annotated[list[str], msgspec.Meta(min_length=1)]  # its class, then the bases
    modules: list[str] = []  # those that define the classes
    message: str
    origin: str = ""  # the file and the source of its innermost frame


class Failed(_Event, tag="failed"):
    types: Annotated[list[str], msgspec.Meta(min_length=1)]  # the exception's class, then its bases
    message: str
    traceback: str
    missing_module: str | None
    loading: bool  # The scenario failed before its `run` was called.
    in_thread: bool = False
    modules: list[str] = []
    origin: str = ""
    causes: list[Raised] = []  # the exceptions that it was raised in place of, the nearest first

    @property
    def raised(self) -> Raised:
        return Raised(types=self.types, modules=self.modules, message=self.message, origin=self.origin)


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


class PassesSeen(_Event, tag="passes"):
    frames: list[tuple[str, int, str, float]]  # the file, the line, the function, and when its pass began
    confirmed: float


class ShmRefused(_Event, tag="shm-refused"):
    how: Literal["raised", "dropped", "promised"]
    size: int | None
    at: Site | None
    workers: int | None = None
    prefetch_factor: int | None = None


class Origins(_Event, tag="origins"):
    counter: str
    origins: list[Origin]


class Totals(_Event, tag="totals"):
    counts: dict[str, Count]
    probe_seconds: float


class Stopping(_Event, tag="stopping"):
    needs_signal: bool = False  # The program cannot end by itself, as a server cannot.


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
    descriptor: int | None = None  # the table's descriptor in that process; null if the recorder did not start
    problem: str | None = None
    folders: Folders = Folders("", "")
    scenarios: list[str] = []
    mine: list[str] = []  # the installed packages that count as the user's


class GpusSeen(_Event, tag="gpus"):
    """Each field that is set is news."""

    devices: list[Gpu] = []
    settings: str | None = None  # of the allocator
    problem: str | None = None  # why an allocator that is in use cannot be read


class GpuStacksRead(_Event, tag="gpu-stacks"):
    sizes: list[tuple[int, Count]]  # each stack's id, and its live bytes
    new_stacks: list[tuple[int, list[Frame]]]  # A stack's frames are sent once.


class Paused(_Event, tag="paused"):
    seconds: float


class PeakSeen(_Event, tag="peak"):
    sample: PeakSample
    when: float


# The events that only --explain produces.
Explained = PeakSeen | SnapshotTaken | Traced | Paused
Event = (
    Step | Versions | PhaseStart | PhaseEnd | ReferenceSize | Released | Warned | Refused | Failed | Finished
    | Script | LoopFound | InFirstStep | PassesSeen | Origins | CounterLimit | Totals | Stopping | WorkerFailed
    | Explained | Served | CellCompiled | TrapsSeen | RecordingStarted | LoopProgress | ShmRefused | GpusSeen
    | GpuStacksRead | OwnModules
)  # fmt: skip


def not_understood(error: Exception) -> str:
    """Word the warning for a bad event. The byte offset is left out, so that repeats give only one warning."""
    reason = re.sub(r" \(byte \d+\)", "", str(error))[:200]
    return f"A message from the probe was not understood, and was left out: {reason}."
