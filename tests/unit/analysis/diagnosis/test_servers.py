"""A server's verdict and its leaking route, on made-up evidence."""

import pytest

from leakrepro.analysis.diagnosis.rules.routes import guilty_route
from leakrepro.record.inspection import Site
from leakrepro.record.server import Route, Server
from tests.support import record_of


def test_idle_time_is_no_evidence_of_health():
    level = {"live": [50 << 20] * 200, "step_source": "time"}
    assert record_of(**level).verdict.label == "stable"
    verdict = record_of(**level, server=Server()).verdict
    assert verdict.label == "inconclusive"
    assert "served no request" in verdict.reason


def route(name, gain, weighed=20, line=10):
    handler = Site(file="app.py", line=line)
    return Route(
        pattern=name, requests=100, weighed=weighed, gained=gain * weighed, handler=handler, last_line=line + 5
    )


@pytest.mark.parametrize(
    ("routes", "line", "expected"),
    [
        ([route("a", 2000), route("b", 10)], None, "a"),
        ([route("a", 1000), route("b", 1000)], None, None),  # a middleware's
        ([route("a", 9000), route("b", -7000)], None, None),  # the next request frees it
        ([route("a", 100), route("b", 0)], None, None),  # too little to be the growth
        ([route("a", 2000, weighed=2), route("b", 0)], None, None),
        ([route("a", 0, weighed=0), route("b", 0, weighed=0, line=30)], 32, "b"),
    ],
)
def test_a_route_is_named_only_on_evidence(routes, line, expected):
    guilty = guilty_route(routes, 1000, [Site(file="app.py", line=line)] if line else [])
    assert (guilty and guilty.route.pattern) == expected
