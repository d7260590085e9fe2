"""Laws, ranges and budgets, on seeded simulations whose truth is known."""

import contextlib
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakrepro.analysis.refusal import Refusal
from leakrepro.analysis.scaling import Scaling, Span
from leakrepro.experiments.sweep import budget_for, prediction_for
from leakrepro.messages.sweep import why_refused
from leakrepro.record.sweep import Point
from leakrepro.units import MIB

ONE = {"x": [50, 100, 200]}
FIVE = {"x": [25, 50, 100, 150, 200]}
TWO = {"x": [50, 100, 200], "y": [3, 6, 12]}


def points_of(grid, mib, noise=0.0, rng=None):
    places = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    wobbles = 1 + noise * (rng or np.random.default_rng(0)).normal(size=len(places))
    return [point(place, mib(**place) * wobble) for place, wobble in zip(places, wobbles, strict=True)]


def point(knobs, mib, outcome="completed"):
    return Point(knobs=knobs, outcome=outcome, label="stable", peak_bytes=round(mib * MIB))


@contextlib.contextmanager
def refused(words):
    with pytest.raises(Refusal) as caught:
        yield
    assert words in why_refused(caught.value)


def scaling_of(grid, mib, noise=0.0, rng=None, extra=()):
    return Scaling(list(grid), [*points_of(grid, mib, noise, rng), *extra])


@pytest.mark.parametrize(
    ("grid", "mib", "name", "powers"),
    [
        (ONE, lambda x: 300, "constant", []),
        (ONE, lambda x: 300 + 2 * x, "linear", [{"x": 1}]),
        (ONE, lambda x: 300 + x * x / 100, "quadratic", [{"x": 2}]),
        (FIVE, lambda x: 300 + 2 * x + x * x / 100, "quadratic", [{"x": 1}, {"x": 2}]),
        (TWO, lambda x, y: 300 + 2 * x, "linear", [{"x": 1}]),
        (TWO, lambda x, y: 300 + x + 20 * y, "linear", [{"x": 1}, {"y": 1}]),
        (TWO, lambda x, y: 300 + x * y / 10, "product", [{"x": 1, "y": 1}]),
        (TWO, lambda x, y: 300 + x + x * y / 10, "product", [{"x": 1}, {"x": 1, "y": 1}]),
        (TWO, lambda x, y: 300 + x * x * y / 1000, "quadratic", [{"x": 2, "y": 1}]),
    ],
)
def test_finds_the_law(grid, mib, name, powers):
    law = scaling_of(grid, mib, noise=0.001).law()

    assert (law.name, [term.powers for term in law.terms]) == (name, powers)


@pytest.mark.parametrize("noise", [0.001, 0.005])
@pytest.mark.parametrize(
    ("grid", "mib"),
    [
        (ONE, lambda x: 300),
        (ONE, lambda x: 300 + 5 * x),
        (FIVE, lambda x: 300 + 5 * x),
        (ONE, lambda x: 300 + x * x / 40),
        (ONE, lambda x: 320 + 0.3 * x + x * x / 8000),  # attention: a square that small runs barely show
        (FIVE, lambda x: 300 + 5 * x + x * x / 200),
        (TWO, lambda x, y: 300 + x * y / 4),
    ],
    ids=["constant", "linear", "linear-5", "quadratic", "hidden-square", "mixed-5", "product"],
)
def test_the_range_covers_a_real_run_at_four_times_the_size(grid, mib, noise):
    rng = np.random.default_rng(1)
    target = {name: {"x": 800, "y": 12}[name] for name in grid}
    covered = []
    for _ in range(60):
        try:
            prediction = prediction_for(scaling_of(grid, mib, noise, rng), target)
        except Refusal:
            continue
        if prediction.peak_bytes:
            real = mib(**target) * MIB * (1 + noise * rng.normal())
            covered.append(prediction.low_bytes <= real <= prediction.high_bytes)

    assert len(covered) >= 30, "refusing is no way to be right"
    assert np.mean(covered) >= 0.9


def test_a_clean_line_gets_a_narrow_range():
    prediction = prediction_for(scaling_of(ONE, lambda x: 300 + 5 * x, noise=0.001), {"x": 800})

    assert prediction.peak_bytes == pytest.approx(4300 * MIB, rel=0.01)
    assert prediction.high_bytes - prediction.low_bytes < 0.15 * prediction.peak_bytes


@pytest.mark.parametrize(
    "mib",
    [
        lambda x: 300 + x**3 / 5000,
        lambda x: 300 + 500 * (x > 150),
        lambda x: 300 + 10 * max(0, x - 80),
        lambda x: 900 - 3 * x,
        lambda x: 300 + min(x, 100) * 5,
    ],
    ids=["cubic", "step", "starts-flat", "falling", "ceiling"],
)
@pytest.mark.parametrize("grid", [ONE, FIVE], ids=["3", "5"])
def test_a_poor_fit_predicts_nothing(grid, mib):
    with refused("Add more"):
        scaling_of(grid, mib, noise=0.001)


def test_a_knob_with_no_visible_effect_is_not_trusted_far_out():
    scaling = scaling_of({"x": [1, 2, 3]}, lambda x: 20)

    assert prediction_for(scaling, {"x": 6}).peak_bytes == pytest.approx(20 * MIB)
    assert "allow anything" in prediction_for(scaling, {"x": 300}).refusal
    assert "100 times" in prediction_for(scaling, {"x": 301}).refusal
    assert budget_for(scaling, 1000 * MIB, {}, Span()).limited_by == "evidence"


def test_running_out_is_a_lower_bound():
    def line(x):
        return 100 + x

    killed_early = scaling_of(ONE, line, extra=[point({"x": 800}, 500, "out-of-memory")])
    assert killed_early.law().terms[0].bytes == pytest.approx(MIB)

    with refused("x=250 ran out of memory at 500 MiB"):
        scaling_of(ONE, line, extra=[point({"x": 250}, 500, "out-of-memory")])
    with refused("there are 2"):
        scaling_of({"x": [50, 100]}, line, extra=[point({"x": 800}, 500, "out-of-memory")])

    just_above = scaling_of(ONE, line, extra=[point({"x": 400}, 510, "out-of-memory")])
    assert prediction_for(just_above, {"x": 400}).low_bytes >= 510 * MIB
    assert budget_for(just_above, 509 * MIB, {}, Span()).largest["x"] < 400


@given(budget=st.integers(320, 20_000), whole=st.booleans())
def test_the_largest_fits_and_wastes_little(budget, whole):
    grid = ONE if whole else {"x": [50.0, 100.0, 200.0]}
    found = budget_for(scaling_of(grid, lambda x: 300 + 5 * x), budget * MIB, {}, Span())

    assert type(found.largest["x"]) is (int if whole else float)
    assert 0.96 * budget <= 300 + 5 * found.largest["x"] <= budget
    assert found.limited_by == "budget"


def test_a_budget_holds_the_second_knob_and_respects_the_first_ones_range():
    scaling = scaling_of(TWO, lambda x, y: 300 + x * y / 4)
    found = budget_for(scaling, 1500 * MIB, {"y": 6}, Span())

    assert found.largest == {"x": pytest.approx(800, rel=0.03), "y": 6}
    assert [knobs["x"] for knobs in found.alternatives] == pytest.approx([1600, 800, 400], rel=0.03)
    capped = budget_for(scaling, 1500 * MIB, {"y": 6}, Span(high=512))
    assert (capped.largest["x"], capped.limited_by) == (512, "knob")
    assert "Even x=1 y=6 needs about 302 MiB" in budget_for(scaling, 200 * MIB, {"y": 6}, Span()).refusal
