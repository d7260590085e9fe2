"""Shared memory that one process maps and does not unmap, and files that are left in a tmpfs."""

from collections.abc import Iterator

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import causes
from leakrepro.analysis.diagnosis.causes import Basis, Fact, Finding, Result
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.holders import at_holder
from leakrepro.analysis.diagnosis.rule_set import RuleSet
from leakrepro.record import layers


def shared_mappings(evidence: Evidence) -> Iterator[Result]:
    if not evidence.is_in_shared_memory:
        return
    count = sum(mapping.shared for mapping in evidence.measurement.mappings)
    grown = Fact("shared-memory", size=evidence.shared_rise)
    facts = (grown, Fact("more-mappings", count=count)) if count > 0 else (grown,)
    found = Finding(causes.SHARED_MAPPINGS, evidence.shared_rise, Basis.LAYER, facts)
    first = max(evidence.suspects, key=lambda suspect: suspect.gained("mapped"), default=None)
    if first is None or first.gained("mapped") < th.MOST * first.measured:
        yield found
        return
    kept = Fact("keeps-mappings", holder=first.holder, size=evidence.pace(first, first.gained("mapped")))
    confirmed = (first.retained_share("mapped") or 0) >= th.MOST
    yield at_holder(evidence, found._replace(basis=Basis.OBJECTS, facts=(*facts, kept), confirmed=confirmed), first)


def tmpfs_files(evidence: Evidence) -> Iterator[Result]:
    """The files' sizes were measured, so this finding outranks one that knows only which layer grew."""
    size = evidence.rise(layers.TMPFS)
    if evidence.layer == layers.TREE and size > 0:
        yield Finding(causes.TMPFS_FILES, size, Basis.OBJECTS, (Fact("tmpfs", size=size),))


RULES = RuleSet(
    on_growth=[shared_mappings, tmpfs_files],
    sentences={
        "shared-memory": "The process's shared memory grew by {size:size}.",
        "tmpfs": "It added {size:size} of files to a tmpfs, such as /dev/shm. They take memory until they are removed.",
        "more-mappings": "It gained at least {count:,} mappings of it.",
        "keeps-mappings": "{holder} gains {size:rate} of mmap objects.",
    },
)
