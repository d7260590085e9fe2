"""Watch one running workload: collect its events, sample its tree, and hold it to its limits."""

import signal
import time
from collections.abc import Callable

from leakrepro.record import layers
from leakrepro.record.model import Curve, Settings
from leakrepro.record.progress import OnProgress, Progress
from leakrepro.runner import machine
from leakrepro.runner.collector import Collector
from leakrepro.runner.curves import CurveBuilder
from leakrepro.runner.endings import Ending
from leakrepro.runner.events import EventChannel
from leakrepro.runner.gpu import GpuMonitor
from leakrepro.runner.mappings import MappingReader
from leakrepro.runner.members import ProcessCurves
from leakrepro.runner.process import Exit, Process
from leakrepro.runner.signals import ENDING_SIGNALS
from leakrepro.runner.tree import ProcessTree, TreeReading
from leakrepro.units import GIB, format_duration, format_size

SHORTEST_POLL = 0.004
LONGEST_POLL = 0.05
FASTEST_FILL = 16 * GIB  # bytes a second; the closer the limit, the sooner the next look
TIMELINE_SECONDS = 0.1
PROGRESS_SECONDS = 0.25
BUSY_CHANNEL = 1000  # events in one read
# A watched command handles its own signals, until it has ignored this many.
SIGNALS_BEFORE_KILL = 3
STOP_GRACE_SECONDS = 30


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
        self._forwarded = 0
        self._has_asked = False
        self.timeout_from = 0.0  # in seconds since the start
        self._oom_kills = machine.kernel_oom_kills()
        self.gpu = gpu
        self.collector = Collector(self._started)
        self.tree = ProcessTree(workload.root_pid, workload.root_is_member, settings.memory_limit_bytes)
        self.timeline = CurveBuilder()
        self.processes = ProcessCurves()
        self.mappings = MappingReader()
        if (settings.memory_limit_bytes or 0) > (free := machine.free_memory()):
            self.collector.warn(f"The memory limit is above the {format_size(free)} that was free, so it is no guard.")

    @property
    def seconds(self) -> float:
        return (self._ended or time.monotonic()) - self._started

    @property
    def kernel_killed(self) -> bool:
        """Whether the kernel killed some process for want of memory during the run."""
        return machine.kernel_oom_kills() > self._oom_kills

    def supervise(
        self, signals: list[int], on_progress: OnProgress | None, on_poll: Callable[[], None] | None = None
    ) -> tuple[Ending | None, Exit]:
        """Returns once the workload is over. The ending is set if the supervisor stopped it."""
        ending = None
        next_progress = 0.0
        try:
            while ending is None and self._workload.running():
                backlog = self.collect() > BUSY_CHANNEL
                self._sample()
                ending = self._handle_signals(signals) or self._check_limits()
                if on_progress and ending is None and self.seconds >= next_progress:
                    on_progress(self._progress())
                    next_progress = self.seconds + PROGRESS_SECONDS
                if on_poll and ending is None:
                    on_poll()
                if ending is None and not backlog:
                    self._workload.wait(min(LONGEST_POLL, max(SHORTEST_POLL, self._headroom() / FASTEST_FILL)))
        finally:
            exit_status = self._workload.stop(self.tree.known)
            self._ended = time.monotonic()
        self.collect()
        return ending, exit_status

    def collect(self) -> int:
        events = self._channel.receive() if self._channel else []
        for event in events:
            self.collector.take(event)
        return len(events)

    def _sample(self) -> None:
        reading = self.tree.read()
        if reading is None:
            return
        self._latest = reading
        if self.collector.finished or (self.seconds < self._next_row and self._headroom() >= 0):
            return  # the closing experiments are not part of the curve
        self._next_row = self.seconds + TIMELINE_SECONDS
        row = {layers.TREE: reading.held, layers.TREE_RESIDENT: reading.resident, layers.TREE_SHARED: reading.shared}
        if self.gpu:
            row |= self.gpu.read(reading.by_process)
        self.timeline.add(0, self.seconds, row, {"processes": len(reading.by_process)})
        self.processes.add(self.seconds, reading.by_process)
        if self._headroom() >= 0:
            self.mappings.sample(self.seconds, self.tree.statuses)

    def _headroom(self) -> float:
        limit = self._settings.memory_limit_bytes
        return float("inf") if limit is None else limit - (self._latest.held if self._latest else 0)

    def _handle_signals(self, signals: list[int]) -> Ending | None:
        for number in signals[self._forwarded :]:
            self._forwarded += 1
            fatal = sum(earlier in ENDING_SIGNALS for earlier in signals[: self._forwarded])
            if not self._workload.forward(number) or fatal >= SIGNALS_BEFORE_KILL:
                return interruption(number)
        return None

    def _check_limits(self) -> Ending | None:
        limit, timeout = self._settings.memory_limit_bytes, self._settings.timeout_seconds
        stopping = self.collector.stopping_since
        if limit is not None and self._headroom() < 0:
            return Ending("out-of-memory", f"Stopped at the memory limit of {format_size(limit)}.", "cpu")
        if timeout is not None and self.seconds - self.timeout_from > timeout:
            return Ending("timeout", f"Stopped at the timeout of {format_duration(timeout)}. Raise --timeout.")
        if self.collector.needs_signal and not self._has_asked:
            self._has_asked = True
            self._workload.ask_to_end()
        if stopping is not None and self.seconds > stopping + STOP_GRACE_SECONDS:
            self.collector.warn(f"The command was killed {STOP_GRACE_SECONDS} s after it was asked to exit.")
            return Ending("completed")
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


def interruption(number: int) -> Ending:
    return Ending("interrupted", f"Interrupted by {signal.Signals(number).name}.")
