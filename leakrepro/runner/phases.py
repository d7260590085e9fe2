"""Split a watched command into the parts that are judged apart: its phases, its scripts and its workers."""

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro.record.model import CommandRun, Curve, Measurement, Role
from leakrepro.runner.assembly import EndedRun
from leakrepro.runner.curves import interpolate
from leakrepro.runner.dataflow import Program
from leakrepro.runner.streams import ENOUGH_STEPS, USER_FRAMES, Reporter, Stream

_TRAINING_HOOKS = ("optimizer", "keras")
# Workers that are replaced give their memory back, so one is judged only if it lives for this share of the main loop.
LASTING_WORKER = 0.5


class Part(NamedTuple):
    """The run as one process, or one stretch of its work, saw it."""

    measurement: Measurement
    command: CommandRun
    role: Role = "main"
    where: str = ""  # FILE:LINE, or a script's name
    loads: str | None = None  # the container that it fills for later work to read


# Called often while a run goes on, with a way to get its parts as they stand.
OnCheckpoint = Callable[[Callable[[], list[Part]]], None]


def split_run(run: EndedRun, command: CommandRun) -> list[Part]:
    """The main parts come first: one for each process that did the main work, such as each rank."""
    run.supervisor.collector.recordings.forget_readings()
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


def _part(run: EndedRun, command: CommandRun, stream: Stream, role: Role, loads: str | None = None) -> Part:
    reporter = run.supervisor.collector.reporters[stream.pid]
    path, line = stream.loop_at or (stream.lines or [("", 0)])[-1]
    path = path or (reporter.script.path if reporter.script else "")
    where = path.rpartition("/")[2] + (f":{line}" if line else "")
    return Part(run.measurement(stream), _with_script(command, reporter), role, where, loads)


def _other_phases(run: EndedRun, command: CommandRun, main: Stream) -> Iterator[Part]:
    reporter = run.supervisor.collector.reporters[main.pid]
    phases = reporter.phases_besides(main)
    for phase in phases:
        # The last stretch of a hook's steps is the end of the main stream, and is judged as that.
        if phase not in main.phases[-1:]:
            later = [other for other in (*phases, main) if other.last_second > phase.last_second]
            later = [other for other in later if phase not in other.phases]
            loads = None if phase.name in _TRAINING_HOOKS else _loaded_by(run, phase, later)
            yield _part(run, command, phase, "later" if phase.first_second > main.last_second else "earlier", loads)


def _loaded_by(run: EndedRun, phase: Stream, later: list[Stream]) -> str | None:
    collector = run.supervisor.collector
    places = [place for other in later for place in ([other.loop_at] if other.loop_at else other.lines)]
    if phase.loop_at is None or not places:
        return None
    source = collector.sources
    files = {path for stream in (phase, *later) for path, _ in stream.lines}
    loop = source(phase.loop_at[0]).statement_at(phase.loop_at[1])
    uses = [statement for path, line in places if (statement := source(path).statement_at(line))]
    if loop is None:
        return None
    passed = Program(source(path).tree for path in files | {phase.loop_at[0]}).passed_on(loop, uses)
    # A loop that runs a model may be training, and its list of losses must not excuse whatever else it keeps.
    is_model = phase.name == "batches" or collector.reporters[phase.pid].loop(phase).runs_model
    return None if is_model and not all(passed.values()) else min(filter(passed.get, passed), default=None)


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
