"""Turn what was measured into a record with its verdict and diagnosis."""

from collections.abc import Callable, Sequence
from datetime import datetime, timezone

from msgspec.structs import asdict, replace

from leakrepro import __version__
from leakrepro.analysis.accounts.kinds import Why
from leakrepro.analysis.accounts.ledger import Entry, excuse_of, is_a_small_cache
from leakrepro.analysis.accounts.run import account_for, during, loaded_by, verdict_of
from leakrepro.analysis.accounts.stages import Stage
from leakrepro.analysis.allocations import with_growth
from leakrepro.analysis.bounds import apply_bounds
from leakrepro.analysis.gpu_allocations import with_gpu_growth
from leakrepro.analysis.trend.parts import as_judged, counts, deciding_part, process_alone
from leakrepro.analysis.trend.verdict import GRAVITY, assess
from leakrepro.experiments.explaining import explain
from leakrepro.experiments.judging_gpus import judge_gpus
from leakrepro.messages import accounts as words
from leakrepro.messages.notebook import in_notebook_terms
from leakrepro.messages.verdict import describe_verdict
from leakrepro.record.model import (
    FORMAT,
    CommandRun,
    Device,
    Measurement,
    PartVerdict,
    ProcessCurve,
    Record,
    Role,
    ScenarioRun,
    Verdict,
)
from leakrepro.record.survey import ProcessView, Survey
from leakrepro.runner.results.phases import Part
from leakrepro.source.program import Program

Chooser = Callable[[Sequence[PartVerdict]], int | None]
Verdicts = tuple[Verdict, Verdict | None, Verdict | None]


def judge(measurement: Measurement, device: Device = "cpu") -> Verdict:
    found = assess(measurement, device)
    apply_bounds(found, measurement)
    return describe_verdict(found)


def judge_memories(measurement: Measurement) -> Verdicts:
    """Return the verdicts of the run, the host and the GPU.

    On a GPU, the run's is the graver of the other two. Without a GPU, those two are None.
    """
    host = judge(measurement)
    if measurement.settings.device != "gpu":
        return host, None, None
    gpu = judge_gpus(measurement, lambda on_one_gpu: judge(on_one_gpu, "gpu"))
    return _graver(gpu, host), host, gpu


def _graver(first: Verdict, second: Verdict) -> Verdict:
    return max(first, second, key=lambda verdict: GRAVITY.index(verdict.label))


def make_record(measurement: Measurement, workload: ScenarioRun | CommandRun, role: Role = "main") -> Record:
    """Make the record of a run with one loop of marked steps, such as a scenario. Its verdict needs no accounts."""
    verdicts = judge_memories(as_judged(measurement, role))
    record = _record(measurement, workload, verdicts)
    pids = frozenset(process.pid for process in measurement.processes)
    survey = Survey([ProcessView(measurement)], measurement.processes, pids)
    entries = account_for(survey, [Stage(measurement, verdicts[1] or verdicts[0])], Program({}))
    record.accounts = words.describe_accounts(entries, measurement.cells, measurement.pid)
    return record


def _record(
    measurement: Measurement, workload: ScenarioRun | CommandRun, verdicts: Verdicts, entries: Sequence[Entry] = ()
) -> Record:
    verdict, host, gpu = verdicts
    diagnosis, peak_breakdown = explain(measurement, verdict, workload.info, entries)
    stacks = [*with_growth(measurement, host or verdict), *with_gpu_growth(measurement, gpu or verdict)]
    stacks.sort(key=lambda stack: (-(stack.growth_bytes or 0), -stack.peak_bytes))
    return Record(
        **asdict(replace(measurement, allocations=stacks)),
        format=FORMAT,
        leakrepro=__version__,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        scenario=workload if isinstance(workload, ScenarioRun) else None,
        command=workload if isinstance(workload, CommandRun) else None,
        verdict=verdict,
        host_verdict=host,
        gpu_verdict=gpu,
        diagnosis=diagnosis,
        peak_breakdown=peak_breakdown,
    )


