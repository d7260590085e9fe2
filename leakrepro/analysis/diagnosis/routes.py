"""Which of a server's routes does the growth come from? None, unless the evidence picks one."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from leakrepro.analysis import thresholds as th
from leakrepro.record.inspection import Site
from leakrepro.record.server import Route

FEWEST_WEIGHED = 5  # requests of a route, for their mean to count


class GuiltyRoute(NamedTuple):
    route: Route
    basis: Literal["weighed", "handler", "only"]
    bytes_each: float  # of its own requests


def guilty_route(routes: Sequence[Route], rate: float, line: Site | None) -> GuiltyRoute | None:
    """`rate` is in bytes for each request to any route. `line` is where the growth happens, if that is known."""
    total = sum(route.requests for route in routes)
    if not total:
        return None
    around = [route for route in routes if line and _has_line(route, line)]
    if len(routes) == 1:
        return GuiltyRoute(routes[0], "only", rate)
    if (weighed := _heaviest(routes, rate * total)) and (not around or weighed in around):
        return GuiltyRoute(weighed, "weighed", weighed.gained / weighed.weighed)
    return GuiltyRoute(around[0], "handler", rate * total / around[0].requests) if len(around) == 1 else None


def _has_line(route: Route, site: Site) -> bool:
    handler = route.handler
    return handler is not None and handler.file == site.file and handler.line <= site.line <= route.last_line


def _heaviest(routes: Sequence[Route], growth: float) -> Route | None:
    """What it keeps has to match the growth, and no other route may keep or free nearly as much."""
    weighed = [route for route in routes if route.weighed >= FEWEST_WEIGHED]
    kept = sorted(((route.gained / route.weighed * route.requests, route) for route in weighed), key=lambda row: row[0])
    if not kept or growth <= 0:
        return None
    most, route = kept[-1]
    others = sum(abs(size) for size, _ in kept[:-1])
    return route if th.MOST <= most / growth <= 1 / th.MOST and others <= th.SOME * most else None
