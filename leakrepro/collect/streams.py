"""A stream is one process's readings against one way of counting steps. A watched command offers several."""

from collections import deque
from dataclasses import dataclass, field

from leakrepro.collect.curves import CurveBuilder
from leakrepro.record.inspection import Origin
from leakrepro.record.model import FirstStep, Release, StepSource
from leakrepro.record.notebook import Cell, Trap
from leakrepro.record.server import Route

# Best first. Loops and plain time come after these.
HOOKS: tuple[StepSource, ...] = ("probe", "marked", "requests", "keras", "optimizer", "batches")
ENOUGH_STEPS = 10
# An outer loop with fewer passes is taken for epochs, if a loop inside it can be counted.
PLENTY_OF_STEPS = 30
MAX_PHASES = 16  # of one process
WORKER_ROWS = 256
MAX_PLACES = 2000
USER_FRAMES = "user frames"  # a counter of `Reporter.timed`: how deep in the user's code a reading was taken

Line = tuple[str, int]  # of the user's code


@dataclass(eq=False)
class Stream:
    pid: int
    name: str
    first_second: float
    skipped: int = 0  # steps that went before it was read
    last_second: float = 0.0
    steps: int = 0
    readings: int = 0
    curve: CurveBuilder = field(default_factory=CurveBuilder)
    lines: list[Line] = field(default_factory=list)  # on the stack at the latest reading, outermost first
    loop_at: Line | None = None  # the outermost loop that those are in
    phases: list["Stream"] = field(default_factory=list)  # of a hook: the same readings, cut where the loop changes
    planned_steps: int | None = None
    has_phases: bool = True  # until it comes back to a place that it has left

    @property
    def is_in_library(self) -> bool:
        """Its steps come from no loop of the user's, so from one that a library runs."""
        return bool(self.lines) and self.loop_at is None and self.rank < len(HOOKS)

    @property
    def place(self) -> object:
        """What tells one phase from another."""
        return self.loop_at or self.lines

    def current_phase(self, steps_before: int, seconds: float) -> "Stream | None":
        """Call it once `lines` and `loop_at` are those of a new reading."""
        if self.has_phases and (not self.phases or self.phases[-1].place != self.place):
            self.has_phases = len(self.phases) < MAX_PHASES and all(each.place != self.place for each in self.phases)
            begun = Stream(self.pid, self.name, seconds, self.skipped + steps_before, lines=self.lines)
            self.phases, begun.loop_at = [*self.phases, begun] if self.has_phases else [], self.loop_at
        return self.phases[-1] if self.phases else None

    @property
    def rank(self) -> int:
        return HOOKS.index(self.name) if self.name in HOOKS else len(HOOKS)

    @property
    def duration(self) -> float:
        return self.last_second - self.first_second


@dataclass
class LoopInfo:
    where: str = ""
    depth: int = 0
    counted: bool = False
    runs_model: bool = False
    in_library: bool = False


@dataclass
class Script:
    path: str
    arguments: list[str]
    source: str  # empty if it could not be read


