"""Threads, garbage and bounded growth, on made-up curves."""

import numpy as np
import pytest

from leakrepro.experiments.judging import judge
from leakrepro.units import GIB, MIB
from leakrepro.views.content import summary
from tests.support import measurement_of, record_of


@pytest.mark.parametrize("counts", [[min(step, 40) for step in range(300)], [3 + step % 50 for step in range(300)]])
def test_a_pool_of_threads_is_no_leak(counts):
    assert judge(measurement_of(live=[100 * MIB] * 300, counters={"threads": counts})).label == "stable"


def test_a_few_dozen_threads_in_a_straight_line_are_a_leak():
    counts = [3 + step // 4 for step in range(280)]
    assert judge(measurement_of(live=[100 * MIB] * 280, counters={"threads": counts})).threads.running == 72


def sawtooth(lengths, collects=True):
    live = [20 * MIB + 6 * MIB * step for length in lengths for step in range(length)]
    collected = [500 * tooth * collects for tooth, length in enumerate(lengths) for _ in range(length)]
    return judge(measurement_of(live=live, counters={"collected objects": collected}))


def test_garbage_is_a_leak_only_if_ever_more_of_it_waits():
    assert sawtooth([4, 7, 11, 21, 6]).label == "leak"
    assert sawtooth([12] * 5).label == "stable"
    assert sawtooth([4, 20, 20, 21, 6]).label != "leak"
    assert sawtooth([4, 7, 11, 21, 6], collects=False).label != "leak"


@pytest.mark.parametrize(
    ("most", "words"),
    [(128, "It stops at about 735 MiB, once there are 128 lengths."), (5000, "reaches the 4 GiB limit")],
)
def test_time_left_ends_with_a_counter_whose_limit_is_known(most, words):
    sizes = [100 * MIB + 5 * MIB * step for step in range(30)]
    record = record_of(
        live=sizes, anon=sizes, counters={"lengths": list(range(1, 31))}, counter_limits={"lengths": most}
    )
    assert record.verdict.label == "leak"
    assert (record.verdict.bound_bytes > 4 * GIB) == (record.verdict.steps_to_limit is not None)
    assert words in dict(summary.facts(record))["Time left"]


def test_time_left_says_what_it_assumes_of_compiling():
    sizes = [100 * MIB + 5 * MIB * step for step in range(30)]
    record = record_of(live=sizes, anon=sizes, counters={"compilations": list(range(30))})
    assert "assumes that it never stops compiling" in dict(summary.facts(record))["Time left"]


@pytest.mark.parametrize(("drift", "label"), [(20, "plateau"), (95, "inconclusive")])
def test_a_heap_may_settle_a_little_after_a_cache_has_filled(drift, label):
    steps = np.arange(1500)
    live = 90 * MIB + 24 * MIB * np.minimum(steps / 550, 1)
    drifted = drift * MIB * np.interp(steps, [550, 800, 1000, 1250, 1500], [0, 0.15, 0.5, 0.65, 1])
    anon = 60 * MIB + live + drifted
    assert judge(measurement_of(live=live, anon=anon, mapped=anon)).label == label
