"""Ask every rule, and make the diagnosis from their answers. Nothing changes it afterwards."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import causes, rules
from leakrepro.analysis.diagnosis.causes import Aside, Basis, Doubt, Fact, Finding, RuledOut
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.lines import with_allocating_line
from leakrepro.analysis.diagnosis.rule_set import RuleSet
from leakrepro.analysis.diagnosis.rules import allocator, routes

Detail = Callable[[Evidence, Finding], Finding]

# Every file in rules/ takes part. Their order means nothing.
RULE_SETS: list[RuleSet] = [
    importlib.import_module(f"{rules.__name__}.{file.name}").RULES for file in pkgutil.iter_modules(rules.__path__)
]
GROWTH_RULES = [rule for rule_set in RULE_SETS for rule in rule_set.on_growth]
OTHER_RULES = [rule for rule_set in RULE_SETS for rule in rule_set.always]
# Each of these adds its own detail to every finding that was chosen.
DETAILS: tuple[Detail, ...] = (routes.with_route, allocator.with_second_run, with_allocating_line)

_NOTHING = Finding(causes.UNKNOWN, 0, Basis.LAYER)


class Conclusion(NamedTuple):
    findings: tuple[Finding, ...]  # the cause, which may be UNKNOWN, and then the other leaks
    ruled_out: tuple[Fact, ...]
    doubts: tuple[Fact, ...]
    asides: tuple[Aside, ...]  # those that are about no finding's holder


def diagnose(evidence: Evidence) -> Conclusion:
    asked = GROWTH_RULES + OTHER_RULES if evidence.size > 0 else OTHER_RULES
    results = [result for rule in asked for result in rule(evidence)]
    asides = [result for result in results if isinstance(result, Aside)]
    chosen = weigh([result for result in results if isinstance(result, Finding)], evidence.size) or [_NOTHING]
    findings = tuple(_with_details(evidence, finding, asides) for finding in chosen)
    named = [finding.holder for finding in findings]
    other_asides = tuple(aside for aside in asides if aside.holder not in named)
    has_searched = evidence.measurement.inspection is not None
    found_no_holder = has_searched and not findings[0].holder and findings[0].basis > Basis.THREADS
    found_causes = {finding.cause for finding in findings}
    ruled_out, doubts = [], []
    for result in results:
        if isinstance(result, RuledOut):
            applies = found_no_holder if result.is_about_holders else result.cause not in found_causes
            if applies:
                ruled_out.append(result.fact)
        elif isinstance(result, Doubt) and found_no_holder and result.holder not in named:
            doubts.append(result.fact)
    return Conclusion(findings, tuple(ruled_out), tuple(doubts), other_asides)


def precedence(finding: Finding) -> tuple[object, ...]:
    """The sort key of a finding: the most bytes first, and among equals the one that is tested or says most."""
    is_measured = finding.blame is not None and not finding.blame.is_guess
    return (
        -round(finding.bytes),
        finding.basis,
        not finding.confirmed,
        finding.holder is None,
        not is_measured,
        list(causes.CAUSES).index(finding.cause.name),
        finding.holder if isinstance(finding.holder, str) else "",
        [fact.kind for fact in finding.facts],
    )


def weigh(findings: list[Finding], growth: float) -> list[Finding]:
    """Choose the cause, followed by the other leaks. The list is empty if too little of the growth is accounted for."""
    findings = sorted(findings, key=precedence)
    # A limit ends the run before any growth of memory can.
    reached = [finding for finding in findings if finding.basis is Basis.LIMIT]
    if reached or growth <= 0:
        return (reached or findings)[:1]
    counted, left = _share_out_growth(findings, growth)
    if not counted or counted[0].bytes < th.LEAK_SHARE * growth:
        return []
    first, *rest = counted
    if left > (1 - th.MOST) * growth:
        if first.basis is not Basis.OBJECTS or growth - left < th.SOME * growth:
            return []
        # What was seen is given with its share, but the cause of most of the growth may be something else.
        first = first._replace(confirmed=False, facts=(*first.facts, Fact("rest-unknown", share=left / growth)))
    return [first, *(finding for finding in rest if _is_another_leak(finding, first, growth))]


def _share_out_growth(findings: list[Finding], growth: float) -> tuple[list[Finding], float]:
    """Limit each finding to the bytes that more direct findings leave.

    Return the findings, the largest first, and the bytes that none of them accounts for.
    """
    counted: list[Finding] = []
    left = growth
    for basis in Basis:
        if left > (1 - th.MOST) * growth:
            alike = [finding for finding in findings if finding.basis is basis]
            counted += [finding._replace(bytes=min(finding.bytes, left)) for finding in alike]
            left -= sum(finding.bytes for finding in alike)
    return sorted(counted, key=lambda finding: -finding.bytes), left


def _is_another_leak(finding: Finding, first: Finding, growth: float) -> bool:
    if finding.basis is not Basis.OBJECTS or finding.is_brief or finding.bytes < th.LEAK_SHARE * growth:
        return False
    has_same_holder = first.holder is not None and finding.holder == first.holder
    return not has_same_holder and first.bytes + finding.bytes <= th.OVERLAP * growth


def _with_details(evidence: Evidence, finding: Finding, asides: list[Aside]) -> Finding:
    for detail in DETAILS:
        finding = detail(evidence, finding)
    for aside in asides:
        if aside.holder == finding.holder:
            finding = finding._replace(facts=(*finding.facts, aside.fact), fix=aside.fix)
    if finding.confirmed and finding.blame and finding.blame.is_guess:
        finding = finding._replace(blame=None, facts=(*finding.facts, Fact("guess", site=finding.blame.site)))
    return finding
