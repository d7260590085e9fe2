"""Only what a run measured is ruled out."""

import pytest

from leakrepro.analysis.diagnosis import causes, diagnose
from leakrepro.analysis.diagnosis.causes import Basis, Finding
from leakrepro.record.model import Curve, Release, ScenarioRun
from leakrepro.report import build_attachment
from leakrepro.units import MIB
from leakrepro.views.content.run import run_result
from tests.support import record_of

STEPS = list(range(1, 101))
GROWING, LEVEL = [(100 + step) * MIB for step in STEPS], [100 * MIB] * 100
WORDS = ("warm-up", "fragmentation", "mapped files", "uncollected garbage", "can clear", "compiled", "traced")


def leak(**changes):
    scenario = ScenarioRun(name="made-up", source="def run(probe):\n    pass\n")
    return record_of(scenario, **{"live": GROWING, "anon": GROWING} | changes)


def ruled_out(record):
    return {word for word in WORDS if word in " ".join(record.diagnosis.ruled_out)}


def test_only_what_was_measured_is_ruled_out():
    releases = [Release(action="gc", freed={"live": 0}), Release(action="caches", freed={"live": 90 * MIB})]
    tested = leak(releases=releases, counters={"compilations": STEPS, "traces": [3] * 100})
    assert ruled_out(leak()) == {"warm-up", "fragmentation", "mapped files"}
    assert ruled_out(tested) - ruled_out(leak()) == {"uncollected garbage", "traced"}
    resident_only = leak(live=LEVEL)
    assert resident_only.verdict.layer == "anon"
    assert "fragmentation" not in ruled_out(resident_only)
    assert not record_of(live=LEVEL).diagnosis.ruled_out


@pytest.mark.parametrize(("partial", "claimed"), [(False, True), (True, False)])
def test_caches_are_ruled_out_only_if_all_were_cleared(partial, claimed):
    record = leak(releases=[Release(action="caches", freed={"live": 0}, partial=partial)])
    report = build_attachment(run_result(record)).files["report.md"].decode()
    assert ("a cache that the framework can clear" in report) == claimed


def test_one_process_rules_nothing_out_for_the_others():
    tests = {"releases": [Release(action="gc", freed={"live": 0, "tree": 0})], "counters": {"traces": [3] * 100}}
    assert {"uncollected garbage", "traced"} <= ruled_out(leak(**tests))
    tree = Curve(
        step=STEPS,
        seconds=[step / 10 for step in STEPS],
        step_seconds=[None] * 100,
        layers={"tree": GROWING},
        counters={"processes": [3] * 100},
    )
    in_workers = leak(live=LEVEL, anon=LEVEL, timeline=tree, **tests)
    assert (in_workers.verdict.label, in_workers.verdict.layer) == ("leak", "tree")
    assert not {"uncollected garbage", "traced"} & ruled_out(in_workers)


def test_the_cause_that_was_found_is_not_ruled_out(monkeypatch):
    def finds_garbage(evidence):
        yield Finding(causes.GARBAGE_CYCLES, evidence.size, Basis.OBJECTS)

    monkeypatch.setattr(diagnose, "GROWTH_RULES", [*diagnose.GROWTH_RULES, finds_garbage])
    record = leak(releases=[Release(action="gc", freed={"live": 0})])
    assert record.diagnosis.cause == "garbage-cycles"
    assert "uncollected garbage" not in ruled_out(record)
