"""Fold the probes' events into the parts of a measurement."""

import functools
from collections import Counter, defaultdict, deque
from pathlib import Path

from msgspec import convert
from msgspec.structs import replace

from leakrepro.collect import events
from leakrepro.collect.endings import describe_exception
from leakrepro.collect.gpu_stacks import GpuStacks
from leakrepro.collect.inspector import Inspector
from leakrepro.collect.packages import imported_packages, installed_packages
from leakrepro.collect.recorder.recordings import Recordings, TableAccess
from leakrepro.collect.streams import ENOUGH_STEPS, HOOKS, USER_FRAMES, Line, LoopInfo, Passes, Reporter, Script, Stream
from leakrepro.probe.program.distributions import Installed
from leakrepro.probe.program.owners import Owners
from leakrepro.record import layers
from leakrepro.record.model import Phase, Reference, Release
from leakrepro.record.notebook import Cell
from leakrepro.record.shm import ShmRequest
from leakrepro.source.files import Sources, read_or_empty

MAX_PHASES = 1000
MAX_SUBJECTS = 1000
MAX_ORIGINS = 100  # The latest ones are kept, for each counter.
MAX_STREAMS = 24
MAX_REPORTERS = 256
MAX_WARNINGS = 50
MAX_UNCAUGHT = 10
_GPU_PEAK = "gpu_peak"


