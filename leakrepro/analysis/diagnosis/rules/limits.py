"""What ends a run before any growth of memory can."""

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import lines
from leakrepro.analysis.diagnosis.causes import OPEN_DESCRIPTORS, THREADS, TOO_LARGE, Basis, Blame, Fact, Finding
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.record import layers


def limit_reached(evidence: Evidence, findings: list[Finding]) -> Finding | None:
    """`findings` are those that explain the growth of memory."""
    verdict, leak = evidence.verdict, evidence.verdict.descriptors
    # Each thread keeps some memory, and often a file. That is a side effect, unless something else is seen to keep it.
    has_own_cause = any(each.basis is Basis.OBJECTS and not _is_kept_by_threads(each) for each in findings[:1])
    is_little = evidence.size <= th.THREAD_BYTES * (verdict.threads.running if verdict.threads else 0)
    if verdict.threads and (is_little or not has_own_cause):
        return _threads(evidence)
    if leak is None:
        return Finding(TOO_LARGE, 0, Basis.LAYER) if verdict.label == "oversized" else None
    memory_lasts = verdict.steps_to_limit if leak.unit == "step" else verdict.seconds_to_limit
    return _open_descriptors(evidence) if memory_lasts is None or memory_lasts > leak.left else None


def _is_kept_by_threads(finding: Finding) -> bool:
    return finding.kept_by is not None and any(name.startswith("threading.") for name in finding.kept_by.keepers)


def _threads(evidence: Evidence) -> Finding:
    """Confirmed if most of those that were running were seen to be made on one line."""
    facts = Fact("threads"), *[Fact("threads-keep-files")] * bool(evidence.verdict.descriptors)
    origin = next(reversed(evidence.measurement.origins.get(layers.THREADS, [])), None)
    seconds, counts = evidence.measurement.samples.counts(layers.THREADS, by_time=True)
    if origin is None or origin.count < th.MOST * (np.interp(origin.seconds, seconds, counts) - counts[0]):
        blame = lines.line_of_counter(evidence.traces(during=False), layers.THREADS, "gain")
        return Finding(THREADS, 0, Basis.LAYER, facts, blame=blame)
    blame = Blame(origin.at, library=origin.library) if origin.at else None
    facts = *facts, Fact("threads-from", count=origin.count, name=origin.name)
    return Finding(THREADS, 0, Basis.OBJECTS, facts, blame=blame, confirmed=True)


def _open_descriptors(evidence: Evidence) -> Finding:
    """A holder is named only if it alone keeps most of those that were open when it was tested."""
    opened = Fact("descriptors")
    seconds, counts = evidence.measurement.samples.counts(layers.OPEN_DESCRIPTORS, by_time=True)
    for snapshot in reversed(evidence.snapshots()):
        for holder in snapshot.holders:
            kept = holder.retained.descriptors if holder.retained else 0
            if kept >= th.MOST * np.interp(snapshot.seconds, seconds, counts):
                facts = opened, Fact("keeps-descriptors", holder=holder, count=kept)
                blame = lines.line_of_holder(evidence, evidence.traces(during=False), holder)
                return Finding(OPEN_DESCRIPTORS, 0, Basis.OBJECTS, facts, holder.path, blame, True, kept_by=holder)
    blame = lines.line_of_counter(evidence.traces(during=False), layers.OPEN_DESCRIPTORS, "gain")
    return Finding(OPEN_DESCRIPTORS, 0, Basis.LAYER, (opened,), blame=blame)
