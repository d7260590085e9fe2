"""Make the diagnosis and the breakdown of the peak, from a measurement and its verdict."""

from collections.abc import Sequence

from leakrepro.analysis.accounts.ledger import Entry
from leakrepro.analysis.diagnosis.causes import Finding
from leakrepro.analysis.diagnosis.diagnose import diagnose
from leakrepro.analysis.diagnosis.evidence import Evidence, Unfinished
from leakrepro.catalog.search import closest_example
from leakrepro.messages.diagnosis import describe_diagnosis
from leakrepro.messages.places import Places
from leakrepro.messages.remedies import with_advice
from leakrepro.record.diagnosis import Diagnosis, Example
from leakrepro.record.inspection import Site
from leakrepro.record.model import Measurement, Verdict
from leakrepro.record.peak import PeakBreakdown
from leakrepro.record.workload import WorkloadInfo
from leakrepro.source.program import Line


def explain(
    measurement: Measurement, verdict: Verdict, workload: WorkloadInfo, entries: Sequence[Entry] = ()
) -> tuple[Diagnosis, PeakBreakdown | None]:
    evidence = Evidence(measurement, verdict, results=_results_in(entries))
    conclusion = diagnose(evidence)
    # A built-in scenario describes its own fixes, so it needs no example.
    examples = [None if workload.is_builtin else _example_of(finding, measurement) for finding in conclusion.findings]
    places = Places(measurement.cells, workload.script)
    diagnosis = describe_diagnosis(conclusion, evidence, places, examples)
    return diagnosis, with_advice(evidence.peak) if evidence.peak else None


def _results_in(entries: Sequence[Entry]) -> list[Unfinished]:
    """The leaks of the accounts that go into a result. Several lines may allocate the parts of one."""
    results: dict[tuple[int | None, Line], Unfinished] = {}
    for entry in sorted(entries, key=lambda entry: -entry.bytes):
        if entry.is_result and entry.why.kind == "leak" and entry.stored_at and entry.series:
            key, site = (entry.pid, entry.stored_at), Site(file=entry.stored_at[0], line=entry.stored_at[1])
            known = results.get(key) or Unfinished(entry.name, site, entry.pid, 0, entry.series.is_in_a_library)
            results[key] = known._replace(bytes=known.bytes + entry.bytes)
    return list(results.values())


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
