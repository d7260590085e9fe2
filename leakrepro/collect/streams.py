"""What each process's probe has reported. A stream is one process's readings against one way of counting steps.

A watched command can count in several ways at once: by a hook, such as an optimizer's step, by each of its loops, and
by plain time. `stream_choice.py` picks the streams that are judged.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from leakrepro.collect.curves import CurveBuilder
from leakrepro.probe.program.distributions import Installed
from leakrepro.probe.program.owners import Folders, Owners
from leakrepro.record.allocations import Frame
from leakrepro.record.inspection import Origin
from leakrepro.record.model import FirstStep, Gpu, Release, StepSource
from leakrepro.record.notebook import Cell, Trap
from leakrepro.record.server import Route

# The hooks that count steps, with the most trusted first. Loops and plain time rank below all of them.
HOOKS: tuple[StepSource, ...] = ("probe", "marked", "requests", "keras", "optimizer", "batches")
ENOUGH_STEPS = 10
MAX_PHASES = 16  # for each process
WORKER_ROWS = 256
MAX_PLACES = 2000
USER_FRAMES = "user frames"  # a counter of `Reporter.timed`: how deep in the user's code a reading was taken

Line = tuple[str, int]  # the file and number of a line of the user's code


@dataclass(eq=False)
class Stream:
    pid: int
    name: str  # a hook's name, a loop's name, or "time"
    first_second: float
    skipped: int = 0  # steps that were taken before this stream began
    last_second: float = 0.0
    paused_by_first: float = 0.0  # how long the probe had paused the process, by the first reading
    paused_by_last: float = 0.0
    steps: int = 0
    readings: int = 0
    curve: CurveBuilder = field(default_factory=CurveBuilder)
    lines: list[Line] = field(default_factory=list)  # on the stack at the latest reading, outermost first
    loop_at: Line | None = None  # the outermost loop around those lines
    phases: list["Stream"] = field(default_factory=list)  # for a hook: its readings, cut where its loop changes
    planned_steps: int | None = None
    has_phases: bool = True  # This turns False if it returns to a place that it has left, or has too many.

    @property
    def is_hook(self) -> bool:
        return self.name in HOOKS

    @property
    def is_in_library(self) -> bool:
        """Whether a hook's steps come from a library's loop, as there is no loop of the user's around them."""
        return bool(self.lines) and self.loop_at is None and self.is_hook

    @property
    def place(self) -> object:
        """Where the steps are taken. A change of place begins a new phase."""
        return self.loop_at or self.lines

    def current_phase(self, steps_before: int, seconds: float) -> "Stream | None":
        """Return the phase of a new reading, and begin one if needed. Set `lines` and `loop_at` from it first."""
        if self.has_phases and (not self.phases or self.phases[-1].place != self.place):
            is_new_place = all(phase.place != self.place for phase in self.phases)
            if is_new_place and len(self.phases) < MAX_PHASES:
                skipped = self.skipped + steps_before
                begun = Stream(self.pid, self.name, seconds, skipped, lines=self.lines, loop_at=self.loop_at)
                self.phases.append(begun)
            else:
                self.has_phases, self.phases = False, []
        return self.phases[-1] if self.phases else None

    @property
    def rank(self) -> int:
        """The lower the rank, the more this way of counting is trusted."""
        return HOOKS.index(self.name) if self.name in HOOKS else len(HOOKS)

    @property
    def duration(self) -> float:
        """How long it ran, without the probe's pauses. Those can be far longer than a brief loop."""
        return self.last_second - self.first_second - (self.paused_by_last - self.paused_by_first)

    def seconds_after(self, other: "Stream") -> float:
        """How long it ran after the other stream's last reading, without the probe's pauses."""
        return self.last_second - other.last_second - (self.paused_by_last - other.paused_by_last)


@dataclass
class LoopInfo:
    where: str = ""
    depth: int = 0
    counted: bool = False
    runs_model: bool = False
    in_library: bool = False


class RunningCall(NamedTuple):
    frame: Frame
    since: float  # No loop of this frame, or of one around it, has been seen to go round since then.


