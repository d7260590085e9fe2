"""Keep each process's table open, so that it can be read even after the process has been killed."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from leakrepro.collect import events
from leakrepro.collect.streams import Line, Reporter
from leakrepro.probe.program.owners import Owners
from leakrepro.record.allocations import AllocationStack, Moment, Recording
from leakrepro.source.files import Sources

if TYPE_CHECKING:
    from leakrepro.collect.recorder.stacks import Sums

MAX_OPEN = 256
MAX_ENDED = 16  # An open table takes memory. So of the processes that have ended, only the largest tables are kept.
_FILE_NAME = "leakrepro-recorder"


class TableAccess(NamedTuple):
    """How to reach another process's table. The runner provides this, so that nothing here reads a process."""

    # This takes a process's id, its descriptor and the file's name. It returns a descriptor of our own, or None.
    open_file: Callable[[int, int, str], int | None]
    process_exists: Callable[[int], bool]


@dataclass
class _Reading:
    times: Any  # a NumPy array, with the time of each point of the curves
    peak_time: float
    sums: "Sums"
    last_sampled: dict[Line, float]
    moments: list[Moment]


@dataclass
class _OpenTable:
    descriptor: int
    owners: Owners
    reading: _Reading | None = None


class Recordings:
    def __init__(self, started: float, sources: Sources, access: TableAccess) -> None:
        self._started, self._sources, self._access = started, sources, access
        self._open: dict[int, _OpenTable] = {}

    def open(self, event: events.RecordingStarted, owners: Owners) -> None:
        """A process that has ended already, or that this user may not read, gets no stacks."""
        self._close(event.pid)
        if event.descriptor is None:
            return
        self._close_smallest_ended()
        if len(self._open) < MAX_OPEN:
            descriptor = self._access.open_file(event.pid, event.descriptor, _FILE_NAME)
            if descriptor is not None:
                self._open[event.pid] = _OpenTable(descriptor, owners)

    def _close_smallest_ended(self) -> None:
        ended = [pid for pid in self._open if not self._access.process_exists(pid)]
        ended.sort(key=lambda pid: -os.fstat(self._open[pid].descriptor).st_blocks)
        for pid in ended[MAX_ENDED:]:
            self._close(pid)

    def _close(self, pid: int) -> None:
        if pid in self._open:
            os.close(self._open.pop(pid).descriptor)

    def __del__(self) -> None:
        for pid in list(self._open):
            self._close(pid)

    def forget_readings(self) -> None:
        """Each table is read once for all the parts of a run. Call this before the run is put together again."""
        for table in self._open.values():
            table.reading = None

    def stacks_of(
        self,
        pid: int,
        reporters: Mapping[int, Reporter],
        with_workers: bool,
        silent_seconds: float | None = None,
        has_steps: bool = True,
    ) -> tuple[Recording | None, list[AllocationStack]]:
        """If the run was cut short, `silent_seconds` is the time from the probe's last look at the stack until then."""
        if pid not in self._open:
            return None, []
        from leakrepro.collect.recorder import pieces, stacks  # A watched command must not wait for NumPy.

        own = self._read(pid, reporters)
        entries = list(own.sums.items())
        if silent_seconds is not None and pid in reporters:
            end = pieces.End(reporters[pid].passes, silent_seconds)
            entries = list(pieces.with_pieces(own.sums, own.times, end, self._sources).items())
        elif not has_steps and pid in reporters and reporters[pid].has_sent_totals:
            freed = pieces.with_freed_pieces(own.sums, own.times, reporters[pid].passes_at_peak, self._sources)
            entries = list(freed.items())
        if with_workers:
            for worker in self._open:
                if worker != pid and worker in reporters and reporters[worker].is_worker:
                    entries += _at_times_of(own, self._read(worker, reporters)).items()
        seconds = [round(time - self._started, 4) for time in own.times.tolist()]
        recording = Recording(
            seconds=seconds, peak_seconds=round(own.peak_time - self._started, 4), moments=own.moments
        )
        has_ended = pid in reporters and reporters[pid].has_sent_totals
        sums = stacks.condensed(stacks.add_up(entries))
        return recording, stacks.describe(sums, self._sources, self._started, has_ended)

    def highest_bytes(self, pid: int, reporters: Mapping[int, Reporter]) -> float:
        """Return the most memory that the process kept for any length of time, without what its imports allocated."""
        sums = self._read(pid, reporters).sums if pid in self._open else {}
        return sum(amount.sizes.highest for key, amount in sums.items() if key.kind != "import")

    def last_sampled(self, pid: int, reporters: Mapping[int, Reporter]) -> dict[Line, float]:
        """Return the second of the run at which each of the user's lines last allocated."""
        times = self._read(pid, reporters).last_sampled if pid in self._open else {}
        return {line: time - self._started for line, time in times.items()}

    def _read(self, pid: int, reporters: Mapping[int, Reporter]) -> _Reading:
        from leakrepro.collect.recorder.moments import moments_of
        from leakrepro.collect.recorder.stacks import last_sampled, sums_of
        from leakrepro.collect.recorder.table import Table

        opened = self._open[pid]
        if opened.reading is None:
            table = Table(opened.descriptor)
            # A kernel's forked workers run its cells too.
            opened.owners.own_files.update(*(reporter.cells for reporter in reporters.values()))
            sums = sums_of(table, opened.owners)
            sampled = last_sampled(table, opened.owners)
            moments = moments_of(table, opened.owners)
            opened.reading = _Reading(table.times, table.peak_time, sums, sampled, moments)
        return opened.reading


def _at_times_of(main: _Reading, worker: _Reading) -> "Sums":
    """Resample a worker's stacks at the main process's times. They are zero before it began and after it ended."""
    # A worker counts as alive for two of its own intervals after its last point, and for at least a second.
    last_interval = float(worker.times[-1] - worker.times[-2]) if len(worker.times) > 1 else 0.0
    gap = max(1.0, 2 * last_interval)
    is_alive = (main.times >= worker.times[0]) & (main.times <= worker.times[-1] + gap)
    cells = (worker.times.searchsorted(main.times, side="right") - 1).clip(0)
    resampled = {}
    for key, amount in worker.sums.items():
        curves = amount.curves[:, cells] * is_alive
        peak = amount.peak if is_alive[-1] else 0.0
        resampled[key._replace(in_workers=True)] = replace(amount, curves=curves, peak=peak)
    return resampled
