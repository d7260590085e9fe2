"""From a measurement and its verdict to the diagnosis, and the breakdown of the peak."""

from leakrepro.analysis.diagnosis.diagnose import diagnose
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.catalog.search import closest_example
from leakrepro.messages.diagnosis import describe_diagnosis
from leakrepro.messages.peak import explain_peak
from leakrepro.messages.server import add_route
from leakrepro.record.diagnosis import Diagnosis, Example
from leakrepro.record.model import (
    CommandRun,
    Measurement,
    ScenarioRun,
    Verdict,
)
from leakrepro.record.peak import PeakBreakdown


def explain(
    measurement: Measurement, verdict: Verdict, workload: ScenarioRun | CommandRun
) -> tuple[Diagnosis, PeakBreakdown | None]:
    evidence = Evidence(measurement, verdict)
    diagnosis = describe_diagnosis(diagnose(evidence), evidence)
    add_route(diagnosis, measurement, verdict)
    diagnosis, peak_breakdown = explain_peak(measurement, verdict, diagnosis)
    is_builtin = isinstance(workload, ScenarioRun) and workload.path is None  # which describes its own fixes
    if diagnosis.cause and not is_builtin:
        diagnosis.example = _example_of(diagnosis.cause, measurement)
    return diagnosis, peak_breakdown


def _example_of(cause: str, measurement: Measurement) -> Example | None:
    scenario = closest_example(cause, measurement.versions)
    if scenario is None:
        return None
    command = f"leakrepro compare {scenario.name}{'' if scenario.metadata.shows_today(cause) else ' --as-reported'}"
    return Example(scenario=scenario.name, title=scenario.metadata.title, command=command)