class Passes(NamedTuple):
    """The probe's last look at the main thread. Times are on the monotonic clock."""

    calls: tuple[RunningCall, ...] = ()  # outermost first; none if the stack was not being read
    confirmed: float = 0.0  # After this time, a loop may have gone round unnoticed.
    seen: float = 0.0

    @classmethod
    def of(cls, frames: list[tuple[str, int, str, float]], confirmed: float, seen: float) -> "Passes":
        calls = (RunningCall(Frame(file=file, line=line, function=name), since) for file, line, name, since in frames)
        return cls(tuple(calls), confirmed, seen)


@dataclass
class Script:
    path: str
    arguments: list[str]
    source: str  # empty if it could not be read


@dataclass
class Reporter:
    """What one process's probe has reported."""

    streams: dict[str, Stream] = field(default_factory=dict)
    finished: list[Stream] = field(default_factory=list)  # earlier phases, from before a better stream began
    timed: CurveBuilder = field(default_factory=lambda: CurveBuilder(WORKER_ROWS))  # the readings taken by its timer
    readings: CurveBuilder = field(default_factory=lambda: CurveBuilder(WORKER_ROWS))  # all, including those at steps
    # The first and last second at which each stack of the user's lines was seen, and each line in another thread.
    places: dict[tuple[Line, ...], tuple[float, float]] = field(default_factory=dict)
    in_threads: dict[Line, tuple[float, float]] = field(default_factory=dict)
    is_worker: bool = False
    loops: dict[str, LoopInfo] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)
    folders: tuple[str, ...] = ()  # its import path
    owners: Owners = field(default_factory=lambda: Owners(Folders("", ""), Installed()))
    releases: list[Release] = field(default_factory=list)
    origins: dict[str, deque[Origin]] = field(default_factory=dict)  # by counter
    script: Script | None = None
    routes: list[Route] | None = None  # if it is a server
    cells: dict[str, Cell] = field(default_factory=dict)  # if it is a notebook's kernel
    traps: list[Trap] = field(default_factory=list)
    first_step: FirstStep | None = None
    passes: Passes = field(default_factory=Passes)
    passes_at_peak: Passes = field(default_factory=Passes)
    most_in_use: int = 0  # the reading at that peak
    gpu_peak: int | None = None
    gpus: list[Gpu] = field(default_factory=list)
    gpu_settings: str | None = None
    gpu_problem: str | None = None
    probe_seconds: float | None = None
    paused_seconds: float = 0.0
    recorder_problem: str | None = None

    @property
    def has_sent_totals(self) -> bool:
        """The probe sends its totals from an exit handler, so a process that has sent them was not killed."""
        return self.probe_seconds is not None

    def note_in_use(self, size: int) -> None:
        if size > self.most_in_use:
            self.most_in_use, self.passes_at_peak = size, self.passes

    def note_place(self, at: list[Line], in_threads: list[Line], seconds: float) -> None:
        place = tuple(at)
        if place not in self.places and len(self.places) >= MAX_PLACES:
            place = place[:1]
        first_seen, _ = self.places.get(place, (seconds, seconds))
        self.places[place] = first_seen, seconds
        for line in in_threads:
            first_seen, _ = self.in_threads.get(line, (seconds, seconds))
            self.in_threads[line] = first_seen, seconds

    def loop(self, stream: Stream) -> LoopInfo:
        return self.loops.get(stream.name, LoopInfo())

    def source_of(self, stream: Stream) -> StepSource:
        """Return how the stream's steps are counted. A loop with too few counted passes goes by time."""
        if stream.is_hook:
            return HOOKS[stream.rank]
        return "loop" if self.loop(stream).counted and stream.steps >= ENOUGH_STEPS else "time"

    def retire_lesser_streams(self, best: Stream) -> None:
        """Drop the streams that rank below `best`, but keep as earlier phases those that ran in other loops.

        What they saw in the same loop as `best` was start-up, or a pause between its steps.
        """
        places = [best.place, *(phase.place for phase in best.phases)]
        for stream in list(self.streams.values()):
            if stream.rank <= best.rank:
                continue
            del self.streams[stream.name]
            is_phase = stream.loop_at and stream.place not in places and stream.readings >= ENOUGH_STEPS
            if is_phase and len(self.finished) < MAX_PHASES:
                self.finished.append(stream)
