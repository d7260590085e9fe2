"""A job that shares its cgroup."""

import pytest

from leakrepro.record.cgroup import Cgroup
from leakrepro.record.model import Curve
from leakrepro.units import GIB, MIB
from tests.support import record_of

LEVEL, CLIMB = [100] * 100, [0] * 80 + list(range(0, 800, 40))


def record_with(own, others, outcome="out-of-memory"):
    whole = [(mine + theirs) * MIB for mine, theirs in zip(own, others, strict=True)]
    timeline = Curve(
        step=list(range(1, 101)),
        seconds=[row / 10 for row in range(1, 101)],
        step_seconds=[None] * 100,
        layers={"tree": [size * MIB for size in own], "cgroup": whole},
    )
    cgroup = Cgroup(version=2, limit_bytes=GIB, peak_bytes=max(whole), killed_job=outcome == "out-of-memory")
    return record_of(live=[50 * MIB] * 100, timeline=timeline, cgroup=cgroup, outcome=outcome)


def test_what_others_take_is_no_leak_of_the_job():
    assert record_with(LEVEL, [8 * row for row in range(100)], "completed").verdict.label == "stable"


@pytest.mark.parametrize("own", [LEVEL, [60, 140] * 50])
def test_a_job_that_others_crowd_out_is_not_too_large(own):
    verdict = record_with(own, CLIMB).verdict
    assert (verdict.label, "something else in its cgroup" in verdict.reason) == ("inconclusive", True)


@pytest.mark.parametrize("ranks", [1, 8])
def test_a_job_that_climbs_itself_is_not_excused_by_its_peers(ranks):
    spike = [0] * 99 + [800 // ranks]
    record = record_with([100 + size for size in spike], [50 + (ranks - 1) * size for size in spike])
    assert record.verdict.label == "oversized"
