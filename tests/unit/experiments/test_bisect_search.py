"""The search of `bisect`, on made-up records."""

from datetime import date
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from leakrepro.analysis.bisection import GrowthLine, PeakLine, draw_line
from leakrepro.analysis.refusal import Refusal
from leakrepro.errors import CannotMeasureError
from leakrepro.experiments.bisect import bisect
from leakrepro.experiments.cache import RunCache
from leakrepro.experiments.releases import Releases
from leakrepro.messages.bisection import why_skipped
from leakrepro.runner.envs.pythons import Python
from leakrepro.runner.envs.releases import Release
from leakrepro.units import KIB, MIB
from leakrepro.workload.command import Command
from leakrepro.workload.options import Options
from tests.support import record_of


def growing(rate, steps=100, **changes):
    return record_of(live=[50 * MIB + rate * step for step in range(steps)], **changes)


LEAKING, RESIDUE, FLAT = growing(15 * MIB), growing(150 * KIB), growing(0)
CRASHED = growing(0, outcome="crashed", ending="It crashed.")


class Replay(Releases):
    """Stands in for the runs, so that many histories can be searched."""

    def __init__(self, records, second_runs=None):
        self.releases = [
            Release(Version(f"1.{place // 4}.{place % 4}"), date(2020, 1, 1), False, None, frozenset())
            for place in range(len(records))
        ]
        with mock.patch("leakrepro.experiments.releases.choose_python", return_value=Python("python", "3.11.7", [])):
            super().__init__("tinynet", self.releases, Command(["made-up"]), Options(), RunCache("unused"))
        self.records, self.second_runs, self.runs = records, second_runs or {}, 0

    def run(self, version, again=False, as_of=None):
        self.runs += 1
        place = self.versions.index(version)
        return self.second_runs.get(place, self.records[place]) if again else self.records[place]

    def bisect(self):
        return bisect(self, None, False)


@given(st.integers(1, 20), st.integers(1, 20), st.sets(st.integers(1, 38)), st.booleans())
def test_the_search_ends_on_the_nearest_releases_that_run(first, second, broken, began):
    sides = (RESIDUE, LEAKING) if began else (LEAKING, RESIDUE)
    records = [sides[0]] * first + [sides[1]] * second
    broken = {place for place in broken if place < len(records) - 1}
    replay = Replay([CRASHED if place in broken else record for place, record in enumerate(records)])
    boundary = replay.bisect().boundary
    before, after = max(set(range(first)) - broken), min(set(range(first, len(records))) - broken)
    assert (boundary.before, boundary.after) == tuple(str(replay.releases[p].version) for p in (before, after))
    assert boundary.change == ("began" if began else "fixed")
    assert replay.runs <= 11 + 2 * len(broken)


@pytest.mark.parametrize("ends", [(FLAT, FLAT), (LEAKING, growing(10 * MIB))])
def test_ends_that_do_not_differ_name_no_culprit(ends):
    replay = Replay([ends[0], RESIDUE, ends[1]])
    bisection = replay.bisect()
    assert (bisection.boundary, replay.runs) == (None, 2)
    assert "do not differ" in bisection.conclusion


@pytest.mark.parametrize("second_runs", [{0: LEAKING}, {1: FLAT}, {1: CRASHED}])
def test_a_difference_that_does_not_repeat_names_no_culprit(second_runs):
    bisection = Replay([FLAT, LEAKING], second_runs).bisect()
    assert (bisection.boundary, bisection.boundaries) == (None, [])
    assert "no release is named" in bisection.conclusion


@pytest.mark.parametrize("end", [CRASHED, growing(0, steps=3), growing(0, outcome="out-of-memory")])
def test_an_end_that_cannot_be_judged_stops_it(end):
    with pytest.raises(CannotMeasureError, match=r"tinynet 1\.0\.0 is an end of the range"):
        Replay([end, LEAKING]).bisect()


def test_rates_decide_where_labels_agree():
    assert LEAKING.verdict.label == RESIDUE.verdict.label == "leak"
    assert draw_line([LEAKING, RESIDUE]).rate == pytest.approx(1.5 * MIB, rel=0.05)


def test_unsure_growth_is_not_taken_for_either_side():
    unsure = growing(MIB)
    unsure.verdict.interval = (0.5 * MIB, 2.0 * MIB)
    with pytest.raises(Refusal) as caught:
        GrowthLine(MIB, "step").affected(unsure)
    assert "either side" in why_skipped(caught.value)
    unsure.verdict.label, unsure.verdict.layer = "inconclusive", "anon"
    assert draw_line([unsure, FLAT]) is None
    with pytest.raises(Refusal) as caught:
        PeakLine(500 * MIB).affected(growing(0, outcome="out-of-memory"))
    assert "below --max-peak" in why_skipped(caught.value)
