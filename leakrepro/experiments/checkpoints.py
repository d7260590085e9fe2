"""Save a long run's record while it goes on, and warn once if it is on course to run out of memory."""

import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path

from leakrepro.errors import LeakreproError
from leakrepro.files import write_atomically
from leakrepro.record.model import Record
from leakrepro.record.storage import encode, note_latest
from leakrepro.runner.results.phases import Part

FIRST_SECONDS, LONGEST_GAP_SECONDS = 5, 30
CALM_GAP = 3  # After a stable verdict, the next checkpoint waits this many times the length of the run so far.
# If memory runs out later than this, the job will probably have ended, and a warning would only be noise.
HORIZON_SECONDS = 14 * 24 * 3600


class Checkpoints:
    """Judges and saves in a thread of its own, so that the supervisor can enforce the memory limit meanwhile."""

    def __init__(
        self,
        path: Path,
        judge: Callable[[list[Part]], Record],
        warn: Callable[[Record, Path], None] | None,
        on_saved: Callable[[Record], None] | None = None,
    ) -> None:
        self._path, self._judge, self._warn, self._on_saved = path, judge, warn, on_saved
        self._started = time.monotonic()
        self._due = self._started + FIRST_SECONDS
        self._saving: threading.Thread | None = None
        self._was_on_course = False

    def offer(self, parts_so_far: Callable[[], list[Part]]) -> None:
        now = time.monotonic()
        if now < self._due or (self._saving and self._saving.is_alive()):
            return
        self._due = now + min(LONGEST_GAP_SECONDS, now - self._started)
        self._saving = threading.Thread(target=self._save, args=[parts_so_far()])
        self._saving.start()

    def finish(self) -> None:
        """Wait for the checkpoint that is being saved. Call this before the final record is saved."""
        if self._saving:
            self._saving.join()

    def _save(self, parts: list[Part]) -> None:
        record = self._judge(parts)
        with contextlib.suppress(OSError, LeakreproError):  # the final record reports a path that has gone bad
            write_atomically(self._path, encode(record), private=True)
            note_latest(self._path)
        if record.verdict.label == "stable":  # Judging is the supervisor's largest cost, and nothing is at stake yet.
            self._due = time.monotonic() + min(LONGEST_GAP_SECONDS, CALM_GAP * record.seconds)
        left = seconds_left(record)
        # Loading data looks like a leak for a while, so wait for a second checkpoint, unless there is no time for one.
        if self._warn and left is not None and (self._was_on_course or left < 2 * record.seconds):
            warn, self._warn = self._warn, None
            with contextlib.suppress(OSError):
                warn(record, self._path)
        self._was_on_course = left is not None
        if self._on_saved:
            self._on_saved(record)


def seconds_left(record: Record) -> float | None:
    """Return the seconds until memory runs out.

    It is None if that is not expected, or if the loop, --steps or --timeout will end the run first.
    """
    verdict, settings = record.verdict, record.settings
    left = verdict.seconds_to_limit
    if left is None or left > HORIZON_SECONDS or not (verdict.leaks_memory or verdict.limit_bytes):
        return None
    if settings.timeout_seconds is not None and record.seconds + left > settings.timeout_seconds:
        return None
    last_step = min(filter(None, [settings.steps, record.planned_steps]), default=None)
    return None if last_step and record.steps + (verdict.steps_to_limit or 0) > last_step else left