@dataclass
class Reporter:
    """What one process's probe has said."""

    streams: dict[str, Stream] = field(default_factory=dict)
    finished: list[Stream] = field(default_factory=list)  # phases that a better way of counting came after
    timed: CurveBuilder = field(default_factory=lambda: CurveBuilder(WORKER_ROWS))  # every reading by its timer
    readings: CurveBuilder = field(default_factory=lambda: CurveBuilder(WORKER_ROWS))  # and those at its steps too
    places: dict[tuple[Line, ...], tuple[float, float]] = field(default_factory=dict)  # when first and last read at
    in_threads: dict[Line, tuple[float, float]] = field(default_factory=dict)  # likewise, for other threads
    is_worker: bool = False
    loops: dict[str, LoopInfo] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)
    folders: tuple[str, ...] = ()  # that it imports from
    releases: list[Release] = field(default_factory=list)
    origins: dict[str, deque[Origin]] = field(default_factory=dict)  # by counter
    script: Script | None = None
    routes: list[Route] | None = None  # if it is a server
    cells: dict[str, Cell] = field(default_factory=dict)  # if it is a kernel
    traps: list[Trap] = field(default_factory=list)
    first_step: FirstStep | None = None
    gpu_peak: int | None = None
    probe_seconds: float | None = None
    recorder_problem: str | None = None

    @property
    def has_said_goodbye(self) -> bool:
        """Its exit handlers ran, so it was not killed."""
        return self.probe_seconds is not None

    def note_place(self, at: list[Line], in_threads: list[Line], seconds: float) -> None:
        place = tuple(at)
        if place not in self.places and len(self.places) >= MAX_PLACES:
            place = place[:1]
        self.places[place] = self.places.get(place, (seconds,))[0], seconds
        for line in in_threads:
            self.in_threads[line] = self.in_threads.get(line, (seconds,))[0], seconds

    def loop(self, stream: Stream) -> LoopInfo:
        return self.loops.get(stream.name, LoopInfo())

    def source_of(self, stream: Stream) -> StepSource:
        if stream.rank < len(HOOKS):
            return HOOKS[stream.rank]
        return "loop" if self.loop(stream).counted and stream.steps >= ENOUGH_STEPS else "time"

    def main_stream(self) -> Stream | None:
        """The one that stands for this process's work."""
        hooked = sorted((s for s in self.streams.values() if s.rank < len(HOOKS)), key=lambda s: s.rank)
        enough = [stream for stream in hooked if stream.steps >= ENOUGH_STEPS]
        loop = self._main_loop()
        is_chosen = bool(hooked) and hooked[0].name in ("marked", "requests")
        if enough or is_chosen or (hooked and (loop is None or self.source_of(loop) == "time")):
            return (enough or hooked)[0]
        if self.routes is not None:  # the loops that a server waits in are no work
            return self.streams.get("time")
        return loop or self._library_loop() or self.streams.get("time")

    def _library_loop(self) -> Stream | None:
        """It stands for the run only if it takes most of it, since what a library loads in a loop is no leak."""
        whole = self.streams.get("time")
        loops = [stream for stream in self.streams.values() if self.loop(stream).in_library]
        longest = max(loops, key=lambda stream: stream.duration, default=None)
        if longest is None or whole is None or longest.duration < whole.duration / 2:
            return None
        best = self._best_counted(longest, loops)
        return best if self.source_of(best) == "loop" else None

    def retire_lesser_streams(self, best: Stream) -> None:
        """What they saw in the same loop was start-up, or a pause between the steps of `best`."""
        lesser = [stream for stream in self.streams.values() if stream.rank > best.rank]
        places = [best.place, *(phase.place for phase in best.phases)]
        ended = [s for s in lesser if s.loop_at and s.place not in places and s.readings >= ENOUGH_STEPS]
        self.finished = [*self.finished, *ended][:MAX_PHASES]
        self.streams = {name: stream for name, stream in self.streams.items() if stream.rank <= best.rank}

    def phases_besides(self, main: Stream) -> list[Stream]:
        """One stream for each other outermost loop, and for each stretch of the main stream if it has several."""
        own = main.phases if len(main.phases) > 1 else []
        places = [main.place, *(phase.place for phase in own)]
        nests: dict[str, list[Stream]] = {}
        for stream in (*self.finished, *self.streams.values()):
            is_apart = stream.place not in places or stream.first_second > main.last_second
            is_phase = stream.name != "time" and not self.loop(stream).in_library and stream.readings >= ENOUGH_STEPS
            if stream is not main and is_phase and is_apart:
                nests.setdefault(str(stream.place), []).append(stream)
        hooked = {key: [stream for stream in nest if stream.rank < len(HOOKS)] for key, nest in nests.items()}
        others = [
            min(hooked[key], key=lambda stream: stream.rank)
            if hooked[key]
            else self._best_counted(max(nest, key=lambda stream: stream.duration), nest)
            for key, nest in nests.items()
        ]
        return [*(phase for phase in own if phase.readings >= ENOUGH_STEPS), *others]

    def _main_loop(self) -> Stream | None:
        loops = [stream for stream in self.streams.values() if stream.name in self.loops]
        loops = [stream for stream in loops if not self.loop(stream).in_library]
        outer = [stream for stream in loops if self.loop(stream).depth == 0] or loops
        outer = [stream for stream in outer if self.loop(stream).runs_model] or outer
        if not outer:
            return None
        # Preparing data comes first and can take longer, so take the last loop of any length.
        longest = max(stream.duration for stream in outer)
        chosen = max((s for s in outer if s.duration >= longest / 5), key=lambda stream: stream.last_second)
        rest = self.streams.get("time")
        after = rest.last_second - chosen.last_second if rest else 0
        if after > 4 * chosen.duration + 1 and not self.loop(chosen).runs_model:
            return None  # the work is in a library's loop
        best = self._best_counted(chosen, loops)
        if rest is None or self.source_of(best) != "time":
            return best
        # A generator's loop is on the stack only now and then, while a library does the work.
        if rest.duration < 2 * best.duration:
            elsewhere = rest.readings
        else:
            elsewhere = sum(best.first_second < each < best.last_second for each in rest.curve.build().seconds)
        return None if elsewhere > 2 * best.readings else best

    def _best_counted(self, chosen: Stream, loops: list[Stream]) -> Stream:
        """That loop, or one inside it."""
        nest = [s for s in loops if chosen.first_second <= s.first_second and s.last_second <= chosen.last_second]
        counted = [s for s in nest if self.source_of(s) == "loop" and s.duration >= chosen.duration / 2]
        counted.sort(key=lambda stream: self.loop(stream).depth)
        plenty = [stream for stream in counted if stream.steps >= PLENTY_OF_STEPS]
        return (plenty or counted or [chosen])[0]
