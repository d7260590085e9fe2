"""Watch one running workload: collect its events, sample its tree, and hold it to its limits."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator

from leakrepro.collect.collector import Collector
from leakrepro.collect.curves import CurveBuilder
from leakrepro.collect.endings import Ending
from leakrepro.collect.recorder.recordings import TableAccess
from leakrepro.record import layers
from leakrepro.record.model import Curve, Settings
from leakrepro.record.progress import OnProgress, Progress
from leakrepro.runner import linux
from leakrepro.runner.gpu import GpuMonitor
from leakrepro.runner.processes.channel import EventChannel
from leakrepro.runner.processes.process import Exit, Process, kill
from leakrepro.runner.processes.signals import ENDING_SIGNALS
from leakrepro.runner.readings.cgroup import CgroupReader
from leakrepro.runner.readings.kills import KillCounter
from leakrepro.runner.readings.mappings import MappingReader
from leakrepro.runner.readings.process_curves import ProcessCurves
from leakrepro.runner.readings.shm import ShmReader
from leakrepro.runner.readings.tree import ProcessTree, TreeReading
from leakrepro.units import GIB, MIB, format_duration, format_size

# The gap between two polls, in seconds, grows with the age of the run and shrinks near the memory limit.
SHORTEST_POLL, USUAL_POLL, LONGEST_POLL = 0.004, 0.1, 0.25
# Early gaps are short, because even a brief process must still be alive when its recorder's table is opened.
EARLY_POLL_SHARE = 0.05  # of the run so far, until that reaches the usual gap
LATE_POLL_SHARE = 0.01  # of the run so far, once that exceeds the usual gap
FASTEST_FILL = 16 * GIB  # bytes a second. A job that grows at this rate must not pass the limit between two polls.
TIMELINE_SECONDS = 0.1
PROGRESS_SECONDS = 0.25
BUSY_CHANNEL = 1000  # After a read of more events than this, the next poll follows at once.
# An experiment that has reached --steps is asked to end after this long, unless it is still saving something.
EXIT_SECONDS = 30
SAVING_BYTES = MIB  # A job that writes this much in that time is saving, since a log takes less.


class Supervisor:
    def __init__(
        self, workload: Process, channel: EventChannel | None, settings: Settings, gpu: GpuMonitor | None
    ) -> None:
        self._workload = workload
        self._channel = channel
        self._settings = settings
        self._started = time.monotonic()
        self._ended: float | None = None
        self._latest: TreeReading | None = None
        self._next_row = 0.0
        self._exit_due: float | None = None
        self._written = 0
        self._has_sent_sigterm = False
        self.timeout_from = 0.0  # the second of the run from which the timeout counts
        self.has_seen_enough: Callable[[], bool] = lambda: False
        running_pid = workload.root_pid if workload.root_is_member else None
        self.cgroup = CgroupReader(running_pid)
        self.kills = KillCounter(self.cgroup.groups)
        self.kernel_killed = False  # Once the run is over: whether a SIGKILL that ended it was for lack of memory.
        self.gpu = gpu
        self.collector = Collector(self._started, TableAccess(linux.open_memory_file, linux.process_exists))
        self.tree = ProcessTree(workload.root_pid, workload.root_is_member, settings.memory_limit_bytes)
        self.timeline = CurveBuilder()
        self.processes = ProcessCurves()
        self.mappings = MappingReader()
        self.shm = ShmReader()
        free = linux.free_memory(pid=running_pid)
        self.available = free + self.tree.held_already()
        if (settings.memory_limit_bytes or 0) > free:
            self.collector.warn(f"The memory limit is above the {format_size(free)} that was free, so it is no guard.")

    @property
    def seconds(self) -> float:
        return (self._ended or time.monotonic()) - self._started

    def supervise(
        self, signals: list[int], on_progress: OnProgress | None, on_poll: Callable[[], None] | None = None
    ) -> tuple[Ending | None, Exit]:
        """Return once the workload is over. The ending is None unless the supervisor stopped it."""
        try:
            ending = self._follow(signals, on_progress, on_poll)
        except BaseException:
            self._finish(None if self._workload.is_foreground else Ending("interrupted"), signals)
            raise
        return ending, self._finish(ending, signals)

    def _follow(
        self, signals: list[int], on_progress: OnProgress | None, on_poll: Callable[[], None] | None
    ) -> Ending | None:
        ending = None
        next_progress = 0.0
        while ending is None and self._workload.running():
            backlog = False
            with self._tolerating_faults():
                backlog = self.collect() > BUSY_CHANNEL
                self._sample()
            ending = self._check_signals(signals) or self._check_limits() or self._check_stopping()
            with self._tolerating_faults():
                if on_progress and ending is None and self.seconds >= next_progress:
                    on_progress(self._progress())
                    next_progress = self.seconds + PROGRESS_SECONDS
                if on_poll and ending is None:
                    on_poll()
            if ending is None and not backlog:
                self._workload.wait(self._poll_gap())
        return ending

    def _poll_gap(self) -> float:
        age = self.seconds
        by_age = min(age * EARLY_POLL_SHARE, max(USUAL_POLL, age * LATE_POLL_SHARE))
        by_headroom = self._headroom() / FASTEST_FILL
        return min(LONGEST_POLL, max(SHORTEST_POLL, min(by_age, by_headroom)))

    @contextlib.contextmanager
    def _tolerating_faults(self) -> Iterator[None]:
        """Turn a fault in leakrepro into a warning if the workload is the user's job, which must not end for that."""
        try:
            yield
        except Exception as error:
            if not self._workload.is_foreground:
                raise
            self.collector.warn(f"Some readings were lost to a fault in leakrepro ({type(error).__name__}).")

    def _finish(self, ending: Ending | None, signals: list[int]) -> Exit:
        """The time that processes take to end is not part of the run, but the memory limit holds during it."""
        self._ended = time.monotonic()
        if ending:
            self._workload.end(at_once=ending.outcome == "out-of-memory")
            self._enforce_memory_limit()
        interrupts = signals.count(signal.SIGINT)

        def must_kill() -> bool:
            """Keep reading while the processes end. Another Ctrl-C kills an experiment at once."""
            with self._tolerating_faults():
                if self._channel:
                    self._channel.receive()  # The pipe is drained, so that no probe waits for room in it.
                self._latest = self.tree.read()
                self._enforce_memory_limit()
            return signals.count(signal.SIGINT) > interrupts and not self._workload.is_foreground

        with self._tolerating_faults():
            self.kills.sample(self.seconds, self.cgroup.groups, ())
            self.collect()
        peak = self.tree.peak
        exit_status = self._workload.finish(self.tree.known, must_kill)
        self.tree.peak = peak
        self.kernel_killed = self.kills.explains(self.seconds, exit_status.exit_code)
        return exit_status

    def _enforce_memory_limit(self) -> None:
        """As the kernel does, kill the largest process. Small ones that only clean up can then still do so."""
        # Files in a tmpfs do not count here. A kill frees none, and may hit the very process that would remove them.
        if self._latest and self._headroom() + self._latest.in_files < 0:
            largest = max(self._latest.by_process, key=self._latest.by_process.__getitem__)
            kill(process for process in self.tree.known if process.pid == largest)

    def collect(self) -> int:
        """Pass the events that have arrived to the collector, and return how many there were."""
        events = self._channel.receive() if self._channel else []
        for event in events:
            self.collector.take(event)
        return len(events)

    def _sample(self) -> None:
        reading = self.tree.read()
        self.shm.sample(self.tree.memories)
        self.kills.sample(self.seconds, self.cgroup.groups, self.tree.memories)
        if memories := self.tree.memories:
            self.cgroup.follow(self.seconds, max(memories, key=lambda pid: memories[pid].footprint.held))
        if reading is None:
            return
        self._latest = reading
        if self.collector.finished:  # The probe's closing experiments are not part of the curve.
            return
        if self.seconds < self._next_row and self._headroom() >= 0:  # A reading over the limit always gets a row.
            return
        self._next_row = self.seconds + TIMELINE_SECONDS
        row = {layers.TREE: reading.held, layers.TREE_RESIDENT: reading.resident, layers.TREE_SHARED: reading.shared}
        if self.tree.files.bytes:
            row[layers.TMPFS] = reading.in_files
        row |= self.cgroup.sample(self.seconds)
        if self.gpu:
            row |= self.gpu.read(reading.by_process)
        self.timeline.add(0, self.seconds, row, {"processes": len(reading.by_process)})
        self.processes.add(self.seconds, reading.by_process, self.tree.memories)
        if self._headroom() >= 0:
            self.mappings.sample(self.seconds, self.tree.memories)

    def _headroom(self) -> float:
        limit = self._settings.memory_limit_bytes
        return float("inf") if limit is None else limit - (self._latest.held if self._latest else 0)

    def _check_signals(self, signals: list[int]) -> Ending | None:
        return None if self._workload.is_foreground else interruption(signals)

    def _check_limits(self) -> Ending | None:
        limit, timeout = self._settings.memory_limit_bytes, self._settings.timeout_seconds
        if limit is not None and self._headroom() < 0:
            return Ending("out-of-memory", f"Stopped at the memory limit of {format_size(limit)}.", "cpu")
        if timeout is not None and self.seconds - self.timeout_from > timeout:
            return Ending("timeout", f"Stopped at the timeout of {format_duration(timeout)}. Raise --timeout.")
        if self.has_seen_enough():
            return Ending("timeout", f"Stopped after {format_duration(self.seconds)}, when enough had been seen.")
        return None

    def _check_stopping(self) -> Ending | None:
        """End an experiment that hangs after --steps has stopped it. The user's job may take as long as it needs."""
        if self.collector.needs_signal and not self._has_sent_sigterm:
            self._has_sent_sigterm = True
            self._workload.ask_to_end()
        if self.collector.stopping_since is None or self._workload.is_foreground:
            self._exit_due = None
        elif self._exit_due is None or self.seconds > self._exit_due:
            written = self.tree.bytes_written()
            if self._exit_due is not None and written - self._written < SAVING_BYTES:
                self.collector.warn(f"The command had not exited {EXIT_SECONDS} s after --steps, so it was ended.")
                return Ending("completed")
            self._exit_due, self._written = self.seconds + EXIT_SECONDS, written
        return None

    def _progress(self) -> Progress:
        collector = self.collector
        return Progress(
            steps=collector.steps,
            seconds=self.seconds,
            held=self._latest.held if self._latest else None,
            phase=collector.open_phases[-1].name if collector.open_phases else None,
            samples=collector.latest.curve.build() if collector.latest else Curve(),
            timeline=self.timeline.build(),
        )


def interruption(signals: list[int]) -> Ending | None:
    number = next((number for number in signals if number in ENDING_SIGNALS), None)
    return Ending("interrupted", f"Interrupted by {signal.Signals(number).name}.") if number else None
