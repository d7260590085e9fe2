"""Which of a server's routes does the growth come from? None, unless the evidence picks one."""

from collections.abc import Sequence

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis.causes import Finding, GuiltyRoute
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.rule_set import RuleSet
from leakrepro.record.inspection import Site
from leakrepro.record.server import Route

FEWEST_WEIGHED = 5  # requests of a route, for their mean to count


def with_route(evidence: Evidence, finding: Finding) -> Finding:
    server, verdict = evidence.measurement.server, evidence.verdict
    if server is None or evidence.as_measured.step_source != "requests" or not verdict.leaks_memory:
        return finding
    share = min(1, finding.bytes / evidence.size) if finding.kept_by and finding.bytes else 1
    guilty = guilty_route(server.routes, verdict.bytes_per_step or 0, _lines_leading_to(evidence, finding), share)
    return finding._replace(route=guilty or GuiltyRoute(None, "unknown"))


def _lines_leading_to(evidence: Evidence, finding: Finding) -> list[Site]:
    """The finding's line and its callers in the growing stacks, since a handler often calls other functions."""
    if finding.blame is None:
        return []
    sites = [finding.blame.site]
    for stack in evidence.growing_stacks:
        in_stack = [frame.site for frame in stack.frames]
        if finding.blame.site in in_stack:
            sites += in_stack[in_stack.index(finding.blame.site) :]
    return sites


def guilty_route(routes: Sequence[Route], rate: float, lines: Sequence[Site], share: float = 1) -> GuiltyRoute | None:
    """The route of a leak that has this share of `rate`, which is in bytes for each request to any route."""
    total = sum(route.requests for route in routes)
    if not total:
        return None
    if len(routes) == 1:
        return GuiltyRoute(routes[0], "only", share * rate)
    growth = rate * total
    around = [route for route in routes if any(_has_line(route, line) for line in lines)]
    weighed = _heaviest(routes, growth) if share >= th.NEARLY_ALL else None
    if weighed and (not around or weighed in around):
        return GuiltyRoute(weighed, "weighed", weighed.gained / weighed.weighed)
    if len(around) == 1:
        return GuiltyRoute(around[0], "handler", share * growth / around[0].requests)
    alike = [route for route in around or routes if _keeps_about(route, share * growth)]
    if share < th.NEARLY_ALL and len(alike) == 1:
        return GuiltyRoute(alike[0], "weighed", alike[0].gained / alike[0].weighed)
    return None


def _has_line(route: Route, site: Site) -> bool:
    handler = route.handler
    return handler is not None and handler.file == site.file and handler.line <= site.line <= route.last_line


def _kept_by(route: Route) -> float:
    """The estimated bytes that all of the route's requests keep. Zero if too few requests were measured."""
    return route.gained / route.weighed * route.requests if route.weighed >= FEWEST_WEIGHED else 0


def _keeps_about(route: Route, size: float) -> bool:
    return size / th.OVERLAP <= _kept_by(route) <= size * th.OVERLAP


def _heaviest(routes: Sequence[Route], growth: float) -> Route | None:
    """The route that keeps about as much as the growth, provided that no other keeps or frees nearly as much."""
    *others, route = sorted(routes, key=_kept_by)
    is_alone = sum(abs(_kept_by(other)) for other in others) <= th.SOME * _kept_by(route)
    return route if growth > 0 and th.MOST <= _kept_by(route) / growth <= 1 / th.MOST and is_alone else None


RULES = RuleSet()  # `with_route` is one of the DETAILS in diagnose.py.
