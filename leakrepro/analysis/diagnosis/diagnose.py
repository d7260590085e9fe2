"""Ask every rule, and choose the finding that accounts for most of the growth."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis.causes import Basis, Doubt, Finding, Result, RuledOut
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.rules import allocator, compiling, garbage, kept, limits, mappings, native, workers

Rule = Callable[[Evidence], Iterable[Result]]

# Their order means nothing.
RULES: tuple[Rule, ...] = (
    allocator.fragmentation, allocator.outside_malloc, allocator.private_pool,
    compiling.compiled_again, compiling.framework_cache,
    garbage.piles_up, garbage.ever_higher_teeth, garbage.collected_at_the_end,
    kept.holders, kept.growing_graph, kept.unsized_objects, kept.live_arrays, kept.small_objects,
    kept.inside_extensions, kept.filling_buffer,
    mappings.shared_mappings,
    native.kept_by_native_code, native.native_memory,
    workers.kept_in_workers, workers.copied_pages, workers.other_processes,
)  # fmt: skip


class Conclusion(NamedTuple):
    findings: list[Finding]  # the cause, then any other that accounts for a large part; empty if none is known
    ruled_out: list[RuledOut]
    doubts: list[Doubt]


def diagnose(evidence: Evidence, rules: Iterable[Rule] = RULES) -> Conclusion:
    results = [result for rule in rules if evidence.size > 0 for result in rule(evidence)]
    findings = weigh([result for result in results if isinstance(result, Finding)], evidence.size)
    if limit := limits.limit_reached(evidence, findings):
        return Conclusion([limit], [], [])
    if evidence.measurement.inspection is None or (
        findings and (findings[0].holder or findings[0].basis is Basis.OBJECTS)
    ):
        return Conclusion(findings, [], [])
    ruled_out = [result for result in results if isinstance(result, RuledOut)]
    return Conclusion(findings, ruled_out, [result for result in results if isinstance(result, Doubt)])


def weigh(findings: list[Finding], growth: float) -> list[Finding]:
    """Empty unless they account for most of the growth between them."""
    counted: list[Finding] = []
    left = growth
    for basis in Basis:
        if left > (1 - th.MOST) * growth:
            alike = sorted((each for each in findings if each.basis is basis), key=lambda each: -each.bytes)
            counted += [each._replace(bytes=min(each.bytes, left)) for each in alike]
            left -= sum(each.bytes for each in alike)
    counted.sort(key=lambda each: -each.bytes)
    if not counted or left > (1 - th.MOST) * growth or counted[0].bytes < th.LEADING_SHARE * growth:
        return []
    first, *rest = counted
    rest = [each for each in rest if not each.is_brief and (first.holder is None or each.holder != first.holder)]
    large = (each for each in rest if each.basis is Basis.OBJECTS and each.bytes >= th.LARGE_PART * growth)
    return [first, *(each for each in large if first.bytes + each.bytes <= th.OVERLAP * growth)]
