"""From what was measured to a record with its verdict and diagnosis."""

from datetime import datetime, timezone

import msgspec

from leakrepro import __version__
from leakrepro.analysis.cause import diagnose
from leakrepro.analysis.processes import judge_processes
from leakrepro.analysis.verdict import GRAVITY, graver, judge
from leakrepro.catalog.search import closest_example
from leakrepro.record.model import FORMAT, CommandRun, Example, Measurement, Record, ScenarioRun
from leakrepro.runner.command import View
from leakrepro.units import MIB

# Work that follows training decides the verdict only if it leaks this much, or leaks descriptors.
LATER_LEAK = 16 * MIB


def make_record(measurement: Measurement, workload: ScenarioRun | CommandRun) -> Record:
    verdict = host = judge(measurement)
    gpu = judge(measurement, "gpu") if measurement.settings.device == "gpu" else None
    if gpu:
        verdict = graver(host, gpu)
    diagnosis = diagnose(measurement, verdict)
    is_builtin = isinstance(workload, ScenarioRun) and workload.path is None  # which describes its own fixes
    if diagnosis.cause and not is_builtin:
        diagnosis.example = _example_of(diagnosis.cause, measurement)
    return Record(
        **msgspec.structs.asdict(measurement),
        format=FORMAT,
        leakrepro=__version__,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        scenario=workload if isinstance(workload, ScenarioRun) else None,
        command=workload if isinstance(workload, CommandRun) else None,
        verdict=verdict,
        host_verdict=host if gpu else None,
        gpu_verdict=gpu,
        diagnosis=diagnosis,
    )


def _example_of(cause: str, measurement: Measurement) -> Example | None:
    scenario = closest_example(cause, measurement.versions)
    if scenario is None:
        return None
    command = f"leakrepro compare {scenario.name}{'' if scenario.metadata.shows_today(cause) else ' --as-reported'}"
    return Example(scenario=scenario.name, title=scenario.metadata.title, command=command)


def gravest_record(views: list[View]) -> Record:
    """One leaking rank is a leak. Among equals, the one whose own memory grows."""
    mains = [make_record(view.measurement, view.command) for view in views if not view.is_later_work]
    later = [make_record(view.measurement, view.command) for view in views if view.is_later_work]
    later = [r for r in later if r.verdict.label == "leak"]
    later = [r for r in later if r.verdict.descriptors or (r.verdict.growth_bytes or 0) >= LATER_LEAK]

    def gravity(record: Record) -> tuple[int, bool, float]:
        verdict = record.verdict
        rate = verdict.bytes_per_step or verdict.bytes_per_second or 0
        return GRAVITY.index(verdict.label), verdict.layer in record.samples.layers, rate * verdict.leaks_memory

    record = max(mains, key=gravity)
    if later and record.verdict.label != "leak":
        record = max(later, key=gravity)
        record.warnings.append(f"The {mains[0].steps:,} steps of the main loop came before these, and did not leak.")
    record.process_verdicts = judge_processes(record, {each.pid: each for each in [*mains, record] if each.pid})
    return record
