"""The last sign of life of a run whose record is unfinished, and what it says of how the run ended."""

import time

from msgspec import Struct
from msgspec.structs import replace

from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.model import Record, Verdict
from leakrepro.units import MIB, format_duration, format_size

SAFE_SHARE = 0.9  # of the memory that there was. A job that is stopped there leaves room to save its record.


class Heartbeat(Struct, kw_only=True, omit_defaults=True):
    time: float  # since 1970
    seconds: float  # of the run
    # These three are of the cgroup that has least room, without cache that the kernel can drop.
    held_bytes: int | None = None
    limit_bytes: int | None = None
    room_bytes: int | None = None  # swap included
    at_limit_since: float | None = None  # It has no room left, or will have none before the next reading.
    kernel_killed: bool = False  # The kernel has just killed one of the job's processes for lack of memory.
    signal: str | None = None  # the one that asked the job to end
    file: str = ""  # tells the file that was written from a copy, and from its view on another machine

    @property
    def shows_no_memory(self) -> bool:
        """A job that was asked to end gets SIGKILL after a while, however much memory it has."""
        return self.kernel_killed or (self.at_limit_since is not None and self.signal is None)


class IfKilled(Struct, kw_only=True):
    """The same readings as the unfinished record has, judged as if memory had then run out."""

    record: Record
    until_seconds: float | None = None  # If the limit is reached later than this, it is by a climb that it did not see.


def while_running(record: Record, beat: Heartbeat, is_certain: bool) -> Record:
    if is_certain:
        return replace(record, running=True)
    age = format_duration(max(0.0, time.time() - beat.time))
    return replace(record, running=True, ending=f"{record.ending} Its last sign of life was {age} ago{_use(beat)}.")


def after_kill(record: Record, beat: Heartbeat, if_killed: IfKilled | None) -> Record:
    """Return the record of a run whose leakrepro ended without finishing it."""
    age = format_duration(beat.seconds)
    if not beat.shows_no_memory:
        ending = f"Its last sign of life was after {age}{_use(beat)}."
        if beat.signal:
            ending += f" It had been asked to end by {beat.signal}, and leakrepro was killed before it did."
        else:
            ending += " Nothing shows that memory ran out. leakrepro was killed, or this is a copy of an earlier save."
        return replace(record, running=False, ending=ending)
    reached = beat.at_limit_since or beat.seconds
    if if_killed and reached <= (if_killed.until_seconds or reached):
        record = if_killed.record
    elif _had_foretold(record, reached):
        verdict = replace(record.verdict, steps_to_limit=None, seconds_to_limit=None)
        record = replace(record, verdict=verdict, host_verdict=record.host_verdict and verdict)
    else:
        record = _with_unseen_climb(record)
    if beat.kernel_killed:
        ending = f"The kernel killed one of its processes for lack of memory, and leakrepro was killed after {age}."
    else:
        ending = f"Memory ran out after {age}, and leakrepro was killed with the job{_use(beat)}."
    if cgroup := record.cgroup:
        peak = max(cgroup.peak_bytes, beat.held_bytes or 0)
        record.cgroup = replace(cgroup, peak_bytes=peak, kills=None, killed_job=True)
    ending += f" The rest is as it was saved {format_duration(max(0.0, beat.seconds - record.seconds))} earlier."
    return replace(record, running=False, outcome="out-of-memory", exhausted="cpu", ending=ending)


def _had_foretold(record: Record, reached: float) -> bool:
    """Whether the leak that was saved went on for long enough to take most of the room that was left."""
    verdict = record.verdict
    if not verdict.leaks_memory or verdict != (record.host_verdict or verdict) or verdict.seconds_to_limit is None:
        return False
    return reached - record.seconds >= verdict.seconds_to_limit / 2


def _use(beat: Heartbeat) -> str:
    if beat.held_bytes is None or beat.limit_bytes is None:
        return ""
    return f", when its cgroup held {format_size(beat.held_bytes)} of the {format_size(beat.limit_bytes)} allowed"


def _with_unseen_climb(record: Record) -> Record:
    """What was judged before the climb says nothing of its cause."""
    reason = "It ran out of memory in a climb that was too fast to save, which may be a leak or one large allocation"
    if limit := int(SAFE_SHARE * (record.available_bytes or 0)) // MIB:
        reason += f"; run it again with --memory-limit {limit}MiB, which stops it before the kernel does"
    verdict = Verdict(label="inconclusive", reason=f"{reason}.")
    host = record.host_verdict and verdict
    record = replace(record, parts=[], accounts=[], process_verdicts={}, peak_breakdown=None)
    return replace(record, verdict=verdict, host_verdict=host, diagnosis=Diagnosis())
