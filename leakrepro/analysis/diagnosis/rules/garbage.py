"""Objects that nothing reaches, and that wait for Python's cycle collector."""

from collections.abc import Iterator

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis.causes import GARBAGE_CYCLES, Basis, Blame, Fact, Finding, Result, RuledOut
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.trend.readings import rise_between
from leakrepro.record import layers
from leakrepro.record.inspection import Garbage


def piles_up(evidence: Evidence) -> Iterator[Result]:
    seen = _sightings(evidence)
    during = [(seconds, found) for seconds, found in seen if evidence.span[0] < seconds <= evidence.span[1]]
    if len(during) >= 2:
        (first, least), (last, most) = during[0], during[-1]
        if 0 < th.LEADING_SHARE * (measured := evidence.gain(first, last)) <= most.bytes - least.bytes:
            size, freed = evidence.size * (most.bytes - least.bytes) / measured, evidence.freed("gc") or 0
            confirmed = freed >= th.MOST * min(size, evidence.size)
            facts = Fact("garbage-waits", size=most.bytes), *[Fact("collected", freed=freed)] * confirmed
            yield _with_cycle(Finding(GARBAGE_CYCLES, size, Basis.OBJECTS, facts, confirmed=confirmed), most)
            return
    if during and during[-1][1].bytes < th.LITTLE * evidence.size:
        yield RuledOut(Fact("little-garbage", size=during[-1][1].bytes))


def collected_at_the_end(evidence: Evidence) -> Iterator[Result]:
    freed, seen = evidence.freed("gc"), _sightings(evidence)
    if not evidence.explains(freed) or _became_garbage_late(evidence, seen):
        return
    finding = Finding(GARBAGE_CYCLES, freed or 0, Basis.INFERENCE, (Fact("collected", freed=freed),), confirmed=True)
    early = [found for seconds, found in seen if seconds <= evidence.span[1]] or [found for _, found in seen]
    yield _with_cycle(finding, early[-1]) if early else finding


def _sightings(evidence: Evidence) -> list[tuple[float, Garbage]]:
    return [(snapshot.seconds, snapshot.garbage) for snapshot in evidence.snapshots() if snapshot.garbage]


def _became_garbage_late(evidence: Evidence, seen: list[tuple[float, Garbage]]) -> bool:
    """What a library's loop kept becomes garbage as that returns, which says nothing of the growth."""
    start, end = evidence.span
    during = [(evidence.gain(start, seconds), found.bytes) for seconds, found in seen if start < seconds <= end]
    if during and during[-1][1] < th.LITTLE * during[-1][0]:
        return any(suspect.holder.after.size > during[-1][1] for suspect in evidence.suspects)
    # Garbage that piled up all along is made of ever more objects.
    late = rise_between(evidence.measurement, layers.OBJECTS, sum(evidence.steps) / 2, evidence.steps[1]) or 0
    return evidence.measurement.loop_has_returned and late < th.LITTLE * (evidence.freed("gc", layers.OBJECTS) or 0)


def _with_cycle(finding: Finding, garbage: Garbage) -> Finding:
    if not garbage.cycle:
        return finding
    names = [f"{link.owner}.{link.name}" if link.name else link.owner for link in garbage.cycle]
    # The reference that is made last closes the cycle.
    closing = [
        (link.assigned_at[-1], name) for link, name in zip(garbage.cycle, names, strict=True) if link.assigned_at
    ]
    site, holder = max(closing, key=lambda pair: pair[0].line, default=(None, names[0]))
    facts = *finding.facts, Fact("cycle", route=" -> ".join([*names, garbage.cycle[0].owner]))
    return finding._replace(facts=facts, holder=holder, blame=Blame(site, seen=False) if site else None)
