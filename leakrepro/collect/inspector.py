"""Keep what --explain finds during a run, and add it to the run's measurement.

`watch` imports this module before it starts the job, so `lookups` and `pauses` are imported only when needed.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from leakrepro.collect import events
from leakrepro.record.inspection import Inspection, Snapshot, Trace
from leakrepro.record.model import Measurement
from leakrepro.record.peak import PeakSample
from leakrepro.source.files import Sources

if TYPE_CHECKING:
    from leakrepro.collect.lookups import Lookups
    from leakrepro.collect.pauses import Pauses

MAX_KEPT = 200  # Only the latest findings of each process are kept.
MAX_PROCESSES = 32  # A loader's workers may be replaced every epoch, without end.

Finding = Snapshot | Trace
Peaks = dict[tuple[str, str], PeakSample]  # the latest sample of one process, by device and method


class Inspector:
    def __init__(self, started: float, sources: Sources) -> None:
        self._started, self._sources = started, sources
        # These are all by process id.
        self._found: dict[int, deque[Finding]] = {}
        self._pauses: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)
        self._peaks: dict[int, Peaks] = {}

    def take(self, event: events.Explained) -> None:
        now = event.time - self._started
        match event:
            case events.Paused():
                self._pauses[event.pid].append((now - event.seconds, now))
            case events.SnapshotTaken(snapshot=snapshot):
                snapshot.seconds, snapshot.since = now, event.since and event.since - self._started
                self._lookups.take_snapshot(snapshot)
                self._keep(event.pid, snapshot)
            case events.Traced(trace=trace):
                trace.since, trace.seconds = event.since - self._started, event.until - self._started
                self._lookups.take_trace(trace)
                self._keep(event.pid, trace)
            case events.PeakSeen(sample=sample):
                sample.seconds = event.when - self._started
                self._lookups.take_peak(sample)
                self._keep_peak(event.pid, sample)

    def clock_of(self, pid: int) -> Callable[[float], float]:
        """A function from seconds since the run began to seconds on that process's curves."""
        return self._pauses_of(pid).clock

    def added_to(self, measurement: Measurement) -> Measurement:
        """The measurement with the findings in it, and with the pauses taken out of its times."""
        pid = measurement.pid or 0
        pauses = self._pauses_of(pid)
        inspection = self._inspection(pauses)
        frames = (frame for stack in measurement.allocations for frame in stack.frames)
        own_files = list(dict.fromkeys(frame.file for frame in frames if frame.owner == "user"))
        self._lookups.complete(inspection, own_files)
        peaks = self._peaks.get(pid) or max(self._peaks.values(), key=_highest, default={})
        samples = [self._lookups.completed_peak(_on_clock(sample, pauses.clock)) for sample in peaks.values()]
        return replace(pauses.removed_from(measurement), inspection=inspection, peak_samples=samples)

    def _keep(self, pid: int, finding: Finding) -> None:
        if pid not in self._found and len(self._found) >= MAX_PROCESSES:
            least = min(self._found, key=lambda other: len(self._found[other]))
            del self._found[least]
            self._pauses.pop(least, None)
        finding.pid = pid
        self._found.setdefault(pid, deque(maxlen=MAX_KEPT)).append(finding)

    def _keep_peak(self, pid: int, sample: PeakSample) -> None:
        if pid not in self._peaks and len(self._peaks) >= MAX_PROCESSES:
            smallest = min(self._peaks, key=lambda other: _highest(self._peaks[other]))
            del self._peaks[smallest]
        latest = self._peaks.setdefault(pid, {})
        if before := latest.get((sample.device, sample.method)):
            sample.earlier = [*before.earlier[-MAX_KEPT:], (before.seconds, before.in_use, before.phase)]
        latest[sample.device, sample.method] = sample

    def _inspection(self, pauses: "Pauses") -> Inspection:
        inspection = Inspection(paused_seconds=round(sum(pauses.lengths, 0.0), 3))
        if pauses.lengths:
            inspection.longest_pause_seconds = round(max(pauses.lengths), 3)
        for findings in self._found.values():
            for finding in findings:
                seconds = pauses.clock(finding.seconds)
                if isinstance(finding, Trace):
                    inspection.traces.append(replace(finding, since=pauses.clock(finding.since), seconds=seconds))
                else:
                    since = finding.since and pauses.clock(finding.since)
                    inspection.snapshots.append(replace(finding, since=since, seconds=seconds))
        return inspection

    @functools.cached_property
    def _lookups(self) -> "Lookups":
        from leakrepro.collect.lookups import Lookups

        return Lookups(self._sources)

    def _pauses_of(self, pid: int) -> "Pauses":
        from leakrepro.collect.pauses import Pauses

        return Pauses(self._pauses.get(pid, []))


def _highest(peaks: Peaks) -> int:
    return max(sample.in_use for sample in peaks.values())


def _on_clock(sample: PeakSample, clock: Callable[[float], float]) -> PeakSample:
    earlier = [(clock(seconds), size, phase) for seconds, size, phase in sample.earlier]
    return replace(sample, seconds=clock(sample.seconds), earlier=earlier)
