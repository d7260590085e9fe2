"""From what was measured to a record with its verdict and diagnosis."""

import math
from datetime import datetime, timezone

from msgspec.structs import asdict, replace

from leakrepro import __version__
from leakrepro.analysis.allocations import with_growth
from leakrepro.analysis.bounds import apply_bounds
from leakrepro.analysis.trend.devices import each_gpu
from leakrepro.analysis.trend.parts import as_judged, deciding_part, process_alone
from leakrepro.analysis.trend.verdict import GRAVITY, assess
from leakrepro.experiments.explaining import explain
from leakrepro.messages.notebook import in_notebook_terms
from leakrepro.messages.verdict import describe_verdict
from leakrepro.record.model import (
    FORMAT,
    CommandRun,
    Device,
    Measurement,
    PartVerdict,
    Record,
    Role,
    ScenarioRun,
    Verdict,
)
from leakrepro.runner.phases import Part


def judge(measurement: Measurement, device: Device = "cpu") -> Verdict:
    found = assess(measurement, device)
    apply_bounds(found, measurement)
    return describe_verdict(found)


def judge_memories(measurement: Measurement) -> tuple[Verdict, Verdict | None, Verdict | None]:
    """The run's verdict. On a GPU that is the graver of the next two: the host's and the GPU's."""
    host = judge(measurement)
    if measurement.settings.device != "gpu":
        return host, None, None
    apart = [replace(judge(each, "gpu"), gpu=number) for number, each in each_gpu(measurement).items()]
    gpu = max(apart, key=_urgency) if apart else judge(measurement, "gpu")
    return max(gpu, host, key=lambda verdict: GRAVITY.index(verdict.label)), host, gpu


def _urgency(verdict: Verdict) -> tuple[int, float]:
    return GRAVITY.index(verdict.label), -math.inf if verdict.steps_to_limit is None else -verdict.steps_to_limit


def make_record(measurement: Measurement, workload: ScenarioRun | CommandRun, role: Role = "main") -> Record:
    verdict, host, gpu = judge_memories(as_judged(measurement, role))
    diagnosis, peak_breakdown = explain(measurement, verdict, workload)
    return Record(
        **asdict(replace(measurement, allocations=with_growth(measurement, host or verdict))),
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


def gravest_record(parts: list[Part]) -> Record:
    """The record of the phase, script, rank or worker whose verdict decides."""
    judged = [
        PartVerdict(
            role=part.role,
            where=part.where,
            pid=part.measurement.pid,
            steps=part.measurement.steps,
            verdict=judge_memories(as_judged(part.measurement, part.role))[0],
            loads=part.loads,
            serves=_serves(part),
        )
        for part in parts
    ]
    index = deciding_part(judged, [part.measurement for part in parts])
    judged[index].decides = True
    record = make_record(parts[index].measurement, parts[index].command, judged[index].role)
    workers = [(each, part) for each, part in zip(judged, parts, strict=True) if _serves(part)]
    for worker, part in workers:
        if worker.verdict.label == "leak":
            worker.diagnosis = explain(part.measurement, worker.verdict, part.command)[0]
    record.parts = judged if len(workers) > 1 or any(part.role != "main" for part in parts) else []
    record.most_steps = max(part.measurement.steps for part in parts)
    wholes = [*(part for part in parts if part.role in ("main", "worker")), parts[index]]
    inside = {part.measurement.pid: part.measurement for part in wholes}
    record.process_verdicts = {p.pid: judge(process_alone(p, record, inside.get(p.pid))) for p in record.processes}
    in_notebook_terms(record)
    return record


def _serves(part: Part) -> bool:
    """A process beside the workers, such as their master, is only read against their requests."""
    return part.measurement.step_source == "requests" and part.measurement.server is not None
