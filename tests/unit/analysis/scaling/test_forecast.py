"""Predictions, on made-up steps whose truth is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakrepro.analysis.refusal import Refusal
from leakrepro.analysis.scaling.budget import past_the_heap, predict_budget, span_of
from leakrepro.analysis.scaling.forecast import Forecast
from leakrepro.analysis.scaling.points import LARGEST_HEAP_BLOCK, Sample
from leakrepro.messages.sweep import why_refused
from leakrepro.units import MIB
from tests.support.steps import Phase, Step, places, point, random_step, temporary

ONE = {"x": [50, 100, 200]}
FOUR = {"x": [50, 100, 150, 200]}
TWO = {"x": [50, 100, 200], "y": [3, 6, 12]}
SMALL = {"x": [4, 8, 16]}
UPDATE = temporary(lambda x: 128)
HIDDEN = Step([UPDATE, temporary(lambda x: 4 * x)])


def peaks_alone(grid, mib, resting=None, extra=()):
    """As on a GPU, where no part of a step is seen."""
    samples = [Sample(point(at, mib(**at)), resting_bytes=resting and resting * MIB) for at in places(grid)]
    return Forecast(list(grid), [*samples, *map(Sample, extra)])


def predicted(forecast, **knobs):
    """The peak in MiB, or the reason for refusing."""
    try:
        return forecast.predict(knobs).peak_bytes / MIB
    except Refusal as refusal:
        why_refused(refusal)  # Every reason has a sentence.
        return refusal.reason


def test_a_part_that_another_hides_at_every_point_is_followed():
    forecast = HIDDEN.forecast(SMALL)

    assert predicted(forecast, x=24) == pytest.approx(428, rel=0.01)
    assert predicted(forecast, x=64) == pytest.approx(556, rel=0.01)
    assert forecast.law({"x": 64}).terms[0].bytes == pytest.approx(4 * MIB, rel=0.01)
    hidden = forecast.hidden_part({"x": 64})
    assert (hidden.line, hidden.up_to) == ("train.py:2", {"x": 16})
    assert forecast.hidden_part({"x": 24}) is None


def test_generated_steps_are_predicted_at_four_times_the_size():
    errors, was_hidden = [], []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        step = random_step(rng)
        forecast = step.forecast({"x": [8, 16, 32]}, rng)
        if not isinstance(peak := predicted(forecast, x=128), str):
            errors.append(peak / (step.held(x=128) + step.files) - 1)
            was_hidden.append(forecast.hidden_part({"x": 128}) is not None)

    assert len(errors) >= 190, "refusing is no way to be right"
    assert sum(was_hidden) >= 50
    assert max(map(abs, errors)) < 0.02


def test_from_their_peaks_alone_they_are_predicted_well_or_refused():
    errors = []
    for seed in range(300):
        step = random_step(np.random.default_rng(seed))
        if not isinstance(peak := predicted(peaks_alone({"x": [50, 100, 200]}, step.held, step.base), x=800), str):
            errors.append(peak / step.held(x=800) - 1)

    assert len(errors) >= 20
    assert max(map(abs, errors)) <= 0.1


@pytest.mark.parametrize(
    ("mib", "resting", "expected"),
    [
        (lambda x: 300 + 5 * x, 300, 4300),
        (lambda x: 300 + 5 * x, None, 4300),
        (lambda x: 900 + x / 10, 300, "hidden"),
        (lambda x: 900, 300, "no-effect"),
        (lambda x: 300 + x**3 / 5000, 300, "wide-range"),
        (lambda x: 300 + 500 * (x > 150), 300, "wide-range"),
        (lambda x: 300 + 10 * max(0, x - 80), 300, "wide-range"),
        (lambda x: 300 + min(x, 150) * 5, None, "wide-range"),
        (lambda x: 900 - 3 * x, None, "no-effect"),
    ],
    ids=["line", "no-resting", "slight", "flat", "cubic", "step", "starts-flat", "ceiling", "falling"],
)
def test_a_peak_alone(mib, resting, expected):
    assert predicted(peaks_alone(ONE, mib, resting), x=800) == pytest.approx(expected)


def test_a_square_needs_a_block_that_shows_it_or_a_fourth_point():
    def attention(x):
        return 2 * x + x * x / 100

    def corner(x):
        """This is on a parabola too, at the three points."""
        return max(25 + 1.5 * (x - 50), 3 * x - 200)

    assert predicted(Step([Phase(attention, lambda x: x * x / 100)]).forecast(ONE), x=800) == pytest.approx(
        8300, rel=0.01
    )
    assert predicted(Step([Phase(attention, lambda x: x)]).forecast(ONE), x=800) == "wide-range"
    assert predicted(peaks_alone(FOUR, attention), x=800) == pytest.approx(8000)
    assert predicted(peaks_alone(ONE, corner), x=800) == "wide-range"
    assert predicted(Step([Phase(corner, lambda x: x * x / 10_000)]).forecast(ONE), x=800) == "wide-range"


def test_a_corner_is_no_obstacle_where_another_part_shows_what_follows_it():
    backward = Phase(lambda x: max(40, 4 * x), lambda x: x)

    assert predicted(Step([backward]).forecast(SMALL), x=64) == "wide-range"
    assert predicted(Step([backward, temporary(lambda x: 4 * x)]).forecast(SMALL), x=64) == pytest.approx(556, rel=0.01)


def test_a_fixed_block_that_is_freed_at_random_is_not_followed():
    collected = Phase(lambda x: {4: 1, 8: 1, 16: 60}[x], lambda x: 1)

    assert predicted(Step([*HIDDEN.phases, collected]).forecast(SMALL), x=64) == pytest.approx(556, rel=0.01)


@pytest.mark.parametrize(("block", "expected"), [(1, pytest.approx(1340, rel=0.05)), (0.1, "fragmentation")])
def test_free_space_in_the_heap_matters_while_blocks_stay_in_it(block, expected):
    step, rng = Step([Phase(lambda x: 16 * x, lambda x: block * x)]), np.random.default_rng(0)
    samples = [step.sample(at, rng, free=8 * at["x"], heap_limit=LARGEST_HEAP_BLOCK) for at in places(SMALL)]

    assert predicted(Forecast(["x"], samples), x=64) == expected


def test_the_size_whose_blocks_leave_the_heap_is_worth_a_trial_if_it_may_fit():
    step, rng = Step([Phase(lambda x: 2 * x, lambda x: x / 4)]), np.random.default_rng(0)
    samples = [step.sample(at, rng, free=2 * at["x"], heap_limit=LARGEST_HEAP_BLOCK) for at in places(SMALL)]
    forecast, span = Forecast(["x"], samples), span_of(SMALL["x"], None, None)

    assert past_the_heap(forecast, 570 * MIB, {}, span) == 128
    assert past_the_heap(forecast, 530 * MIB, {}, span) is None


def test_native_threads_that_overlap_by_chance_do_not_flatten_the_prediction():
    """In the smaller runs, one step's buffer was still there when the next one's was filled."""
    samples = []
    for x, overlap in [(4, 36), (8, 24), (16, 0)]:
        sample = Step([Phase(lambda x, more=overlap: 4 * x + more, lambda x: 4 * x)]).sample(
            {"x": x}, np.random.default_rng(0)
        )
        sample.moments[0].stack = ""
        samples.append(sample)

    assert predicted(Forecast(["x"], samples), x=64) == pytest.approx(556, rel=0.01)


@pytest.mark.parametrize(("more", "expected"), [(6, pytest.approx(562, rel=0.01)), (60, "wide-range")])
def test_one_run_that_holds_a_little_more_beside_its_blocks_is_no_bend(more, expected):
    rng = np.random.default_rng(0)
    samples = [HIDDEN._replace(base=300 + more * (at["x"] == 16)).sample(at, rng) for at in places(SMALL)]

    assert predicted(Forecast(["x"], samples), x=64) == expected


@pytest.mark.parametrize("odd", SMALL["x"])
@pytest.mark.parametrize("kib", [-400, -300, -200, -100, 100, 200, 300, 400])
def test_no_small_difference_between_runs_is_magnified_into_a_refusal(odd, kib):
    step, rng = Step([temporary(lambda x: 48), temporary(lambda x: x)], base=16, noise=0), np.random.default_rng(0)
    samples = [step._replace(base=16 + kib / 1024 * (at["x"] == odd)).sample(at, rng) for at in places(SMALL)]

    assert predicted(Forecast(["x"], samples), x=100) == pytest.approx(116, rel=0.01)


def test_a_pool_can_hide_a_part():
    step = Step([Phase(lambda x: 500 + x, lambda x: x / 100)])

    assert predicted(step.forecast(SMALL), x=64) == pytest.approx(864, rel=0.01)
    assert predicted(step.forecast(SMALL, pooled_bytes=500 * MIB), x=64) == "hidden"


def test_workers_that_grow_are_added():
    samples = [HIDDEN.sample(at, np.random.default_rng(0)) for at in places(SMALL)]
    for sample in samples:
        sample.point.peak_bytes = sample.point.held_bytes = sample.point.peak_bytes + 10 * sample.point.knobs["x"] * MIB

    assert predicted(Forecast(["x"], samples), x=64) == pytest.approx(556 + 640, rel=0.01)


def test_two_knobs_with_a_hidden_product():
    step = Step([temporary(lambda x, y: 700), temporary(lambda x, y: x * y / 4)], noise=0.02)

    assert predicted(step.forecast(TWO), x=800, y=12) == pytest.approx(2700, rel=0.01)
    assert predicted(step.forecast(TWO), x=400, y=20) == pytest.approx(2300, rel=0.01)
    assert predicted(step.forecast(TWO), x=75, y=4) == pytest.approx(1000, rel=0.01)


def test_no_size_is_predicted_far_out():
    forecast = peaks_alone(ONE, lambda x: 300 + 5 * x)

    assert predicted(forecast, x=20_000) == pytest.approx(100_300)
    assert predicted(forecast, x=20_001) == "too-far"


def test_running_out_is_a_lower_bound():
    def forecast(grid, x, mib):
        return peaks_alone(grid, lambda x: 100 + x, extra=[point({"x": x}, mib, "out-of-memory")])

    assert predicted(forecast(ONE, 800, 500), x=800) == pytest.approx(900)
    assert forecast(ONE, 400, 510).predict({"x": 400}).low_bytes >= 510 * MIB
    with pytest.raises(Refusal, match="contradicted"):
        forecast(ONE, 250, 500)
    with pytest.raises(Refusal, match="few-fit-in-memory"):
        forecast({"x": [50, 100]}, 800, 500)


@settings(deadline=None, max_examples=30)
@given(budget=st.integers(320, 20_000), whole=st.booleans())
def test_the_predicted_largest_wastes_little_and_leaves_out_mapped_files(budget, whole):
    values = [50, 100, 200] if whole else [50.0, 100.0, 200.0]
    forecast = Step([temporary(lambda x: 5 * x)], files=200, noise=0).forecast({"x": values})
    found = predict_budget(forecast, budget * MIB, {}, span_of(values, None, None))

    assert type(found.largest["x"]) is (int if whole else float)
    assert 0.96 * budget <= 300 + 5 * found.largest["x"] <= budget
    assert (found.status, found.limited_by) == ("predicted", "budget")


def test_a_budget_holds_the_second_knob_and_respects_the_first_ones_range():
    def budget(mib, high=None):
        forecast = peaks_alone(TWO, lambda x, y: 300 + x * y / 4)
        return predict_budget(forecast, mib * MIB, {"y": 6}, span_of(TWO["x"], None, high))

    assert budget(1500).largest == {"x": pytest.approx(800, rel=0.03), "y": 6}
    assert [knobs["x"] for knobs in budget(1500).alternatives] == pytest.approx([1600, 800, 400], rel=0.03)
    assert (budget(1500, 512).largest["x"], budget(1500, 512).limited_by) == (512, "knob")
    with pytest.raises(Refusal) as caught:
        budget(200)
    assert "Even x=1 y=6 is predicted to need 302 MiB" in why_refused(caught.value)