def gravest_record(parts: list[Part], choose: Chooser | None = None) -> Record:
    """Account for all the growth, and return the record of the phase, script, rank or worker whose verdict decides.

    `choose` may pick another, unless that one leaks or is too big.
    """
    verdicts = [_unless_pytests(part, judge_memories(as_judged(part.measurement, part.role))) for part in parts]
    judged = [_as_judged_part(part, found[0]) for part, found in zip(parts, verdicts, strict=True)]
    survey = parts[0].survey or Survey([])
    program = Program(survey.trees, survey.cells)
    stages = list(map(_stage, parts, judged, verdicts))
    entries = account_for(survey, stages, program)
    for index, stage in enumerate(stages):
        verdicts[index] = _unless_excused(stage, judged[index], verdicts[index], entries, program)

    counted = [at for at, part in enumerate(judged) if counts(part) and not _is_minor(part, stages[at], entries)]
    index = deciding_part(judged, [part.measurement for part in parts], counted)
    leaks = (entry for entry in entries if entry.why.kind == "leak" and entry.series)
    leak = max(leaks, key=lambda entry: entry.bytes, default=None)
    if leak and judged[index].verdict.label not in ("leak", "oversized"):
        index = _stage_of(leak, stages)
        if index == len(parts):
            part, verdict = _part_of(leak, survey, parts[0])
            parts, judged = [*parts, part], [*judged, _as_judged_part(part, verdict)]
            verdicts.append((verdict, None, None))
    if choose and judged[index].verdict.label not in ("leak", "oversized") and (chosen := choose(judged)) is not None:
        index = chosen
    judged[index].decides = True
    part = parts[index]
    record = _record(part.measurement, part.command, _unless_in_doubt(part, verdicts[index], entries), entries)
    judged[index].verdict = record.verdict
    record.accounts = words.describe_accounts(entries, record.cells, parts[0].measurement.pid)
    _add_parts(record, parts, judged, parts[index])
    record.process_gpu_verdicts = _own_gpu_verdicts(parts, verdicts)
    in_notebook_terms(record)
    return record


def _own_gpu_verdicts(parts: list[Part], verdicts: list[Verdicts]) -> dict[int, Verdict]:
    """The driver's figure is of all processes together, so a verdict that rests on it is left out."""
    own = {}
    for part, (_, _, gpu) in zip(parts, verdicts, strict=True):
        if part.role == "main" and part.measurement.pid and gpu and gpu.layer in part.measurement.samples.layers:
            own[part.measurement.pid] = gpu
    return own if len(own) > 1 else {}


def _unless_pytests(part: Part, verdicts: Verdicts) -> Verdicts:
    """Make a leak inconclusive if each step is a test, and the tests' own code allocates little of what grows."""
    (verdict, host, gpu), measurement = verdicts, part.measurement
    is_by_test = part.command.runs_pytest and (measurement.step_site or "").startswith("main.py:")
    if gpu or not (is_by_test and measurement.recording) or verdict.label != "leak" or verdict.other_leak:
        return verdicts
    stacks = with_growth(measurement, verdict)
    by_pytest = sum(stack.growth_bytes or 0 for stack in stacks if not stack.user_frame)
    if sum(stack.growth_bytes or 0 for stack in stacks if stack.user_frame) > by_pytest:
        return verdicts
    return Verdict(label="inconclusive", reason=words.PYTESTS_RECORDS), host, gpu


def _as_judged_part(part: Part, verdict: Verdict) -> PartVerdict:
    pid, steps = part.measurement.pid, part.measurement.steps
    return PartVerdict(role=part.role, where=part.where, pid=pid, steps=steps, verdict=verdict, serves=_serves(part))


def _stage(part: Part, judged: PartVerdict, verdicts: Verdicts) -> Stage:
    host = verdicts[1] or verdicts[0]
    return Stage(
        part.measurement, host, part.role, part.where, counts(judged), part.lines, part.trains, part.runs_model
    )


def _unless_excused(
    stage: Stage, part: PartVerdict, verdicts: Verdicts, entries: list[Entry], program: Program
) -> Verdicts:
    """Return the verdicts with a plateau for a stage that only loads or collects data. It updates `part` too."""
    _, host, gpu = verdicts
    if gpu and gpu.label in ("leak", "inconclusive") and (name := loaded_by(stage, program)):
        part.loads = name
    excuse = excuse_of(stage, entries)
    if excuse is None:
        return verdicts
    reason = words.excused(excuse, stage.verdict, stage.measurement.cells)
    ended = dict.fromkeys(("steps_to_limit", "seconds_to_limit", "suggested_steps"))
    level = replace(stage.verdict, label="plateau", reason=reason, **ended)
    part.verdict = _graver(gpu, level) if gpu else level
    part.loads = excuse.name if part.verdict is level else part.loads
    return part.verdict, host and level, gpu


