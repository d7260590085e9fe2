"""The verdict, on made-up curves whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakrepro.analysis import thresholds
from leakrepro.analysis.failure import read_failure
from leakrepro.analysis.trend.shape import find_shape
from leakrepro.experiments.judging import judge
from leakrepro.record.model import Curve, Release
from leakrepro.units import GIB, KIB, MIB
from tests.support import curves, measurement_of, record_of
from tests.support.curves import BASE

SEEDS = range(12)


def labels(family, length):
    return {judge(measurement_of(live=family(np.random.default_rng(seed), length))).label for seed in SEEDS}


def line(rate, steps, base=BASE):
    return base + rate * np.arange(steps)


@pytest.mark.parametrize("family", curves.HEALTHY)
def test_healthy_curves_are_stable(family):
    assert labels(family, 500) == {"stable"}
    assert labels(family, 30) <= {"stable", "inconclusive"}


@pytest.mark.parametrize("family", curves.BOUNDED)
def test_growth_that_ends_is_a_plateau(family):
    assert labels(family, 500) == {"plateau"}
    assert labels(family, 30) <= {"plateau", "inconclusive"}


@pytest.mark.parametrize("family", curves.FADING)
@pytest.mark.parametrize("length", [30, 500])
def test_growth_that_fades_is_never_a_leak(family, length):
    assert "leak" not in labels(family, length)


@pytest.mark.parametrize("family", curves.LEAKING)
def test_leaks_are_found(family):
    assert labels(family, 500) == {"leak"}
    assert labels(family, 30) <= {"leak", "inconclusive"}


@given(st.lists(st.integers(0, 2**40) | st.none(), max_size=60), st.sampled_from(["completed", "out-of-memory"]))
def test_any_readings_get_one_sentence(readings, outcome):
    verdict = record_of(live=readings, anon=readings[::-1], outcome=outcome).verdict
    assert verdict.reason.endswith(".")
    assert ". " not in verdict.reason
    assert verdict.label != "oversized" or outcome == "out-of-memory"
    assert verdict.label != "leak" or verdict.bytes_per_step > 0


@given(st.integers(2 * KIB, 50 * MIB), st.integers(200, 3000), st.integers(0, 99))
def test_rate_is_right_despite_spikes_and_a_jump(rate, steps, seed):
    rng = np.random.default_rng(seed)
    curve = line(rate, steps) + GIB * (rng.random(steps) < 0.03) + 300 * rate * (np.arange(steps) > steps * 0.6)
    verdict = judge(measurement_of(live=curve))
    assert verdict.label == "leak"
    assert verdict.bytes_per_step == pytest.approx(rate, rel=0.05)


def test_interval_covers_the_true_rate_of_a_random_walk():
    intervals = []
    for seed in range(100):
        gains = np.random.default_rng(seed).exponential(MIB, 200)
        intervals.append(judge(measurement_of(live=BASE + np.cumsum(gains))).interval)
    assert sum(low <= MIB <= high for low, high in intervals) >= 88
    assert np.median([high - low for low, high in intervals]) < 0.5 * MIB


def test_finds_warm_up_and_leaves_it_out_of_the_rate():
    verdict = judge(measurement_of(live=line(10 * KIB, 500) + 20 * MIB * np.minimum(np.arange(500), 29)))
    assert (verdict.label, verdict.warmup_steps) == ("leak", 30)
    assert verdict.bytes_per_step == pytest.approx(10 * KIB)


def test_finds_where_a_late_leak_starts():
    verdict = judge(measurement_of(live=BASE + MIB * np.maximum(0, np.arange(400) - 130)))
    assert verdict.growth_steps == (131, 400)
    assert verdict.bytes_per_step == pytest.approx(MIB)


def test_rising_teeth_that_have_long_stopped_are_a_plateau():
    progress = np.minimum(np.arange(150), 61)
    curve = BASE + MIB * progress + 2 * MIB * (progress % 15)
    assert judge(measurement_of(live=curve)).label == "plateau"


def test_a_noisy_rise_that_runs_on_from_warm_up_and_stops_is_a_plateau():
    noise = 10 * MIB * np.random.default_rng(0).integers(4, size=900)
    curve = 30 * MIB + 240 * MIB * np.minimum(np.arange(900) / 380, 1) + noise
    assert judge(measurement_of(anon=curve, live=line(0, 900))).label == "plateau"


def test_time_left_is_the_headroom_over_the_rate():
    curve = line(MIB, 100, base=925 * MIB)  # ends at 1 GiB of the 4 allowed, at ten steps a second
    verdict = judge(measurement_of(live=curve, anon=curve))
    assert (verdict.steps_to_limit, verdict.seconds_to_limit) == (3072, 307.2)


def test_names_only_the_counter_that_moves_with_the_memory():
    compilations = np.cumsum(np.random.default_rng(0).random(100) < 0.5)
    counters = {"compilations": compilations.tolist(), "epochs": [step // 90 for step in range(100)], "flat": [1] * 100}
    (follows,) = judge(measurement_of(live=BASE + 5 * MIB * compilations, counters=counters)).follows
    assert follows.counter == "compilations"
    assert follows.bytes_each == pytest.approx(5 * MIB, rel=0.05)


@pytest.mark.parametrize(
    ("curve", "words"),
    [
        (line(MIB, 9), "takes 10 steps"),
        (BASE + 100 * MIB * (np.arange(100) > 94), "too close to the end"),
        (BASE + 100 * MIB * (np.arange(100) // 42), "may jump again"),
        (BASE + 100 * MIB * (1 - np.exp(-np.arange(100) / 45)), "may yet level off"),
        (line(4 * KIB, 40), "too little to be sure"),
        (line(100 * KIB, 100) + 2 * MIB * (np.arange(100) % 35), "rises and falls"),
    ],
)
def test_says_when_it_cannot_tell_and_what_to_run(curve, words):
    verdict = judge(measurement_of(live=curve))
    assert verdict.label == "inconclusive"
    assert words in verdict.reason
    assert f"--steps {verdict.suggested_steps}" in verdict.reason
    assert verdict.suggested_steps > len(curve)


def test_no_steps_means_no_rate():
    verdict = judge(measurement_of())
    assert (verdict.label, verdict.bytes_per_step) == ("inconclusive", None)


@pytest.mark.parametrize(
    ("curve", "label"),
    [
        ([], "oversized"),
        ([BASE] * 4, "oversized"),
        ([BASE] * 50, "oversized"),
        ([BASE] * 47 + [3 * BASE] * 3, "oversized"),
        (line(8 * KIB, 500), "oversized"),
        (line(30 * MIB, 100), "leak"),
        (line(GIB, 5), "leak"),
        (line(GIB, 2), "inconclusive"),
        (BASE + 500 * MIB * np.maximum(0, np.arange(100) - 94), "inconclusive"),
    ],
)
def test_running_out_of_memory(curve, label):
    assert judge(measurement_of(live=curve, outcome="out-of-memory")).label == label


@pytest.mark.parametrize("curve", [line(30 * MIB, 100), line(GIB, 5)])
@pytest.mark.parametrize(("asked", "label"), [("30. MiB", "leak"), ("6.00 GiB", "leak"), ("8.00 PiB", "oversized")])
def test_growth_is_not_blamed_for_a_request_that_dwarfs_it(curve, asked, label):
    error = f"MemoryError: Unable to allocate {asked} for an array with shape (1,) and data type float64"
    assert judge(measurement_of(live=curve, outcome="out-of-memory", traceback=error)).label == label


@pytest.mark.parametrize(
    ("amount", "size"),
    [("8.00 PiB", 8 << 50), ("7.45 GiB", 7.45 * GIB), ("74.5 GiB", 74.5 * GIB), ("745. GiB", 745 * GIB)],
)
def test_a_request_is_read_however_numpy_rounds_it(amount, size):
    assert read_failure(f"MemoryError: Unable to allocate {amount} for an array").asked == pytest.approx(size)


@pytest.mark.parametrize(("steps", "label"), [([20, 40, 60, 80, 100], "inconclusive"), ([20, *[100] * 4], "oversized")])
def test_a_few_readings_that_climb_from_step_to_step_are_not_one_large_allocation(steps, label):
    layers, seconds = {"tree": line(100 * MIB, 5).tolist()}, [0.1, 0.2, 0.3, 0.4, 0.5]
    timeline = Curve(
        step=steps, seconds=seconds, step_seconds=[None] * 5, layers=layers, counters={"processes": [2] * 5}
    )
    assert judge(measurement_of(live=[BASE] * 100, timeline=timeline, outcome="out-of-memory")).label == label


def test_rising_peaks_over_a_level_floor_are_a_leak():
    steps = np.arange(300)
    verdict = judge(measurement_of(live=BASE + MIB * steps * (steps % 10 == 0)))
    assert verdict.label == "leak"
    assert verdict.bytes_per_step == pytest.approx(MIB, rel=0.1)


def test_settling_resident_memory_is_not_growth():
    settling = BASE + 120 * MIB * (1 - np.exp(-np.arange(30) / 10))
    assert judge(measurement_of(live=[BASE] * 30, anon=settling)).label == "stable"


def test_resident_growth_is_a_leak_only_if_the_address_space_grows_too():
    flat, rising = [BASE] * 400, line(2 * MIB, 400)
    assert judge(measurement_of(live=flat, anon=rising, mapped=rising)).label == "leak"
    filling = judge(measurement_of(live=flat, anon=rising, mapped=[4 * GIB] * 400))
    assert filling.label == "inconclusive"
    assert "reserved earlier" in filling.reason


def test_small_objects_can_leak_on_their_own():
    verdict = judge(measurement_of(live=[BASE] * 300, objects=line(100, 300, base=500_000)))
    assert (verdict.label, verdict.layer) == ("leak", "objects")


def test_a_little_garbage_is_healthy_and_a_lot_is_not():
    def label(rate, objects):
        collected = [Release(action="gc", freed={"live": rate * 500, "objects": 2500})]
        return judge(measurement_of(live=line(rate, 500), objects=line(objects, 500, 10**5), releases=collected)).label

    assert (label(2 * KIB, objects=5), label(MIB, objects=5)) == ("stable", "leak")
    assert label(2 * KIB, objects=0) == "leak"  # that garbage was from start-up, and is no excuse


def test_a_layer_that_rose_between_rare_readings_forbids_stable():
    live = [BASE + step * MIB if step % 100 == 0 else None for step in range(501)]
    assert "too few readings" in judge(measurement_of(live=live, anon=[BASE] * 501)).reason


def test_a_gap_in_the_readings_does_not_invent_growth():
    live = [BASE + min(step, 5) * 4 * MIB if step < 8 or step in (98, 119) else None for step in range(120)]
    verdict = judge(measurement_of(live=live, anon=[BASE] * 120))
    assert (verdict.label, verdict.layer) == ("stable", "anon")


def with_a_gap(curve, share, readings_after):
    """The curve as read at every fourth step, except for that share of the run just before its last readings."""
    end = len(curve) - 4 * readings_after + 3
    gap = range(end - round(share * len(curve)), end)
    return [size if step % 4 == 3 and step not in gap else None for step, size in enumerate(curve)]


@pytest.mark.parametrize("source", ["marked", "loop"])
@pytest.mark.parametrize("share", [0.05, 0.1, 0.15, 0.2, 0.25, 0.28, 0.4])
def test_a_gap_in_the_readings_is_not_taken_for_a_level_stretch(share, source):
    def label(curve, readings_after=1):
        return judge(measurement_of(live=with_a_gap(curve, share, readings_after), step_source=source)).label

    rising, steps = line(MIB, 400), np.arange(400)
    assert label(rising) == ("leak" if share < thresholds.LONGEST_GAP else "inconclusive")
    assert {label(rising, readings_after) for readings_after in (2, 3, 6)} <= {"leak", "inconclusive"}
    stops_in_the_gap = np.minimum(rising, rising[round(400 * (1 - 0.7 * share))])
    assert share < thresholds.LAST_STRETCH or label(stops_in_the_gap) != "leak"
    if share < thresholds.LONGEST_GAP:
        ends_in_a_spike = 200 * MIB * (steps == 399)
        assert label(np.minimum(rising, rising[160]) + ends_in_a_spike) == "plateau"
        assert label(BASE + ends_in_a_spike) == "stable"


def against_time(sizes, interval=0.1, versions=None):
    count = len(sizes)
    seconds = (interval * np.arange(count)).tolist()
    timeline = Curve(step=[0] * count, seconds=seconds, step_seconds=[None] * count, layers={"tree": list(sizes)})
    return judge(measurement_of(step_source="time", timeline=timeline, versions=versions or {}))


def test_against_time_the_rate_is_by_the_second_and_shutdown_is_ignored():
    verdict = against_time([*line(MIB, 300), 200 * MIB, 50 * MIB])
    assert (verdict.label, verdict.bytes_per_step, verdict.growth_steps) == ("leak", None, None)
    assert verdict.bytes_per_second == pytest.approx(10 * MIB, rel=0.05)
    assert "a second" in verdict.reason


def test_against_time_start_up_is_neither_a_leak_nor_a_plateau():
    assert against_time(line(20 * MIB, 30)).label == "inconclusive"
    assert against_time(line(MIB, 300), versions={"python": "3.11"}).label == "inconclusive"  # it was still importing
    assert against_time([*line(20 * MIB, 40), *[BASE + 800 * MIB] * 60]).label == "stable"


def in_mid_step(seed, rate):
    """As a timer sees a loop: at random points of a step, and ever less often."""
    rng = np.random.default_rng(seed)
    scratch = rng.choice([0, 4 * MIB, 8 * MIB], p=[0.06, 0.74, 0.2], size=400)
    live = [size if rng.random() < 60 / (step + 1) else None for step, size in enumerate(line(rate, 400) + scratch)]
    return judge(measurement_of(live=live, anon=[BASE] * 400, step_source="loop")).label


def test_scratch_space_caught_by_a_timer_is_not_growth():
    assert {in_mid_step(seed, 0) for seed in range(100)} == {"stable"}
    assert {in_mid_step(seed, 200 * KIB) for seed in range(30)} <= {"leak", "inconclusive"}


@pytest.mark.parametrize("source", ["marked", "loop"])
@pytest.mark.parametrize("length", [60, 600])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_climb_that_is_given_back_once_is_not_stable(seed, length, source):
    def label(steps_after):
        rng = np.random.default_rng(seed)
        kept = np.linspace(0, 8 * MIB * 100 ** rng.random(), length) * (np.arange(length) < length - steps_after)
        live = curves.level(rng, length) + kept
        return judge(measurement_of(live=live, anon=live + 20 * MIB, step_source=source)).label

    assert label(1) == label(2) == "leak"
    assert {label(round(share * length)) for share in (0.06, 0.1, 0.2, 0.4)} <= {"leak", "inconclusive"}


def test_a_fragmenting_heap_that_rests_briefly_has_not_stopped():
    bursts = BASE + 3 * MIB * np.clip(np.arange(400) - 120, 0, 220)
    assert judge(measurement_of(live=[BASE] * 400, anon=bursts)).label == "inconclusive"
    assert judge(measurement_of(live=[BASE] * 400, anon=bursts, objects=line(1, 400, 10**5))).label == "leak"
    assert judge(measurement_of(live=bursts, anon=bursts, objects=line(1, 400, 10**5))).label == "plateau"


def test_a_worker_that_exits_at_the_very_end_has_still_leaked():
    tree = [*line(2 * MIB, 97).tolist(), BASE, BASE, BASE]
    timeline = measurement_of(tree=tree, counters={"processes": [2] * 97 + [1] * 3}).samples
    verdict = judge(measurement_of(live=[BASE] * 101, anon=[BASE] * 101, timeline=timeline))
    assert (verdict.label, verdict.layer) == ("leak", "tree")


@pytest.mark.parametrize(("freed", "cause"), [(2 * MIB, "framework-cache"), (100 * MIB, None)])
def test_freeing_what_start_up_left_confirms_nothing(freed, cause):
    releases = [Release(action="caches", freed={"live": freed})]
    record = record_of(live=[BASE + step * 20_000 for step in range(100)], releases=releases)
    assert (record.verdict.label, record.diagnosis.cause) == ("leak", cause)


@pytest.mark.parametrize(("gain", "allowed"), [(0, {"stable"}), (800 * MIB, {"leak", "inconclusive"})])
def test_a_wandering_heap_excuses_only_so_much(gain, allowed):
    for seed in SEEDS:
        free = 19 * MIB * np.random.default_rng(seed).integers(6, size=100) + line(gain / 100, 100, base=0)
        assert judge(measurement_of(live=[BASE] * 100, heap_free=free, anon=BASE + free)).label in allowed


# Resident MiB in healthy runs of programs/models/jax_model.py, in which each of XLA's threads fills a heap of its own.
SETTLING_HEAPS = [
    "365 455 533 467 443 560 470 569 569 452 560 623 623 623 623 623 650 660 749 767 758 758 767 758 767 767 767 767",
    "368 432 522 451 519 540 500 524 532 457 432 540 621 621 567 630 639 630 630 630 630 630 639 641 657 657 657 652",
    "370 491 541 479 532 498 532 479 533 498 619 669 722 668 775 640 641 674 713 730 703 703 704 730 730 738 746 838",
    "374 462 570 615 665 677 677 677 678 686 686 687 731 734 785 641 650 686 689 695 695 742 852 866 866 866 866 866",
]


@pytest.mark.parametrize("sizes", SETTLING_HEAPS)
def test_a_heap_that_lurches_up_and_down_at_no_clear_rate_is_no_leak(sizes):
    anon = [int(size) * MIB for size in sizes.split()]
    assert judge(measurement_of(live=[BASE] * len(anon), anon=anon)).label == "inconclusive"


def test_resident_memory_that_climbs_in_uneven_stairs_is_a_leak():
    stairs = np.cumsum([200 * MIB * (step in (20, 45, 50, 55, 70, 85, 97)) for step in range(100)])
    assert judge(measurement_of(live=[BASE] * 100, anon=BASE + stairs)).label == "leak"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_line_is_straight_however_far_apart_its_readings_are(seed):
    """A timer reads ever more rarely, so the blocks of a short run begin at unequal distances from a reading."""
    gaps = np.random.default_rng(seed).uniform(0.04, 0.08, 200)
    steps = np.unique(np.cumprod(1 + gaps).astype(int))
    steps = steps[steps <= 300].tolist()
    shape = find_shape(steps, [BASE + 100 * KIB * step for step in steps], thresholds.RESIDENT_LINE)
    assert shape.evenness > 0.99
