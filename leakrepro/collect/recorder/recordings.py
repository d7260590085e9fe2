"""Keep each process's table open, so that it outlives even a process that is killed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from leakrepro.collect import events
from leakrepro.collect.mentions import Sources
from leakrepro.collect.streams import Line, Reporter
from leakrepro.record.allocations import AllocationStack, Recording

if TYPE_CHECKING:
    from leakrepro.collect.recorder.stacks import Sums

MAX_OPEN = 256
MAX_ENDED = 16  # A table takes memory for as long as it is open, so only the largest of these are kept.
_FILE_NAME = "/memfd:leakrepro-recorder"


@dataclass
class _Read:
    times: Any
    peak_time: float
    sums: "Sums"
    last_sampled: dict[Line, float]


@dataclass
class _Open:
    descriptor: int
    event: events.RecordingStarted
    read: _Read | None = None


class Recordings:
    def __init__(self, started: float, sources: Sources) -> None:
        self._started, self._sources = started, sources
        self._open: dict[int, _Open] = {}

    def open(self, event: events.RecordingStarted) -> None:
        """A process that has ended already, or that this user may not read, gets no stacks."""
        self._close(event.pid)
        if event.descriptor is None:
            return
        ended = [pid for pid in self._open if not os.path.exists(f"/proc/{pid}")]
        for pid in sorted(ended, key=lambda pid: -os.fstat(self._open[pid].descriptor).st_blocks)[MAX_ENDED:]:
            self._close(pid)
        path = f"/proc/{event.pid}/fd/{event.descriptor}"
        try:
            if len(self._open) < MAX_OPEN and os.readlink(path).startswith(_FILE_NAME):
                self._open[event.pid] = _Open(os.open(path, os.O_RDONLY), event)
        except OSError:
            pass

    def _close(self, pid: int) -> None:
        if pid in self._open:
            os.close(self._open.pop(pid).descriptor)

    def __del__(self) -> None:
        for pid in list(self._open):
            self._close(pid)

    def forget_readings(self) -> None:
        """Each table is read once for all the parts of a run. Call this before the run is put together again."""
        for table in self._open.values():
            table.read = None

    def stacks_of(
        self, pid: int, reporters: Mapping[int, Reporter], with_workers: bool
    ) -> tuple[Recording | None, list[AllocationStack]]:
        if pid not in self._open:
            return None, []
        from leakrepro.collect.recorder import stacks  # It imports NumPy, which a watched command should not wait for.

        own = self._read(pid, reporters)
        entries = list(own.sums.items())
        for worker in self._open if with_workers else ():
            if worker != pid and worker in reporters and reporters[worker].is_worker:
                entries += _beside(self._read(worker, reporters), own).items()
        seconds = [round(time - self._started, 4) for time in own.times.tolist()]
        recording = Recording(seconds=seconds, peak_seconds=round(own.peak_time - self._started, 4))
        has_ended = pid in reporters and reporters[pid].has_said_goodbye
        sums = stacks.condensed(stacks.add_up(entries))
        return recording, stacks.describe(sums, self._sources, self._started, has_ended)

    def highest_bytes(self, pid: int, reporters: Mapping[int, Reporter]) -> float:
        """The most that its work kept for any length of time, without its imports."""
        sums = self._read(pid, reporters).sums if pid in self._open else {}
        return sum(amount.sizes[1] for key, amount in sums.items() if key.kind != "import")

    def last_sampled(self, pid: int, reporters: Mapping[int, Reporter]) -> dict[Line, float]:
        times = self._read(pid, reporters).last_sampled if pid in self._open else {}
        return {line: time - self._started for line, time in times.items()}

    def _read(self, pid: int, reporters: Mapping[int, Reporter]) -> _Read:
        from leakrepro.collect.recorder.stacks import last_sampled, sums_of
        from leakrepro.collect.recorder.table import Table

        opened = self._open[pid]
        if opened.read is None:
            table = Table(opened.descriptor)
            own_files = frozenset(opened.event.scenarios).union(*(reporter.cells for reporter in reporters.values()))
            sums = sums_of(table, opened.event.folders, own_files)
            opened.read = _Read(
                table.times, table.peak_time, sums, last_sampled(table, opened.event.folders, own_files)
            )
        return opened.read


def _beside(worker: _Read, main: _Read) -> "Sums":
    """A worker's stacks at the main process's times. They have nothing before it began, or once it had ended."""
    gap = max(1.0, 2 * float(worker.times[-1] - worker.times[-2:][0]))
    is_alive = (main.times >= worker.times[0]) & (main.times <= worker.times[-1] + gap)
    cells = (worker.times.searchsorted(main.times, side="right") - 1).clip(0)
    return {
        key._replace(in_workers=True): replace(
            amount, curves=amount.curves[:, cells] * is_alive, peak=amount.peak * bool(is_alive[-1])
        )
        for key, amount in worker.sums.items()
    }