def _is_minor(part: PartVerdict, stage: Stage, entries: list[Entry]) -> bool:
    # The first test fails if the GPU's verdict is graver than the host's.
    return part.verdict is stage.verdict and is_a_small_cache(stage, entries)


def _stage_of(leak: Entry, stages: list[Stage]) -> int:
    """Return the index of a stage whose own verdict shows the leak, or len(stages) if there is none."""
    for index, stage in enumerate(stages):
        if (
            leak.series
            and stage.measurement.pid == leak.pid
            and stage.verdict.leaks_memory
            and stage.grows_in(leak.series)
        ):
            return index
    return len(stages)


def _part_of(leak: Entry, survey: Survey, main: Part) -> tuple[Part, Verdict]:
    """Make a part and a verdict for a leak that happens outside every counted loop."""
    views = (view.measurement for view in survey.views if view.measurement.pid == leak.pid)
    measurement = during(next(views, main.measurement), leak)
    # The workload may have changed these fields in the main part.
    for field in ("outcome", "ending", "environment", "cells", "releases"):
        setattr(measurement, field, getattr(main.measurement, field))
    verdict = verdict_of(leak, measurement)
    verdict.reason = words.leaking(leak, verdict, measurement.cells)
    line = leak.stored_at or leak.allocated_at
    where = f"{line[0].rpartition('/')[2]}:{line[1]}" if line else leak.name
    is_later = (verdict.growth_seconds or (0, 0))[0] > max(main.measurement.samples.seconds, default=0)
    role: Role = "later" if is_later else "earlier"
    if measurement.is_worker:
        role = "worker"
    return Part(measurement, main.command, role, where), verdict


def _unless_in_doubt(part: Part, verdicts: Verdicts, entries: list[Entry]) -> Verdicts:
    """Make a healthy verdict inconclusive if part of the run was not measured, or much growth is unexplained."""
    (verdict, host, gpu), measurement = verdicts, part.measurement
    doubt = max((entry for entry in entries if entry.is_much_unexplained), key=lambda entry: entry.bytes, default=None)
    # A longer run would not settle what a test has left, so that comes before any other reason for doubt.
    is_open = verdict.label == "inconclusive" and doubt is not None and doubt.why is Why.LEFT_BY_A_TEST
    if measurement.unmeasured and verdict.label not in ("leak", "oversized"):
        verdict = Verdict(label="inconclusive", reason=measurement.unmeasured)
    elif doubt and (is_open or verdict.label in ("stable", "plateau")) and not verdict.limit_bytes:
        reason = words.unexplained(doubt, measurement.cells, part.command.label, measurement.inspection is not None)
        verdict = replace(host or verdict, label="inconclusive", reason=reason, bound_bytes=None)
    else:
        return verdicts
    return verdict, host and verdict, gpu


def _add_parts(record: Record, parts: list[Part], judged: list[PartVerdict], deciding: Part) -> None:
    workers = [(worker, part) for worker, part in zip(judged, parts, strict=True) if _serves(part)]
    for worker, part in workers:
        if worker.verdict.label == "leak":
            worker.diagnosis = explain(part.measurement, worker.verdict, part.command.info)[0]
    record.parts = judged if len(workers) > 1 or any(part.role != "main" for part in parts) else []
    record.most_steps = max(part.measurement.steps for part in parts)
    wholes = [*(part for part in parts if part.role in ("main", "worker")), deciding]
    inside = {part.measurement.pid: part.measurement for part in wholes}
    record.process_verdicts = {
        process.pid: judge_process(process, record, inside.get(process.pid)) for process in record.processes
    }


def judge_process(process: ProcessCurve, whole: Measurement, inside: Measurement | None) -> Verdict:
    """Judge one process. Where its own probe's readings leave a doubt, those from outside can still show a leak."""
    verdict = judge(process_alone(process, whole, inside))
    if inside is None or verdict.label != "inconclusive":
        return verdict
    from_outside = judge(process_alone(process, whole, None))
    return from_outside if from_outside.label == "leak" else verdict


def _serves(part: Part) -> bool:
    """Return whether the part is a server's worker.

    Another process, such as the workers' master, has no requests of its own and is only read against theirs.
    """
    return part.measurement.step_source == "requests" and part.measurement.server is not None
