"""Read how close the job is to its cgroup's limit, often enough to have seen it get there.

Kubernetes has the kernel kill every process of a container at once, so there is no chance to look afterwards.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro.record.heartbeat import Heartbeat
from leakrepro.runner import linux
from leakrepro.units import GIB, MIB

# The gap between two readings, in seconds, is such that a job which fills memory this fast cannot get there unseen.
SHORTEST_GAP, LONGEST_GAP = 0.005, 0.5
FASTEST_FILL = 8 * GIB  # bytes a second
TIME_SHARE = 0.02  # of a core. A reading costs more on a machine with many cores.
# With this little room, a job is at its limit. The kernel's counts are no more exact, and it cannot drop all cache.
SLACK_BYTES, SLACK_SHARE = 8 * MIB, 0.001
LATE_SECONDS = 0.1  # The next reading can be this late, while the kernel looks for memory to reclaim.
FREEING_SECONDS = 0.5  # The largest process is killed first, so its memory may be seen to go before the rest are.
RECENT_SECONDS = 30
LEVEL_SECONDS = 2  # A climb is over once no room has been lost for this long.


class Moment(NamedTuple):
    """What the supervisor knows of the job."""

    seconds: float
    groups: linux.Cgroups | None
    signal: str | None  # the one that asked the job to end
    kernel_killed: bool


class Outlook(NamedTuple):
    limit: int
    least_room: int  # lately
    climb: int  # how much room was lost since it last held level or gained some
    pace: float  # of that climb, in bytes a second


class Approach:
    """Decides from successive readings of the room whether the limit has been reached."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, int]] = deque()  # pairs of a time and the room
        self._survived: deque[tuple[float, int]] = deque()  # those of them after which memory was given back
        self._low = math.inf  # the least room since the last of those

    def is_at_limit(self, seconds: float, room: int, limit: int, gap: float) -> bool:
        slack = max(SLACK_BYTES, SLACK_SHARE * limit)
        then, earlier = next((pair for pair in reversed(self._recent) if seconds - pair[0] >= gap), (-math.inf, room))
        self._remember(seconds, room, slack)
        if room <= slack:
            return True
        if room > (earlier - room) / (seconds - then) * (gap + LATE_SECONDS):
            return False
        # Each step of a healthy job climbs fast too, but only to where it has been before.
        least = min((low for _, low in self._survived), default=math.inf)
        return room < least - slack or least <= slack

    def _remember(self, seconds: float, room: int, slack: float) -> None:
        self._recent.append((seconds, room))
        if room > self._low + slack:
            self._survived.append((seconds, int(self._low)))
            self._low = room
        self._low = min(self._low, room)
        for readings in (self._recent, self._survived):
            while readings and readings[0][0] < seconds - RECENT_SECONDS:
                readings.popleft()

    def recent(self) -> list[tuple[float, int]]:
        return list(self._recent)


class Vitals:
    """`read` is called from a thread of its own, so a busy supervisor does not delay it."""

    def __init__(self, now: Callable[[], Moment]) -> None:
        self._now = now
        self._approach = Approach()
        self.latest = Heartbeat(time=time.time(), seconds=0.0)
        self._kills: int | None = None  # in the cgroup, when it last reached its limit
        self._last_at_limit = -math.inf
        self.gap = LONGEST_GAP  # until the next reading

    def read(self) -> Heartbeat:
        began, now = time.thread_time(), self._now()
        beat = Heartbeat(time=round(time.time(), 3), seconds=round(now.seconds, 3))
        if now.groups and now.groups.has_limit:
            uses = [use for use in now.groups.read() if use.limit is not None]
            # A cgroup with no memory left may not even let a file be opened. The last reading then stands.
            beat = replace(self.latest, time=beat.time, seconds=beat.seconds)
            if uses:
                self._note_use(beat, now.groups, min(uses, key=lambda use: use.room or 0), time.thread_time() - began)
        else:
            self.gap = LONGEST_GAP
        beat.signal, beat.kernel_killed = now.signal, now.kernel_killed
        self.latest = beat
        return beat

    def _note_use(self, beat: Heartbeat, groups: linux.Cgroups, use: linux.GroupUse, cost_seconds: float) -> None:
        room = use.room or 0
        self.gap = min(LONGEST_GAP, max(SHORTEST_GAP, room / FASTEST_FILL, cost_seconds / TIME_SHARE))
        beat.limit_bytes, beat.room_bytes = use.limit, room
        if self._approach.is_at_limit(beat.seconds, room, use.limit or 0, self.gap):
            if beat.at_limit_since is None:
                beat.at_limit_since, self._kills = beat.seconds, groups.count_kills()
            beat.held_bytes, self._last_at_limit = max(use.held, beat.held_bytes or 0), beat.seconds
        elif beat.seconds > self._last_at_limit + FREEING_SECONDS or groups.count_kills() == self._kills:
            beat.at_limit_since, beat.held_bytes = None, use.held

    def outlook(self) -> Outlook | None:
        limit, readings = self.latest.limit_bytes, self._approach.recent()
        if limit is None or not readings:
            return None
        last_second, last_room = readings[-1]
        began, room_then = readings[-1]
        for seconds, room in reversed(readings):
            if room > room_then + SLACK_BYTES:
                began, room_then = seconds, room
            elif seconds < began - LEVEL_SECONDS:
                break
        climb = room_then - last_room
        pace = climb / (last_second - began) if last_second > began else 0.0
        return Outlook(limit, min(room for _, room in readings), climb, pace)
