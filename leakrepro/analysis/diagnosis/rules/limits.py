"""What ends a run before any growth of memory can."""

from collections.abc import Iterator

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import lines
from leakrepro.analysis.diagnosis.causes import OPEN_DESCRIPTORS, THREADS, Basis, Blame, Fact, Finding, Result
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.locate import locate
from leakrepro.analysis.diagnosis.rule_set import RuleSet
from leakrepro.analysis.diagnosis.suspects import Suspect
from leakrepro.record import layers


def threads(evidence: Evidence) -> Iterator[Result]:
    """Each thread keeps some memory. If the growth is more than that, objects that were seen to keep it come first."""
    leak = evidence.verdict.threads
    if leak is None:
        return
    finding = _threads(evidence)
    is_little = evidence.size <= th.THREAD_BYTES * leak.running
    yield finding if is_little else finding._replace(bytes=evidence.size, basis=Basis.THREADS)


def open_descriptors(evidence: Evidence) -> Iterator[Result]:
    """Threads often keep a file each, which is then only a side effect."""
    verdict, leak = evidence.verdict, evidence.verdict.descriptors
    if leak is None or verdict.threads:
        return
    memory_lasts = verdict.steps_to_limit if leak.unit == "step" else verdict.seconds_to_limit
    if memory_lasts is None or memory_lasts > leak.left:
        yield _open_descriptors(evidence)


def _threads(evidence: Evidence) -> Finding:
    """The finding for leaked threads. It is confirmed if most running threads were seen to be made on one line."""
    facts = (Fact("threads"), Fact("threads-keep-files")) if evidence.verdict.descriptors else (Fact("threads"),)
    origin = next(reversed(evidence.measurement.origins.get(layers.THREADS, [])), None)
    seconds, counts = evidence.measurement.samples.counts(layers.THREADS, by_time=True)
    if origin is None or origin.count < th.MOST * (np.interp(origin.seconds, seconds, counts) - counts[0]):
        blame = lines.line_of_counter(evidence.traces(during=False), layers.THREADS, "gain")
        return Finding(THREADS, 0, Basis.LIMIT, facts, blame=blame)
    blame = Blame(origin.at, library=origin.library) if origin.at else None
    seen = Fact("threads-from", count=origin.count, name=origin.name)
    return Finding(THREADS, 0, Basis.LIMIT, (*facts, seen), blame=blame, confirmed=True)


def _open_descriptors(evidence: Evidence) -> Finding:
    """The finding for leaked descriptors. It names a holder only if that alone keeps most of the open ones."""
    opened = Fact("descriptors")
    seconds, counts = evidence.measurement.samples.counts(layers.OPEN_DESCRIPTORS, by_time=True)
    for snapshot in reversed(evidence.snapshots()):
        for holder in snapshot.holders:
            kept = holder.retained.descriptors if holder.retained else 0
            if kept >= th.MOST * np.interp(snapshot.seconds, seconds, counts):
                facts = [opened, Fact("keeps-descriptors", holder=holder, count=kept)]
                if holder.after.arrays >= kept > holder.after.opaque:
                    facts.append(Fact("shared-tensors"))
                suspect = Suspect(evidence.pid, [holder], snapshot.since or 0, snapshot.seconds, measured=0)
                blame = locate(evidence, suspect, is_what_was_allocated=False)
                return Finding(OPEN_DESCRIPTORS, 0, Basis.LIMIT, tuple(facts), holder.path, blame, True, kept_by=holder)
    blame = lines.line_of_counter(evidence.traces(during=False), layers.OPEN_DESCRIPTORS, "gain")
    return Finding(OPEN_DESCRIPTORS, 0, Basis.LIMIT, (opened,), blame=blame)


RULES = RuleSet(
    always=[threads, open_descriptors],
    sentences={
        "threads": "Threads are started and do not end.",
        "threads-keep-files": "Open files pile up with them.",
        "threads-from": "{count:,} of those that were running, of the class `{name}`, came from one place.",
        "descriptors": "Files, sockets or shared tensors are opened and not closed.",
        "keeps-descriptors": "{holder} alone keeps {count:,} of them open.",
        "shared-tensors": "They are tensors in shared memory, as a DataLoader's workers send them.",
    },
)
