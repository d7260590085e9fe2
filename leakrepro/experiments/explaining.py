"""Make the diagnosis and the breakdown of the peak, from a measurement and its verdict."""

from leakrepro.analysis.diagnosis.causes import Finding
from leakrepro.analysis.diagnosis.diagnose import diagnose
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.catalog.search import closest_example
from leakrepro.messages.diagnosis import describe_diagnosis
from leakrepro.messages.places import Places
from leakrepro.messages.remedies import with_advice
from leakrepro.record.diagnosis import Diagnosis, Example
from leakrepro.record.model import Measurement, Verdict
from leakrepro.record.peak import PeakBreakdown
from leakrepro.record.workload import WorkloadInfo


def explain(
    measurement: Measurement, verdict: Verdict, workload: WorkloadInfo
) -> tuple[Diagnosis, PeakBreakdown | None]:
    evidence = Evidence(measurement, verdict)
    conclusion = diagnose(evidence)
    # A built-in scenario describes its own fixes, so it needs no example.
    examples = [None if workload.is_builtin else _example_of(finding, measurement) for finding in conclusion.findings]
    places = Places(measurement.cells, workload.script)
    diagnosis = describe_diagnosis(conclusion, evidence, places, examples)
    return diagnosis, with_advice(evidence.peak) if evidence.peak else None


def _example_of(finding: Finding, measurement: Measurement) -> Example | None:
    cause = finding.cause.name
    scenario = closest_example(cause, measurement.versions, _signs_of(finding)) if cause else None
    if scenario is None:
        return None
    command = f"leakrepro compare {scenario.name}{'' if scenario.metadata.shows_today(cause) else ' --as-reported'}"
    return Example(scenario=scenario.name, title=scenario.metadata.title, command=command)


def _signs_of(finding: Finding) -> list[str]:
    """List the signs of the mechanism: the classes that keep the memory, the library's file, and the kinds of fact."""
    signs = [fact.kind for fact in (*finding.facts, finding.fix) if fact]
    if finding.kept_by:
        signs += finding.kept_by.keepers
    if finding.blame and finding.blame.library:
        signs.append(finding.blame.library.file)
    return signs
