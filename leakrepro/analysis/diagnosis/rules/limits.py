"""What ends a run before any growth of memory can."""

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import lines
from leakrepro.analysis.diagnosis.causes import OPEN_DESCRIPTORS, TOO_LARGE, Basis, Fact, Finding
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.record import layers


def limit_reached(evidence: Evidence) -> Finding | None:
    verdict, leak = evidence.verdict, evidence.verdict.descriptors
    if leak is None:
        return Finding(TOO_LARGE, 0, Basis.LAYER) if verdict.label == "oversized" else None
    memory_lasts = verdict.steps_to_limit if leak.unit == "step" else verdict.seconds_to_limit
    return _open_descriptors(evidence) if memory_lasts is None or memory_lasts > leak.left else None


def _open_descriptors(evidence: Evidence) -> Finding:
    """A holder is named only if it alone keeps most of those that were open when it was tested."""
    opened = Fact("descriptors")
    seconds, counts = evidence.measurement.samples.counts(layers.OPEN_DESCRIPTORS, by_time=True)
    for snapshot in reversed(evidence.snapshots()):
        for holder in snapshot.holders:
            kept = holder.retained.descriptors if holder.retained else 0
            if kept >= th.MOST * np.interp(snapshot.seconds, seconds, counts):
                facts = opened, Fact("keeps-descriptors", holder=holder, count=kept)
                blame = lines.line_of_holder(evidence.inspection, evidence.traces(during=False), holder)
                return Finding(OPEN_DESCRIPTORS, 0, Basis.OBJECTS, facts, holder.path, blame, confirmed=True)
    return Finding(OPEN_DESCRIPTORS, 0, Basis.LAYER, (opened,))