class Collector:
    def __init__(self, started: float, tables: TableAccess) -> None:
        self._started = started
        self.reporters: dict[int, Reporter] = {}
        self.phases: list[Phase] = []
        self.open_phases: list[Phase] = []
        self.reference: Reference | None = None
        self.counter_limits: dict[str, float] = {}
        self.warnings: list[str] = []
        self.refusal: str | None = None
        self.failure: events.Failed | None = None
        self.uncaught: list[str] = []  # a sentence for each exception, from any process or thread
        self.first_traceback = ""
        self.shm_request: ShmRequest | None = None  # the last that did not fit in /dev/shm
        self.finished = False
        self.stopping_since: float | None = None  # when a watched command reached --steps
        self.needs_signal = False  # The command cannot stop by itself, as a server cannot.
        self.latest: Stream | None = None  # the stream that the progress display follows
        self._stopped_script: Script | None = None
        self._modules: set[str] = set()  # the modules that any process has imported
        self.own_modules: dict[str, str] = {}  # the files of those that are the user's
        self.sources = Sources()
        self.installed = Installed()  # It is read afresh for each run, since a package may be installed in between.
        self._loop_around = functools.lru_cache(4096)(self._find_loop)
        self.inspector = Inspector(started, self.sources)
        self.recordings = Recordings(started, self.sources, tables)
        self.gpu_stacks: dict[int, GpuStacks] = {}  # by process
        self._subjects: defaultdict[str, Counter[str]] = defaultdict(Counter)

    @property
    def steps(self) -> int:
        return self.latest.steps if self.latest else 0

    def take(self, event: events.Event) -> None:
        try:
            self._take(event)
        except (ValueError, LookupError, ArithmeticError) as error:  # The event has the right form, but bad values.
            self.warn(events.not_understood(error))

    def _take(self, event: events.Event) -> None:
        seconds = event.time - self._started
        if isinstance(event, events.Warned):
            self.warn(event.message)
            return
        if isinstance(event, events.Paused) and event.pid in self.reporters:
            self.reporters[event.pid].paused_seconds += event.seconds
        if isinstance(event, events.Explained):
            self._add_cells_to(event)
            self.inspector.take(event)
            return
        reporter = self.reporters.get(event.pid) or self._add_reporter(event.pid)
        match event:
            case events.Step():
                self._take_step(event, reporter, seconds)
            case events.Versions():
                reporter.versions |= event.versions
                reporter.packages |= installed_packages(self.installed, tuple(event.folders))
                reporter.folders = tuple(event.folders) or reporter.folders
                self._modules.update(event.modules)
            case events.OwnModules():
                self.own_modules |= event.files
            case events.Script() if reporter.script is None or reporter.script.path != event.path:
                # The script is read as the run begins, since people often edit a script while it trains.
                reporter.script = Script(event.path, event.arguments, read_or_empty(event.path))
                if reporter.script != self._stopped_script and not reporter.is_worker:
                    self.stopping_since = None  # A shell has gone on to its next script.
            case events.LoopFound():
                reporter.loops[event.name] = LoopInfo(
                    event.where, event.depth, event.counted, event.runs_model, event.in_library
                )
            case events.LoopProgress():
                for stream in reporter.streams.values():
                    if stream.loop_at and stream.loop_at == event.loop_at:
                        stream.planned_steps = round(stream.steps / event.done)
            case events.InFirstStep():
                reporter.first_step = event.stage
            case events.PassesSeen():
                reporter.passes = Passes.of(event.frames, event.confirmed, event.time)
            case events.Origins():
                self._take_origins(event, reporter, seconds)
            case events.ShmRefused():
                self.shm_request = convert(event, ShmRequest, from_attributes=True)
            case events.CounterLimit():
                self.counter_limits[event.name] = event.most
            case events.Totals():
                self._take_totals(event, reporter)
            case events.PhaseStart():
                self._open_phase(Phase(name=event.name, step=self.steps, started=round(seconds, 4)))
            case events.PhaseEnd() if self.open_phases:
                phase = self.open_phases.pop()
                phase.seconds, phase.notes = round(seconds - phase.started, 4), event.notes
            case events.ReferenceSize():
                self.reference = Reference(name=event.name, bytes=event.size)
            case events.Released():
                event.freed.pop(_GPU_PEAK, None)
                reporter.releases.append(Release(action=event.action, freed=event.freed, partial=event.partial))
            case events.Refused():
                self.refusal = event.message
            case events.Failed():
                self._take_failure(event, reporter)
            case events.WorkerFailed():
                self._note_uncaught(f"A worker process failed, with exit status {event.status}")
            case events.Finished():
                self.finished = True
            case events.Stopping():
                self.stopping_since = self.stopping_since or seconds
                self._stopped_script = reporter.script
                self.needs_signal |= event.needs_signal
            case events.Served():
                reporter.routes = event.routes
                if served := reporter.streams.get("requests"):
                    served.steps = max(served.steps, sum(route.requests for route in event.routes) - served.skipped)
            case events.CellCompiled():
                reporter.cells[event.path] = Cell(number=event.number, skipped=event.skipped)
                reporter.owners.own_files.add(event.path)
                self.sources.add_cell(event.path, event.text, event.source)
            case events.RecordingStarted():
                reporter.recorder_problem = event.problem
                reporter.owners = Owners(event.folders, self.installed, event.mine, event.scenarios)
                self.recordings.open(event, reporter.owners)
            case events.TrapsSeen():
                reporter.traps = event.traps
            case events.GpusSeen():
                self._take_gpus(event, reporter)
            case events.GpuStacksRead():
                self.gpu_stacks.setdefault(event.pid, GpuStacks()).take(event, seconds)

    def _take_gpus(self, event: events.GpusSeen, reporter: Reporter) -> None:
        reporter.gpus = event.devices or reporter.gpus
        reporter.gpu_problem = reporter.gpu_problem or event.problem
        if event.settings is not None:
            reporter.gpu_settings = event.settings

    def _take_origins(self, event: events.Origins, reporter: Reporter, seconds: float) -> None:
        noted = reporter.origins.setdefault(event.counter, deque(maxlen=MAX_ORIGINS))
        for origin in event.origins:
            code = self.sources(origin.at.file).text(origin.at.line) if origin.at else ""
            noted.append(replace(origin, seconds=round(seconds, 4), code=code))

    def _take_totals(self, event: events.Totals, reporter: Reporter) -> None:
        reporter.probe_seconds = event.probe_seconds
        finished_loops = [stream for stream in reporter.finished if not stream.is_hook]
        for stream in (*reporter.streams.values(), *finished_loops):
            stream.steps = max(stream.steps, event.counts.get(stream.name, 0) - stream.skipped)

    def _add_cells_to(self, event: events.Explained) -> None:
        """Count every cell among the files of a notebook's global holder, since any cell can write to it."""
        if not isinstance(event, events.SnapshotTaken) or event.pid not in self.reporters:
            return
        cells = list(self.reporters[event.pid].cells)
        for holder in event.snapshot.holders:
            if not holder.file or holder.file in cells:  # A kernel's main module has no file.
                added = [] if holder.function else cells
                holder.own_files = list(dict.fromkeys([*holder.own_files, *added]))

    def warn(self, message: str) -> None:
        if message not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(message)

    def _take_failure(self, event: events.Failed, reporter: Reporter) -> None:
        if not event.in_thread:
            self.failure = self.failure or event  # Later failures are usually consequences of the first.
        if event.in_thread:
            name = "A thread"
        elif reporter.script:
            name = Path(reporter.script.path).name
        elif reporter.streams:
            name = "Python"
        else:  # Libraries run `python -c` to find out whether something works, and expect that it may fail.
            return
        self._note_uncaught(f"{name} raised {describe_exception(event)}", event.traceback)

    def _note_uncaught(self, sentence: str, traceback: str = "") -> None:
        """Ignore failures after --steps has stopped the command, since that can break whatever waits for the rest."""
        if self.stopping_since is None and sentence not in self.uncaught and len(self.uncaught) < MAX_UNCAUGHT:
            self.uncaught.append(sentence)
            self.first_traceback = self.first_traceback or traceback

    def _find_loop(self, path: str, line: int) -> Line | None:
        loop = self.sources(path).index.loop_at(line)
        return (path, loop.lineno) if loop else None

    def _add_reporter(self, pid: int) -> Reporter:
        if len(self.reporters) >= MAX_REPORTERS:  # A command may start short-lived processes without end.
            dropped = next(pid for pid, reporter in self.reporters.items() if not reporter.streams)
            del self.reporters[dropped]
            self.gpu_stacks.pop(dropped, None)
        self.reporters[pid] = Reporter()
        return self.reporters[pid]

    def _take_step(self, event: events.Step, reporter: Reporter, seconds: float) -> None:
        if _GPU_PEAK in event.layers:  # Keep the highest, as the program may reset the framework's figure.
            reporter.gpu_peak = max(reporter.gpu_peak or 0, event.layers.pop(_GPU_PEAK))
        reporter.is_worker = event.is_worker
        reporter.readings.add(0, seconds, event.layers, event.counters)
        reporter.note_in_use(event.layers.get(layers.LIVE, 0))
        reporter.note_place(event.at, event.in_threads, seconds)
        if event.counts.keys().isdisjoint(HOOKS):
            reporter.timed.add(0, seconds, event.layers, event.counters | {USER_FRAMES: len(event.at)})
        loop_at = next(filter(None, (self._loop_around(*line) for line in event.at)), None)
        for name, count in event.counts.items():
            if event.is_worker and (name == "time" or reporter.loops.get(name, LoopInfo()).in_library):
                continue
            stream = reporter.streams.get(name) or self._add_stream(event.pid, name, count, seconds)
            self._add_reading(stream, event, reporter, loop_at, seconds)
            if stream.is_hook and stream.steps >= ENOUGH_STEPS and len(reporter.streams) > 1:
                reporter.retire_lesser_streams(stream)
            if not event.is_worker or stream.is_hook:
                self.latest = stream
        for counter, function in event.subjects.items():
            seen = self._subjects[counter]
            if function in seen or len(seen) < MAX_SUBJECTS:
                seen[function] += 1

    def _add_reading(
        self, stream: Stream, event: events.Step, reporter: Reporter, loop_at: Line | None, seconds: float
    ) -> None:
        """Add a reading to the stream, and to its current phase if it has one."""
        if loop_at != stream.loop_at:
            stream.planned_steps = None
        stream.lines, stream.loop_at = event.at, loop_at
        phase = stream.current_phase(stream.steps, seconds) if stream.is_hook and event.at else None
        # A loop is read by the timer, which may fire several times in one pass.
        one_row_a_pass = not stream.is_hook and reporter.loop(stream).counted
        for target in filter(None, (stream, phase)):
            target.steps = event.counts[stream.name] - target.skipped
            target.last_second, target.paused_by_last = seconds, reporter.paused_seconds
            if not target.readings:
                target.paused_by_first = reporter.paused_seconds
            target.readings += 1
            target.curve.add(target.steps, seconds, event.layers, event.counters, event.seconds, merge=one_row_a_pass)

    def _add_stream(self, pid: int, name: str, count: int, seconds: float) -> Stream:
        streams = [stream for reporter in self.reporters.values() for stream in reporter.streams.values()]
        if len(streams) >= MAX_STREAMS:
            # Drop the least trusted stream. Among equals, drop one that was brief and has long been silent.
            least = max(streams, key=lambda stream: (stream.rank, seconds - stream.last_second - stream.duration))
            del self.reporters[least.pid].streams[least.name]
            if least.is_hook and least.name != "requests":  # A server's oldest worker has been replaced by now.
                self.warn(f"Only {MAX_STREAMS} processes are read from inside at a time; the rest, from outside.")
        own = self.reporters[pid].streams
        stream = Stream(pid, name, seconds)
        if any(other.rank < stream.rank and other.steps >= ENOUGH_STEPS for other in own.values()):
            stream.skipped = max(0, count - 1)  # Its earlier steps were taken while a better stream was being read.
        own[name] = stream
        return stream

    def _open_phase(self, phase: Phase) -> None:
        self.open_phases.append(phase)
        if len(self.phases) < MAX_PHASES:
            self.phases.append(phase)
        else:
            self.warn(f"Only the first {MAX_PHASES} phases were recorded.")

    def silent_seconds(self, pid: int, until: float) -> float:
        """How long the process ran after its probe's last look at the stack, not counting the probe's pauses."""
        clock, reporter = self.inspector.clock_of(pid), self.reporters.get(pid, Reporter())
        if reporter.has_sent_totals:  # It was silent because it was exiting.
            return 0.0
        return clock(until) - clock(max(0.0, reporter.passes.seen - self._started))

    def imported(self, reporter: Reporter) -> list[str]:
        return imported_packages(self._modules, self.installed, reporter.folders)

    def counter_subjects(self) -> dict[str, str]:
        return {counter: seen.most_common(1)[0][0] for counter, seen in self._subjects.items()}
