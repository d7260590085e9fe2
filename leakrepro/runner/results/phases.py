"""Split a watched command into the parts that are judged apart: its phases, its scripts and its workers."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro.collect.curves import interpolate
from leakrepro.collect.streams import ENOUGH_STEPS, USER_FRAMES, Line, Reporter, Stream
from leakrepro.record.model import CommandRun, Curve, Measurement, Role
from leakrepro.record.survey import Survey
from leakrepro.runner.results.assembly import EndedRun
from leakrepro.runner.results.survey import survey_of
from leakrepro.runner.results.unmeasured import why_unmeasured

_TRAINING_HOOKS = ("optimizer", "keras")
# Workers that are replaced give their memory back, so one is judged only if it lives for this share of the main loop.
LASTING_WORKER = 0.5


class Part(NamedTuple):
    """The run as one process, or one stretch of its work, saw it."""

    measurement: Measurement
    command: CommandRun
    role: Role = "main"
    where: str = ""  # FILE:LINE, or a script's name
    lines: Sequence[Line] = ()  # on the stack at its last reading, outermost first
    trains: bool = False  # its steps are an optimizer's
    runs_model: bool = False
    survey: Survey | None = None  # of the whole run; only the first part has it


# Called often while a run goes on, with a way to get its parts as they stand.
OnCheckpoint = Callable[[Callable[[], list[Part]]], None]


def split_run(run: EndedRun, command: CommandRun) -> list[Part]:
    """The main parts come first: one for each process that did the main work, such as each rank."""
    run.supervisor.collector.recordings.forget_readings()
    first, *rest = _parts_of(run, command)
    unmeasured = why_unmeasured(run, command, [part.measurement for part in (first, *rest) if part.role == "main"])
    for part in (first, *rest):
        part.measurement.unmeasured = unmeasured
    return [first._replace(survey=survey_of(run)), *rest]


def _parts_of(run: EndedRun, command: CommandRun) -> list[Part]:
    reporters = run.supervisor.collector.reporters
    works = [(reporter, stream) for reporter in reporters.values() if (stream := reporter.main_stream())]
    if not works:
        return [Part(run.measurement(None), _with_script(command, next(iter(reporters.values()), Reporter())))]

    def standing(reporter: Reporter, stream: Stream) -> tuple[int, bool, bool, bool]:
        loop = reporter.loop(stream)
        return stream.rank, not loop.runs_model, reporter.source_of(stream) == "time", not loop.where

    best = min(standing(*work) for work in works)
    peers = [stream for reporter, stream in works if standing(reporter, stream) == best]
    leader = max(peers, key=_extent)
    mains = [stream for stream in peers if _extent(stream) >= _extent(leader) / 4]
    parts = [_part(run, command, stream, "main") for stream in mains]
    for pid, reporter in reporters.items():
        own = reporter.main_stream()
        if own is not None and own not in mains and own.name == "requests":
            parts.append(_part(run, command, own, "worker"))
        elif own not in mains and (samples := _beside(reporter, leader)):
            led = run.measurement(leader, worker=(pid, samples))
            parts.append(Part(led, _with_script(command, reporters[leader.pid]), "worker"))
        elif own is not None and (own in mains or not reporter.is_worker):
            parts += [] if own in mains else [_part(run, command, own, "script")]
            parts += _other_phases(run, command, own)
    return parts


def _extent(stream: Stream) -> float:
    """A server's time may have been idle."""
    return stream.steps if stream.name == "requests" else stream.duration


def _part(run: EndedRun, command: CommandRun, stream: Stream, role: Role) -> Part:
    reporter = run.supervisor.collector.reporters[stream.pid]
    path, line = stream.loop_at or (stream.lines or [("", 0)])[-1]
    path = path or (reporter.script.path if reporter.script else "")
    where = path.rpartition("/")[2] + (f":{line}" if line else "")
    trains = stream.name in _TRAINING_HOOKS
    runs_model = trains or stream.name == "batches" or reporter.loop(stream).runs_model
    return Part(run.measurement(stream), _with_script(command, reporter), role, where, stream.lines, trains, runs_model)


def _other_phases(run: EndedRun, command: CommandRun, main: Stream) -> Iterator[Part]:
    reporter = run.supervisor.collector.reporters[main.pid]
    for phase in reporter.phases_besides(main):
        # The last stretch of a hook's steps is the end of the main stream, and is judged as that.
        if phase not in main.phases[-1:]:
            yield _part(run, command, phase, "later" if phase.first_second > main.last_second else "earlier")


def _beside(reporter: Reporter, leader: Stream) -> Curve | None:
    """A process's readings, each with the number of steps that the main process had taken by then."""
    curve = reporter.timed.build()
    rows = [row for row, at in enumerate(curve.seconds) if leader.first_second <= at <= leader.last_second]
    if len(rows) < ENOUGH_STEPS or curve.seconds[rows[-1]] - curve.seconds[rows[0]] < LASTING_WORKER * leader.duration:
        return None
    # A worker that waits for its next task has no temporaries, so those readings show far smaller leaks.
    depths = curve.counters.pop(USER_FRAMES)
    idle = [row for row in rows if depths[row] == min(depths[row] or 0 for row in rows)]
    steps, curve = leader.curve.build(), curve.only(idle if len(idle) >= 2 * ENOUGH_STEPS else rows)
    return replace(curve, step=list(map(int, interpolate(curve.seconds, steps.seconds, steps.step))))


def _with_script(command: CommandRun, reporter: Reporter) -> CommandRun:
    script = reporter.script
    if script is None:
        return command
    digest = hashlib.sha256(script.source.encode()).hexdigest() if script.source else ""
    return replace(
        command, script=script.path, script_argv=script.arguments, source=script.source, source_sha256=digest
    )
