"""Resident memory that grows while malloc's bytes in use do not."""

from collections.abc import Iterator

from leakrepro.analysis import allocator
from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import causes, lines
from leakrepro.analysis.diagnosis.causes import Basis, Fact, Finding, Result, RuledOut
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.holders import at_holder, gains
from leakrepro.analysis.diagnosis.rule_set import RuleSet
from leakrepro.analysis.diagnosis.suspects import find_suspects
from leakrepro.analysis.trend.readings import read_in_mid_step
from leakrepro.record import layers


def _is_own_resident(evidence: Evidence) -> bool:
    is_resident = evidence.layer in layers.RESIDENT_LAYERS and not evidence.is_in_workers
    return is_resident and layers.LIVE in evidence.measurement.samples.layers


def fragmentation(evidence: Evidence) -> Iterator[Result]:
    free, trimmed = evidence.rise(layers.HEAP_FREE), evidence.freed("malloc_trim", layers.ANON) or 0
    is_split = _is_own_resident(evidence) and free >= th.MOST * evidence.size
    confirmed = trimmed >= th.MOST * evidence.size
    facts = [Fact("free-space", size=free)]
    if confirmed:
        facts.append(Fact("trimmed", freed=trimmed))
    finding = Finding(causes.FRAGMENTATION, free, Basis.LAYER, tuple(facts), confirmed=confirmed)
    # Where much is kept as well, the gaps between are a side effect of that, and not the thing to fix.
    if is_split and evidence.rise(layers.LIVE) < th.LITTLE * evidence.size:
        yield _with_splitting_holder(evidence, finding)
    elif is_split and (native := _with_native_splitter(evidence, finding)).cause is causes.NATIVE_MEMORY:
        yield native
    elif evidence.is_in_use and evidence.in_use(*evidence.span) >= th.MOST * evidence.size:
        yield RuledOut(Fact("in-use"), causes.FRAGMENTATION)


def _with_splitting_holder(evidence: Evidence, finding: Finding) -> Finding:
    """Small blocks of malloc's that are kept stop the free space around them from merging."""
    is_clear = evidence.rise_of(layers.LIVE)(*evidence.span) >= th.IN_USE.jump
    # Readings in mid-step are too noisy.
    can_weigh = is_clear or not read_in_mid_step(evidence.measurement, layers.LIVE)
    rise = evidence.rise_of(layers.LIVE if can_weigh else evidence.layer)
    suspects = find_suspects(evidence.snapshots(), evidence.span, rise)
    suspects = [suspect for suspect in suspects if sum(map(suspect.gained, ("arrays", "graph_nodes", "opaque"))) > 0]
    first = max(suspects, key=lambda suspect: suspect.share(False), default=None)
    if first is None or (can_weigh and sum(suspect.share(False) for suspect in suspects) < th.SOME):
        return _with_native_splitter(evidence, finding)
    finding = finding._replace(facts=(*finding.facts, gains(evidence, first, "splits-heap")), fix=Fact("keep-numbers"))
    if first.gained("graph_bytes") >= th.MOST * first.size(False):  # A graph would pile up in any heap.
        facts = *finding.facts, Fact("splitters-are-graph")
        finding = finding._replace(cause=causes.RETAINED_GRAPH, facts=facts, fix=None, confirmed=False)
    return at_holder(evidence, finding, first)


def _with_native_splitter(evidence: Evidence, finding: Finding) -> Finding:
    """If memory in use grows too, blame what keeps that memory, since its blocks split the free space."""
    kept = evidence.rise_of(layers.LIVE)(*evidence.span)
    if kept < th.IN_USE.jump:
        return finding
    if not evidence.has_compared or sum(suspect.size(False) for suspect in evidence.suspects) >= th.SOME * kept:
        return finding._replace(facts=(*finding.facts, Fact("also-kept", size=kept)), confirmed=False)
    facts = Fact("native-splits-heap", size=kept), *finding.facts
    return Finding(causes.NATIVE_MEMORY, finding.bytes, Basis.LAYER, facts, blame=lines.allocating_line(evidence))


def outside_malloc(evidence: Evidence) -> Iterator[Result]:
    heap = sum(map(evidence.rise, (layers.HEAP_FREE, *layers.HOST_IN_USE)))
    mapped = evidence.rise(layers.MAPPED)
    if _is_own_resident(evidence) and heap < th.SOME * evidence.size and mapped >= th.MOST * evidence.size:
        blame = lines.allocating_line(evidence)
        yield Finding(causes.OUTSIDE_MALLOC, mapped, Basis.LAYER, (Fact("mapped"),), blame=blame)


def private_pool(evidence: Evidence) -> Iterator[Result]:
    pooled = sum(mapping.pooled for mapping in evidence.measurement.mappings_after(evidence.span[0]))
    is_unmapped = evidence.rise(layers.MAPPED) < th.MOST * evidence.size
    if evidence.layer == layers.ANON and not evidence.is_in_use and is_unmapped and pooled >= th.LITTLE * evidence.size:
        blame = lines.allocating_line(evidence)
        yield Finding(causes.OUTSIDE_MALLOC, evidence.size, Basis.LAYER, (Fact("pooled"),), blame=blame)


def with_second_run(evidence: Evidence, finding: Finding) -> Finding:
    """Fragmentation is confirmed if another setting of malloc's cures it."""
    again = evidence.inspection.second_run
    if again is None or finding.cause is not causes.FRAGMENTATION:
        return finding
    if again.outcome in ("offered", "unfinished"):
        return finding._replace(facts=(*finding.facts, Fact(f"second-run-{again.outcome}", run=again)))
    is_cured = again.outcome == "completed" and again.growth_after < th.SOME * again.growth_before
    fact = Fact("second-run-cured" if is_cured else "second-run-grew", run=again)
    return finding._replace(facts=(*finding.facts, fact), confirmed=finding.confirmed or is_cured)


RULES = RuleSet(
    on_growth=[fragmentation, outside_malloc, private_pool],
    sentences={
        "free-space": "malloc's heap gained {size:size} of free space that it has not returned to the system.",
        "trimmed": "malloc_trim gave back {freed:size}.",
        "splits-heap": "{holder} grows by only {size:rate}, but each small block that it keeps can split the free "
        "space that a large temporary left.{entries:entries}",
        "splitters-are-graph": "Those blocks are autograd's graph.",
        "pooled": "The growth is in the pool of an allocator such as mimalloc, whose memory in use cannot be read.",
        "also-kept": "Memory in use grew by {size:size} too. Whatever keeps that may be what splits the free space.",
        "native-splits-heap": "Native code keeps {size:size} more, in small blocks that split the free space around "
        "them.",
        "second-run-offered": f"With --rerun, the command is run again to try {allocator.AS_TYPED}.",
        "second-run-unfinished": f"A second run, with {allocator.AS_TYPED}, did not finish. {{run.ending}}",
        "second-run-cured": f"With {allocator.AS_TYPED} a second run grew {{run.growth_after:size}}, against "
        "{run.growth_before:size}.",
        "second-run-grew": f"With {allocator.AS_TYPED} a second run still grew {{run.growth_after:size}}, against "
        "{run.growth_before:size}.",
        "in-use": "The memory is in use, so it is not fragmentation.",
        "keep-numbers": "Keep Python numbers (.item()), or copy into one array that is allocated before the loop.",
    },
)
