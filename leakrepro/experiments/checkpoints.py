"""Save a long run's record while it goes on, and warn once if it is on course to run out of memory."""

import contextlib
import threading
import time
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import asdict

from leakrepro import __version__
from leakrepro.errors import LeakreproError
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.heartbeat import IfKilled
from leakrepro.record.model import FORMAT, Record, Verdict
from leakrepro.record.running import RunningFile
from leakrepro.record.storage import claim_destination, note_latest
from leakrepro.runner.readings.vitals import Outlook, Vitals
from leakrepro.runner.results.checkpoints import as_if_killed
from leakrepro.runner.results.phases import Part
from leakrepro.units import MIB

FIRST_SECONDS, LONGEST_GAP_SECONDS = 5, 30
CALM_GAP = 3  # After a stable verdict, the next checkpoint waits this many times the length of the run so far.
# If memory runs out later than this, the job will probably have ended, and a warning would only be noise.
HORIZON_SECONDS = 14 * 24 * 3600
# A checkpoint is also due whenever the room in the job's cgroup has halved, down to this much. Judging needs some too.
LEAST_ROOM = 32 * MIB
LAST_SHARE = 0.05  # of the limit. Whatever takes only this much more is not why memory runs out.
LATE_SECONDS = 2  # A climb may reach the limit this much later than its pace foretells, and still be the same one.
HEARTBEAT_SECONDS = 1


class Checkpoints:
    """Judges and saves in a thread of its own, so that the supervisor can enforce the memory limit meanwhile."""

    def __init__(
        self,
        path: Path,
        judge: Callable[[list[Part]], Record],
        warn: Callable[[Record, Path], None] | None,
        on_saved: Callable[[Record], None] | None = None,
    ) -> None:
        self._file, self._judge, self._warn, self._on_saved = RunningFile(path), judge, warn, on_saved
        self._started = time.monotonic()
        self._due = self._started + FIRST_SECONDS
        self._saving: threading.Thread | None = None
        self._beating: threading.Thread | None = None
        self._closed = threading.Event()
        self._rooms: list[tuple[float, int]] = []  # the time of each recent checkpoint, and the cgroup's room then
        self._was_on_course = False

    def claim(self) -> Path:
        """Return where the record will be, which is another path if another run is using the first."""
        self._file = claim_destination(self._file.path)
        return self._file.path

    def offer(self, parts_so_far: Callable[[], list[Part]], vitals: Vitals) -> None:
        now = time.monotonic()
        if self._beating is None:
            self._file.beat(vitals.read())
            self._beating = threading.Thread(target=self._beat, args=[vitals], daemon=True)
            self._beating.start()
            self._start(now, vitals, self._write, _unjudged(parts_so_far()[0]))
        if (self._saving and self._saving.is_alive()) or not (now >= self._due or self._has_halved(vitals)):
            return
        if now >= self._due:
            self._due = now + min(LONGEST_GAP_SECONDS, now - self._started)
        self._start(now, vitals, self._save, parts_so_far(), vitals.outlook())

    def finish(self) -> None:
        """Wait for the checkpoint that is being saved. Call this before the final record is saved."""
        if self._saving:
            self._saving.join()

    def close(self) -> None:
        """Call this after the final record is saved, since leakrepro can still be killed while it judges."""
        self.finish()
        self._closed.set()
        if self._beating:
            self._beating.join()
        self._file.close()

    def _start(self, now: float, vitals: Vitals, work: Callable[..., None], *arguments: object) -> None:
        if (room := vitals.latest.room_bytes) is not None:
            self._rooms = [*(pair for pair in self._rooms if pair[0] > now - LONGEST_GAP_SECONDS), (now, room)]
        self._saving = threading.Thread(target=work, args=arguments)
        self._saving.start()

    def _has_halved(self, vitals: Vitals) -> bool:
        """Only a new low counts, or each step of a job that rises and falls would be saved."""
        room, least = vitals.latest.room_bytes, min((room for _, room in self._rooms), default=0)
        return room is not None and LEAST_ROOM <= room < least / 2

    def _beat(self, vitals: Vitals) -> None:
        """Write each heartbeat that tells something new, and one a second."""
        written = vitals.latest
        while not self._closed.wait(vitals.gap):
            beat = vitals.read()
            has_changed = (beat.shows_no_memory, beat.signal) != (written.shows_no_memory, written.signal)
            has_risen = beat.shows_no_memory and (beat.held_bytes or 0) > (written.held_bytes or 0)
            if has_changed or has_risen or abs(beat.time - written.time) >= HEARTBEAT_SECONDS:
                self._file.beat(beat)
                written = beat

    def _write(self, record: Record, if_killed: IfKilled | None = None) -> None:
        with contextlib.suppress(OSError, LeakreproError):  # the final record reports a path that has gone bad
            self._file.save(record, if_killed)
            note_latest(self._file.path)

    def _if_killed(self, parts: list[Part], record: Record, outlook: Outlook | None) -> IfKilled | None:
        """Judge the run as if memory had run out, if it has shown enough of the climb that would take it there."""
        if outlook is None:
            return None
        verdict = record.host_verdict or record.verdict
        leaked = (verdict.growth_bytes or 0) if verdict.leaks_memory or verdict.limit_bytes else 0
        if outlook.least_room <= max(LAST_SHARE * outlook.limit, leaked):
            return IfKilled(record=self._judge(as_if_killed(parts)))
        if not outlook.pace or outlook.least_room > 2 * outlook.climb:
            return None
        killed = self._judge(as_if_killed(parts))
        # The first steps of a fast leak look like one large piece of work, so that takes more of the climb to tell.
        if killed.verdict.label == "oversized" and 2 * outlook.least_room > outlook.climb:
            return None
        until = record.seconds + 2 * outlook.least_room / outlook.pace + LATE_SECONDS
        return IfKilled(record=killed, until_seconds=until)

    def _save(self, parts: list[Part], outlook: Outlook | None) -> None:
        record = self._judge(parts)
        self._write(record, self._if_killed(parts, record, outlook))
        if record.verdict.label == "stable":  # Judging is the supervisor's largest cost, and nothing is at stake yet.
            self._due = time.monotonic() + min(LONGEST_GAP_SECONDS, CALM_GAP * record.seconds)
        left = seconds_left(record)
        # Loading data looks like a leak for a while, so wait for a second checkpoint, unless there is no time for one.
        if self._warn and left is not None and (self._was_on_course or left < 2 * record.seconds):
            warn, self._warn = self._warn, None
            with contextlib.suppress(OSError):
                warn(record, self._file.path)
        self._was_on_course = left is not None
        if self._on_saved:
            self._on_saved(record)


def _unjudged(part: Part) -> Record:
    """The first record only says that the run began. It needs none of the analysis, which is slow to import."""
    return Record(
        **asdict(part.measurement),
        format=FORMAT,
        leakrepro=__version__,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        command=part.command,
        verdict=Verdict(label="inconclusive", reason="It had only just started; let it run longer."),
        diagnosis=Diagnosis(),
    )


def seconds_left(record: Record) -> float | None:
    """Return the seconds until memory runs out, if that is soon enough to warn of."""
    left = record.seconds_left
    return left if left is not None and left <= HORIZON_SECONDS else None
