"""Tell whether the kernel killed one of the job's processes for lack of memory, and not some other process.

The kernel counts a kill, and then sends the signal. So if the count has risen and all of the job's processes are
still well, the victim was a neighbour.
"""

import math
import signal
import time
from collections.abc import Iterable
from pathlib import Path

from leakrepro.runner import linux

SIGNAL_SECONDS = 0.01  # between the count and the signal, at most
SAME_END_SECONDS = 3  # A run whose first process was the victim is over this soon after that has gone.
AFTERMATH_SECONDS = 10  # A program that loses a process to the kernel takes up to this long to fail.


class KillCounter:
    def __init__(self, groups: linux.Cgroups | None) -> None:
        self._on_machine = linux.kernel_oom_kills()
        self._counts: dict[Path, int] = {}  # by group
        self._alive: set[int] = set()
        self._victims: set[int] = set()  # They can take a while to give their memory back.
        self._last_kill = self._last_victim = -math.inf  # seconds of the run
        self.in_cgroup: int | None = None  # None if the kernel keeps no count for it
        self._count_new(groups)

    def sample(self, seconds: float, groups: linux.Cgroups | None, alive: Iterable[int]) -> None:
        """`alive` are the job's processes, which must have been read before this call."""
        earlier, self._alive = self._alive, set(alive)
        if self._count_new(groups):
            self._last_kill = seconds
            if not any(map(linux.is_dying, earlier | self._alive)):
                time.sleep(SIGNAL_SECONDS)
            self._victims |= set(filter(linux.is_dying, earlier | self._alive))
        if self._victims:
            self._last_victim = seconds
            self._victims = set(filter(linux.process_exists, self._victims))

    def _count_new(self, groups: linux.Cgroups | None) -> int:
        """The machine's count stands in for a group that has none, or that was removed as the job ended."""
        count = groups.count_kills() if groups else None
        if groups and count is not None:
            new = count - self._counts.get(groups.folder, count)
            self._counts[groups.folder], self.in_cgroup = count, (self.in_cgroup or 0) + new
            self._on_machine += new
            return new
        before, self._on_machine = self._on_machine, linux.kernel_oom_kills()
        return max(0, self._on_machine - before)

    def has_just_killed(self, seconds: float) -> bool:
        return seconds - self._last_victim < AFTERMATH_SECONDS

    def explains(self, seconds: float, exit_code: int | None) -> bool:
        """Whether a kill is why a run ended with this status, if the run itself says that a process got SIGKILL."""
        if exit_code in (None, -signal.SIGKILL):  # It may have survived the loss of a worker, long before this.
            return seconds - self._last_victim < SAME_END_SECONDS
        if exit_code == 128 + signal.SIGKILL:
            return self._last_victim > -math.inf
        # A worker can be killed so soon after its start that it was never listed.
        return self._last_victim > -math.inf or seconds - self._last_kill < AFTERMATH_SECONDS
