"""The search for the largest size that fits, against made-up programs."""

import statistics

import numpy as np
import pytest

from leakrepro.analysis.scaling.budget import span_of
from leakrepro.analysis.scaling.search import MOST_RUNS, Search
from leakrepro.record.sweep import Trial
from leakrepro.units import MIB
from tests.support.steps import point, random_step

VALUES = [8, 16, 32]


def trial(x, mib, budget, is_killed=True):
    if mib is None:
        return Trial(point=point({"x": x}, 10, "crashed"), result="failed")
    if mib > budget:
        return Trial(point=point({"x": x}, *((budget + 1, "out-of-memory") if is_killed else (mib,))), result="over")
    return Trial(point=point({"x": x}, mib), result="ran")


def search(mib, budget, guess=None, values=VALUES, swept=None, is_killed=True, high=None):
    """Return the answer and the sizes that ran. `swept` is what the points saw, if that is less than a trial sees."""
    points = [trial(x, (swept or mib)(x), budget, is_killed=False) for x in values]
    found = Search("x", budget * MIB, span_of(values, None, high), points, guess or (lambda size: None))
    while (x := found.next_value()) is not None:
        found.add(trial(x, mib(x), budget, is_killed))
    return found.answer(), [run.point.knobs["x"] for run in found.trials]


def largest(mib, budget):
    return max(x for x in range(1, 3201) if mib(x) <= budget)


def generated(seed):
    """A step, and a budget that lets it go to somewhere between 1 and 1000."""
    rng = np.random.default_rng(seed)
    step = random_step(rng)
    return rng, step.held, step.held(x=int(10 ** rng.uniform(0, 3))) * rng.uniform(1.02, 1.1)


@pytest.mark.parametrize("is_killed", [True, False], ids=["host", "gpu"])
@pytest.mark.parametrize(("error", "usual_runs"), [(1, 3), (1.2, 6), (0.8, 5), (5, 8), (0.3, 7), (None, 8)])
def test_the_answer_ran_twice_and_is_near_the_largest_however_wrong_the_guess(error, usual_runs, is_killed):
    counts = []
    for seed in range(20):
        _, held, budget = generated(seed)

        def mib(x, held=held):
            return held(x=x)

        truth = largest(mib, budget * 0.995 - 1)
        guess = error and (lambda size, truth=truth: max(1, int(error * truth)))
        answer, ran = search(mib, budget, guess, is_killed=is_killed)

        assert mib(answer.largest) <= budget
        assert ran.count(answer.largest) == 2
        assert answer.largest >= 0.9 * truth, (seed, ran)
        counts.append(len(ran))
    assert statistics.median(counts) <= usual_runs


@pytest.mark.parametrize("spread", [0.003, 0.02, 0.06])
def test_runs_that_differ_get_room(spread):
    failures, shares = [], []
    for seed in range(100):
        rng = np.random.default_rng(seed)

        def mib(x, rng=rng):
            return (300 + 4 * x) * (1 + spread * rng.normal())

        answer, ran = search(mib, 1100, lambda size: int((size / MIB - 300) / 4))
        assert len(ran) <= MOST_RUNS
        if answer.largest:
            failures += [mib(answer.largest) > 1100 for _ in range(50)]
            shares.append(answer.largest / 200)

    assert len(shares) >= 98
    assert np.mean(failures) < 0.03
    assert np.median(shares) > 0.9 - 4 * spread


def test_a_size_that_ran_once_is_judged_with_its_neighbours():
    """These are trials of a small GPT-2. By its one run alone, 26 would need over 100 MiB of room."""
    found = Search("x", 768 * MIB, span_of(VALUES, None, None), [], lambda size: None)
    for x, mib in [(32, 762), (32, 726), (22, 623), (26, 679), (28, 739), (28, 706), (28, 669), (28, 740), (23, 674)]:
        found.add(trial(x, mib, 768))
    assert found.next_value() >= 26


def test_two_runs_that_agree_are_too_few_where_the_heap_has_much_free_space():
    found = Search("x", 500 * MIB, span_of(VALUES, None, 100), [], lambda size: None)
    for _ in range(2):
        found.add(Trial(point=point({"x": 100}, 470, heap_free_bytes=100 * MIB), result="ran"))
    assert (found.next_value(), found.answer().largest) == (100, None)

    found.add(trial(100, 550, 500))
    assert found.next_value() < 100


def test_a_size_that_is_killed_between_two_that_ran_shows_how_much_room_is_needed():
    found = Search("x", 500 * MIB, span_of(VALUES, None, None), [], lambda size: None)
    for x, mib in [(100, 470), (100, 470), (120, 490), (101, 501)]:
        found.add(trial(x, mib, 500))
    assert (found.answer().largest, found.answer().limited_by) == (100, "spread")

    for x, mib in [(50, 420), (60, 501)]:
        found.add(trial(x, mib, 500))
    assert found.answer().room_bytes == 70 * MIB


def test_two_close_sizes_that_agree_by_chance_do_not_send_the_search_far_off():
    points = [trial(x, 220 + 4 * x, 512) for x in VALUES]
    found = Search("x", 512 * MIB, span_of(VALUES, None, None), points, lambda size: None)
    for x in (58, 66):
        found.add(trial(x, 465, 512))

    assert 66 < found.next_value() < 80


def test_work_that_the_points_never_reached_is_found():
    answer, _ = search(lambda x: 300 + 100 * x, 1000, lambda size: 600, swept=lambda x: 300 + x)

    assert (answer.largest, answer.limited_by) == (6, "budget")


def test_nothing_fits_after_one_run_of_the_smallest_size():
    answer, ran = search(lambda x: 900 + x, 500)

    assert (answer.largest, answer.too_large, ran) == (None, 1, [1])


def test_a_size_that_fails_for_another_reason_is_not_named():
    answer, _ = search(lambda x: 300 + x if x <= 100 else None, 1000, lambda size: 690)
    assert answer.largest <= 100
    assert answer.limited_by == "failure"

    answer, ran = search(lambda x: None, 1000, lambda size: 690, swept=lambda x: 300 + x)
    assert answer.largest is None
    assert len(ran) <= 5


def test_a_program_that_takes_only_some_values_gets_one_of_its_points():
    answer, _ = search(lambda x: None if x & (x - 1) else 300 + x, 1000, lambda size: 690)

    assert answer.largest in (32, 64, 128, 256, 512)


def test_a_knob_that_is_capped_is_not_followed_past_its_cap():
    answer, ran = search(lambda x: 300 + 2 * min(x, 100), 1000, lambda size: int((size / MIB - 300) / 2))

    assert (answer.largest, answer.limited_by) == (100, "program")
    assert len(ran) <= 5


def test_a_knob_that_is_ignored_stays_at_the_largest_point():
    answer, _ = search(lambda x: 300, 1000)

    assert (answer.largest, answer.limited_by) == (32, "program")


def test_a_knob_is_kept_in_its_range():
    answer, ran = search(lambda x: 300 + x, 1000, high=100)

    assert (answer.largest, answer.limited_by, max(ran)) == (100, "knob", 100)


@pytest.mark.parametrize("budget", [330, 500, 3000])
def test_a_float_knob(budget):
    answer, _ = search(lambda x: 300 + 100 * x, budget, values=[0.25, 0.5, 1.0])

    assert type(answer.largest) is float
    assert 0.9 * (0.995 * budget - 300) <= 100 * answer.largest <= budget - 300
    assert answer.limited_by == "budget"
