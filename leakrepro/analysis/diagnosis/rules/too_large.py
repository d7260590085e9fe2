"""A job that needs more memory than there is, though nothing leaks."""

from collections.abc import Iterator

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.allocations import peak_lines
from leakrepro.analysis.diagnosis.causes import TOO_LARGE, Basis, Blame, Fact, Finding, Ground, Result
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.rule_set import RuleSet
from leakrepro.analysis.failure import FailedAllocation, could_be_defragmented
from leakrepro.record.inspection import Site
from leakrepro.record.peak import PeakBreakdown


def too_large(evidence: Evidence) -> Iterator[Result]:
    if evidence.verdict.label != "oversized" or evidence.verdict.other_leak or evidence.measurement.shm:
        return
    failure, peak = evidence.failure, evidence.peak
    finding = _with_allocating_line(evidence, _at_largest_line(failure, peak))
    facts = list(finding.facts)
    if peak and peak.usual_bytes:
        facts.append(Fact("unusual-step", peak=peak))
    if peak and sum(peak.to_come.values()) >= max(1, th.PEAK_LINE * peak.bytes):
        facts.append(Fact("to-come", peak=peak))
    if peak and peak.plan and peak.plan.no_batch_fits:
        facts.insert(0, Fact("no-batch-fits", plan=peak.plan))
    if failure.is_fragmented:
        facts.append(Fact("gpu-fragmented", allocated=failure.allocated, unused=failure.unused))
    yield finding._replace(facts=tuple(facts), fix=_fix(evidence))


def _at_largest_line(failure: FailedAllocation, peak: PeakBreakdown | None) -> Finding:
    """Blame the line that holds most at the peak, or the line that asked for more than that."""
    at = failure.at or (peak.at if peak else None)
    asked = failure.asked or (peak.asked_bytes if peak else None) or 0
    facts = [Fact("asked" if asked else "ran-out", size=asked, site=at)] if at else []
    largest = peak.lines[0] if peak and peak.lines else None
    if largest is None or (failure.at and asked > largest.bytes):
        blame = Blame(failure.at, Ground.AT_PEAK) if failure.at else None
        return Finding(TOO_LARGE, 0, Basis.LIMIT, tuple(facts), blame=blame, confirmed=bool(blame and peak))
    site = Site(file=largest.file, line=largest.line)
    if site != at or asked < th.MOST * largest.bytes:
        facts.append(Fact("holds-most", line=largest))
    return Finding(
        TOO_LARGE, largest.bytes, Basis.LIMIT, tuple(facts), blame=Blame(site, Ground.AT_PEAK), confirmed=True
    )


def _with_allocating_line(evidence: Evidence, finding: Finding) -> Finding:
    """Add the line that allocated most. It is blamed too, if no other line is and it took a fair part of the peak."""
    exhausted = evidence.measurement.exhausted
    lines = peak_lines(evidence.as_measured, exhausted) if exhausted else []
    top = next((line for line in lines if line.frame), None)  # A library's threads have no line of the user's.
    if top is None or top.frame is None or not top.is_known:
        return finding
    site, size = top.frame.site, top.bytes
    finding = finding._replace(allocated=site)
    # A call that keeps the GIL also keeps the probe from seeing the peak, so its largest line may be an old one.
    share = th.MOST if finding.blame and finding.blame.site == site else 1 - th.LITTLE
    is_settled = finding.blame and (not finding.bytes or finding.bytes >= share * size)
    if is_settled or top.largest.kind == "pool" or size < th.LITTLE * sum(line.bytes for line in lines):
        return finding
    facts = (
        *(fact for fact in finding.facts if fact.kind != "holds-most"),
        Fact("allocated-at-peak", size=size, site=site),
    )
    return finding._replace(bytes=size, facts=facts, blame=Blame(site, Ground.AT_PEAK))


def _fix(evidence: Evidence) -> Fact | None:
    peak = evidence.peak
    if could_be_defragmented(evidence.measurement):
        return Fact("defragment", name=evidence.failure.settings_variable)
    if peak and peak.usual_bytes:
        return Fact("cap-inputs")
    if peak and (peak.plan or peak.remedies):
        return Fact("remedy", peak=peak)
    return None if evidence.measurement.settings.explain else Fact("make-smaller")


RULES = RuleSet(
    always=[too_large],
    sentences={
        "asked": "It asked for {size:size} more at {site}.",
        "ran-out": "It ran out at {site}.",
        "holds-most": "The line that holds most has {line.bytes:size} of {line:held}.",
        "allocated-at-peak": "At the peak, {size:size} had been allocated at {site}.",
        "unusual-step": "{peak:unusual}",
        "gpu-fragmented": "That is fragmentation: beside {allocated:size} of tensors, PyTorch had {unused:size} "
        "reserved in smaller pieces.",
        "defragment": "Set {name}=expandable_segments:True, and keep the shapes of batches the same.",
        "cap-inputs": "Find the input that made this step so large, and cap, split or skip such inputs.",
        "remedy": "{peak:remedy}",
        "to-come": "{peak:to-come}",
        "no-batch-fits": "{plan:no-batch-fits}",
        "make-smaller": "Make the model, batch or sequence smaller, or give it more memory. --explain shows what "
        "the peak is made of.",
    },
)
