"""What a comparison may claim."""

import msgspec
import numpy as np
import pytest

from leakrepro.analysis import comparison
from leakrepro.analysis.comparison import summarise
from leakrepro.analysis.spread import direction, t95
from leakrepro.catalog.scenario import find_scenario
from leakrepro.experiments.variants import line_up
from leakrepro.messages.comparison import OBSTACLES, cautions, conclude, measure_against
from leakrepro.record.model import ScenarioRun
from leakrepro.units import GIB, MIB
from leakrepro.workload.options import Options
from leakrepro.workload.scenario import ScenarioWorkload
from tests.support import record_of


def run(live=100, peak=300, rate=0.0, seconds=0.1, steps=100, limit=4 * GIB, **changes):
    record = record_of(live=[(live + rate * step) * MIB for step in range(steps)], peak_bytes=peak * MIB, **changes)
    record.samples.step_seconds = [seconds] * steps
    record.settings.memory_limit_bytes = limit
    return record


def contrast(before, after):
    entries = [summarise("old", "reported", before), summarise("new", "fix", after)]
    entries[1].contrast = measure_against(*entries)
    return entries[1].contrast.effect, conclude(entries)


@pytest.mark.parametrize(("freedom", "tabulated"), [(1, 12.706), (2, 4.303), (3, 3.182), (10, 2.228), (100, 1.984)])
def test_t_matches_the_tables(freedom, tabulated):
    assert t95(freedom) == pytest.approx(tabulated, rel=0.02)


@pytest.mark.parametrize("repeats", [2, 3, 5])
def test_like_runs_are_rarely_called_different_and_unlike_ones_usually_are(repeats):
    rng = np.random.default_rng(repeats)

    def share_called(gap):
        pairs = (rng.normal([[100], [100 + gap]], 1, (2, repeats)).tolist() for _ in range(500))
        return np.mean([direction(before, after, 0) != "same" for before, after in pairs])

    assert share_called(0) <= 0.06
    assert share_called(20) >= 0.95


def test_a_difference_inside_the_spread_is_none():
    before = [run(peak=peak, seconds=seconds) for peak, seconds in [(300, 0.10), (380, 0.11), (390, 0.20)]]
    after = [run(peak=peak, seconds=seconds) for peak, seconds in [(290, 0.19), (295, 0.21), (310, 0.22)]]

    effect, words = contrast(before, after)
    assert effect == "none"
    assert "makes no difference to memory, with no difference in time." in words


def test_a_cost_in_time_outside_the_spread_is_given():
    before = [run(rate=1, seconds=seconds) for seconds in (0.099, 0.1, 0.101)]
    after = [run(seconds=seconds) for seconds in (0.129, 0.13, 0.131)]

    effect, words = contrast(before, after)
    assert effect == "fixes"
    assert words.endswith("new stops the leak, at 30% more time a step.")


def test_time_from_single_runs_is_called_rough():
    assert "no clear change in time. Each ran once" in contrast([run()], [run(seconds=0.11)])[1]
    assert "3 times the time a step. Each ran once" in contrast([run()], [run(seconds=0.3)])[1]


def test_lower_live_memory_with_a_higher_peak_is_just_that():
    effect, words = contrast([run(live=231, peak=385)], [run(live=97, peak=727)])

    assert effect == "mixed"
    assert "lowers live memory by 134 MiB but raises the resident peak by 342 MiB" in words


def test_single_runs_cannot_show_that_there_is_no_difference():
    words = contrast([run(live=200, peak=1000)], [run(live=140, peak=960)])[1]

    assert "lowers live memory by 60 MiB but makes no clear difference to the peak" in words


def test_a_slower_leak_is_not_a_fix():
    effect, words = contrast([run(rate=2)], [run(rate=0.5)])

    assert effect == "improves"
    assert "still leaks, but more slowly (512 KiB a step)" in words


@pytest.mark.parametrize("after", [[run(steps=4)], [run(), run(rate=1), run()]], ids=["too short", "disagreeing"])
def test_an_unsure_verdict_is_not_a_fix(after):
    effect, words = contrast([run(rate=1)], after)

    assert effect == "unknown"
    assert "stops" not in words


def test_a_faint_trickle_is_less_than_a_leak_but_not_called_fixed():
    faint = run(rate=0.001)
    faint.verdict.label = "inconclusive"

    effect, words = contrast([run(rate=10)], [faint])
    assert effect == "improves"
    assert "cuts the growth to 1.02 KiB a step" in words


def test_a_higher_limit_is_not_a_fix():
    killed = [run(peak=1024, limit=GIB, outcome="out-of-memory")]

    assert contrast(killed, [run(peak=900)])[0] == "fixes"
    effect, words = contrast(killed, [run(peak=2000)])
    assert effect == "unknown"
    assert "only under its higher limit" in words


def test_times_are_not_compared_across_machines():
    elsewhere = run(seconds=1)
    elsewhere.machine = msgspec.structs.replace(elsewhere.machine, cpu="another")

    assert "time" not in contrast([run()], [elsewhere])[1]
    assert "different hardware" in cautions([summarise("", "other", [r]) for r in (run(), elsewhere)])[0]


def test_other_workloads_or_devices_cannot_be_compared():
    on_gpu = run()
    on_gpu.settings.device = "gpu"

    def obstacle(other):
        return OBSTACLES.get(comparison.obstacle([summarise("", "other", [record]) for record in (run(), other)]), "")

    assert obstacle(run(rate=1)) == ""
    assert "workloads" in obstacle(run(scenario=ScenarioRun(name="another")))
    assert "device" in obstacle(on_gpu)


def test_each_variant_is_measured_against_the_one_it_adds_to():
    def baselines(*words):
        workload = ScenarioWorkload(find_scenario("flax-lstm"))
        return {variant.name: variant.against for variant in line_up(workload, words, Options())}

    assert baselines("no-jit", "pad", "vary-length") == {"no-jit": None, "vary-length": None, "pad": "vary-length"}
    assert baselines("pad") == {"vary-length": None, "pad": "vary-length"}
    assert baselines("pad", "default") == {"default": None, "pad": "default"}
