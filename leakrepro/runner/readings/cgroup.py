"""Follow the job's cgroup: its use, its limits, and whether it is throttled."""

import logging
from collections.abc import Iterable
from pathlib import Path

from leakrepro.record import layers
from leakrepro.record.cgroup import Cgroup
from leakrepro.runner import linux
from leakrepro.units import format_size

_log = logging.getLogger(__name__)

FINDING_SECONDS = 2.0  # A limit can be changed while the job runs, and a launcher can move the job to another group.
TELL_THROTTLED_SECONDS = 1.0


class CgroupReader:
    def __init__(self, pid: int | None, root: Path = Path("/")) -> None:
        """`pid` is None for a job that starts in this process's group. Tests give a made-up `root`."""
        self._root, self._pid = root, pid
        self.groups = linux.find_cgroups(pid, root)
        self._found_at = self._read_at = self._throttled = 0.0
        self._uses = self.groups.read() if self.groups else []
        self._peak = 0

    def follow(self, seconds: float, pid: int) -> None:
        """Take the groups of `pid`, which is the job's largest process."""
        if pid == self._pid and seconds < self._found_at + FINDING_SECONDS:
            return
        self._pid, self._found_at = pid, seconds
        # A process that is ending is no longer listed in its group.
        if (found := linux.find_cgroups(pid, self._root)) and not linux.is_dying(pid):
            if self.groups and found.folder != self.groups.folder:
                self._peak = 0
            self.groups = found

    def sample(self, seconds: float) -> dict[str, int]:
        """Return the layers for a row of the timeline."""
        uses = self.groups.read() if self.groups else []
        if not uses:
            return {}
        for use, earlier in zip(uses, self._uses, strict=False):
            if use.is_throttled(earlier):
                self._note_throttling(seconds - self._read_at, use.high or 0)
                break
        self._uses, self._read_at = uses, seconds
        shown = self._tightest()
        self._peak = max(self._peak, shown.held)
        return {layers.CGROUP: shown.held, layers.CGROUP_CACHE: shown.cache}

    def _tightest(self) -> linux.GroupUse:
        """Of two groups with the same limit, the outer one holds more, and so meets it first."""
        return min(reversed(self._uses), key=lambda use: _lowest([use.limit, use.high]) or 0)

    def _note_throttling(self, seconds: float, high: int) -> None:
        # A throttled job can crawl for days and never end, so this cannot wait for the summary.
        if self._throttled < TELL_THROTTLED_SECONDS <= self._throttled + seconds:
            _log.warning(
                "leakrepro: The kernel is slowing this job down, because its cgroup has reached memory.high, which is "
                "%s. Raise that limit, or make the job use less.",
                format_size(high),
            )
        self._throttled += seconds

    def summary(self, kills: int | None, killed_job: bool) -> Cgroup | None:
        if not (self.groups and self._uses):
            return None
        return Cgroup(
            version=self.groups.version,
            limit_bytes=_lowest(use.limit for use in self._uses),
            high_bytes=_lowest(use.high for use in self._uses),
            peak_bytes=max(self._peak, self._tightest().held),
            kills=kills,
            killed_job=killed_job,
            throttled_seconds=round(self._throttled, 1) if self._throttled >= TELL_THROTTLED_SECONDS else 0.0,
        )


def _lowest(limits: Iterable[int | None]) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)
