"""Split a watched command into the parts that are judged apart: its phases, its scripts and its workers."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro.collect.curves import interpolate
from leakrepro.collect.stream_choice import main_stream, phases_besides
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
    lines: Sequence[Line] = ()  # the user's lines on the stack at its last reading, outermost first
    trains: bool = False  # whether its steps are an optimizer's
    runs_model: bool = False
    survey: Survey | None = None  # It covers the whole run, so only the first part has it.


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
    streams = {pid: stream for pid, reporter in reporters.items() if (stream := main_stream(reporter))}
    if not streams:
        first = next(iter(reporters.values()), Reporter())
        return [Part(run.measurement(None), _with_script(command, first))]

    # Of the processes whose steps are the most trusted, the one that did most leads. Those that did a quarter as much
    # are main parts too.
    distrust = {pid: _distrust(reporters[pid], stream) for pid, stream in streams.items()}
    least_distrust = min(distrust.values())
    peers = [stream for pid, stream in streams.items() if distrust[pid] == least_distrust]
    leader = max(peers, key=_extent)
    mains = [stream for stream in peers if _extent(stream) >= _extent(leader) / 4]
    parts = [_part(run, command, stream, "main") for stream in mains]
    for pid, reporter in reporters.items():
        own = streams.get(pid)
        if own is not None and own in mains:
            parts += _other_phases(run, command, own)
        elif own is not None and own.name == "requests":
            parts.append(_part(run, command, own, "worker"))
        elif samples := _worker_samples(reporter, leader):
            measurement = run.measurement(leader, worker=(pid, samples))
            parts.append(Part(measurement, _with_script(command, reporters[leader.pid]), "worker"))
        elif own is not None and not reporter.is_worker:
            parts.append(_part(run, command, own, "script"))
            parts += _other_phases(run, command, own)
    return parts


def _distrust(reporter: Reporter, stream: Stream) -> tuple[int, bool, bool, bool]:
    """Return a key that is lowest for the stream that is most likely to count the command's real work."""
    loop = reporter.loop(stream)
    return stream.rank, not loop.runs_model, reporter.source_of(stream) == "time", not loop.where


def _extent(stream: Stream) -> float:
    """Return how much work a stream did. For a server that is its requests, since it may have been idle for long."""
    return stream.steps if stream.name == "requests" else stream.duration


def _part(run: EndedRun, command: CommandRun, stream: Stream, role: Role) -> Part:
    reporter = run.supervisor.collector.reporters[stream.pid]
    path, line = stream.loop_at or (stream.lines[-1] if stream.lines else ("", 0))
    if not path and reporter.script:
        path = reporter.script.path
    where = path.rpartition("/")[2] + (f":{line}" if line else "")
    trains = stream.name in _TRAINING_HOOKS
    runs_model = trains or stream.name == "batches" or reporter.loop(stream).runs_model
    # A process that is spawned from a package's __main__.py has no script, so it takes the one that began the run.
    first = next(iter(run.supervisor.collector.reporters.values()))
    command = _with_script(command, first if reporter.script is None and reporter.is_worker else reporter)
    return Part(run.measurement(stream), command, role, where, stream.lines, trains, runs_model)


def _other_phases(run: EndedRun, command: CommandRun, main: Stream) -> Iterator[Part]:
    reporter = run.supervisor.collector.reporters[main.pid]
    for phase in phases_besides(reporter, main):
        # The last stretch of a hook's steps is the end of the main stream, and is judged as that.
        if phase not in main.phases[-1:]:
            yield _part(run, command, phase, "later" if phase.first_second > main.last_second else "earlier")


def _worker_samples(reporter: Reporter, leader: Stream) -> Curve | None:
    """Return a process's readings, each with the number of steps that the main process had taken by then.

    Return None if it did not run beside the main process for long enough to be judged.
    """
    curve = reporter.timed.build()
    rows = [row for row, at in enumerate(curve.seconds) if leader.first_second <= at <= leader.last_second]
    if len(rows) < ENOUGH_STEPS or curve.seconds[rows[-1]] - curve.seconds[rows[0]] < LASTING_WORKER * leader.duration:
        return None
    # A worker that waits for its next task has no temporaries, so far smaller leaks show in those readings.
    depths = curve.counters.pop(USER_FRAMES)
    shallowest = min(depths[row] or 0 for row in rows)
    idle = [row for row in rows if depths[row] == shallowest]
    curve = curve.only(idle if len(idle) >= 2 * ENOUGH_STEPS else rows)
    steps = leader.curve.build()
    return replace(curve, step=list(map(int, interpolate(curve.seconds, steps.seconds, steps.step))))


def _with_script(command: CommandRun, reporter: Reporter) -> CommandRun:
    script = reporter.script
    if script is None:
        return command
    digest = hashlib.sha256(script.source.encode()).hexdigest() if script.source else ""
    return replace(
        command, script=script.path, script_argv=script.arguments, source=script.source, source_sha256=digest
    )
