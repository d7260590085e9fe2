"""Which runs a check asks for and what it makes of them, over made-up records."""

import textwrap
from pathlib import Path

import msgspec
import pytest

from leakrepro.experiments.check import trial
from leakrepro.experiments.check.definition import define_check, read_keys
from leakrepro.experiments.check.gate import run_checks
from leakrepro.experiments.run import SavedRun
from leakrepro.record.model import Verdict
from leakrepro.units import KIB, MIB
from tests.support import KEEPER, record_of


def run(label="stable", rate=0, peak=100, spread=0.02, **changes):
    """Makes the record of a run, given its steps. `rate` is in KiB and `peak` in MiB."""

    def make(steps):
        verdict = Verdict(
            label=label,
            reason=f"Made up as {label}.",
            bytes_per_step=None if rate is None else rate * KIB,
            interval=None if rate is None else (rate * KIB * (1 - spread), rate * KIB * (1 + spread)),
            growth_bytes=(rate or 0) * KIB * steps,
            suggested_steps=4 * steps,
        )
        record = record_of(live=[MIB] * steps, peak_bytes=peak * MIB)
        return msgspec.structs.replace(record, verdict=verdict, **changes)

    return make


@pytest.fixture
def decide(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(textwrap.dedent(KEEPER))

    def decide(*runs, update=False, **keys):
        waiting = list(runs)

        def run_workload(workload, options, display):
            return SavedRun(waiting.pop(0)(options.steps), Path("record.json"), Path("log"))

        monkeypatch.setattr(trial, "run_workload", run_workload)
        check = define_check(read_keys({"scenario": "toy.py", "steps": 100, **keys}), tmp_path)
        (checked,) = run_checks([check], tmp_path / "baseline.json", update)
        assert not waiting, "a run was not asked for"
        return checked.result

    return decide


def lengths(result):
    return [attempt.steps for attempt in result.runs]


def rules(result):
    return [breach.rule for breach in result.breaches]


@pytest.mark.parametrize("label", ["stable", "plateau"])
def test_a_healthy_run_passes_at_once(decide, label):
    assert decide(run(label)).status == "passed"


def test_a_pass_says_what_could_not_be_seen(decide):
    assert decide(run(warnings=["Slow leaks may go unseen."])).notes == ["Slow leaks may go unseen."]


def test_a_clear_leak_fails_at_once(decide):
    result = decide(run("leak", 1024))
    assert (result.status, result.message) == ("failed", "Expected no leak, but it leaks 1 MiB a step.")


def test_a_small_leak_is_confirmed_by_a_longer_run(decide):
    result = decide(run("leak", 8), run("leak", 8))
    assert (result.status, lengths(result)) == ("failed", [100, 200])


def test_a_small_leak_that_levels_off_passes_with_a_note(decide):
    result = decide(run("leak", 8), run("plateau"))
    assert result.status == "passed"
    assert "did not confirm it: Expected no leak, but it leaks 8 KiB" in result.notes[0]


def test_an_inconclusive_run_is_lengthened_up_to_the_bound(decide):
    doubt = run("inconclusive")
    assert lengths(decide(doubt, run())) == [100, 400]
    result = decide(doubt, doubt, doubt)
    assert (result.status, lengths(result)) == ("unmeasured", [100, 400, 1600])
    assert lengths(decide(doubt, doubt, max_steps=250)) == [100, 250]


def test_a_loop_that_ends_by_itself_is_not_lengthened(decide):
    assert decide(run("inconclusive", steps=5)).status == "unmeasured"


def test_without_rerun_the_first_run_decides(decide):
    assert decide(run("leak", 8), rerun=False).status == "failed"
    assert decide(run("inconclusive"), rerun=False).status == "unmeasured"


@pytest.mark.parametrize("outcome", ["crashed", "timeout", "interrupted"])
def test_a_run_that_did_not_finish_is_never_green(decide, outcome):
    assert decide(run(outcome=outcome)).status == "unmeasured"
    assert decide(run("leak", 8), run(outcome=outcome)).status == "unmeasured"


def test_a_narrow_peak_needs_a_second_run_and_a_wide_one_does_not(decide):
    assert decide(run(peak=101), run(peak=99), max_peak="100M").status == "passed"
    result = decide(run(peak=101), run(peak=102), max_peak="100M")
    assert (result.message, lengths(result)) == ("The peak is 102 MiB, over the limit of 100 MiB.", [100, 100])
    assert rules(decide(run("inconclusive", peak=200), max_peak="100M")) == ["max-peak"]


def test_a_lengthened_run_is_not_held_to_the_peak_of_a_short_one(decide):
    result = decide(run("inconclusive"), run("leak", 1024, peak=500), expect="leak", max_peak="200M")
    assert (result.status, result.peak_bytes) == ("passed", 100 * MIB)


def test_a_pinned_leak_fails_if_it_goes_or_grows(decide):
    assert decide(run("leak", 60), expect="leak", max_growth="64K").status == "passed"
    assert decide(run(), run(), expect="leak").message == "Expected leak, but the verdict is stable."
    result = decide(run("leak", 128), expect="leak", max_growth="64K")
    assert result.message == "It grows by 128 KiB a step, over the limit of 64 KiB."


def test_max_growth_excuses_a_leak_only_where_any_verdict_is_expected(decide):
    result = decide(run("leak", 256), max_growth="1M")
    assert result.status == "failed"
    assert 'set expect to "any"' in result.notes[0]
    assert decide(run("leak", 256), max_growth="1M", expect="any").status == "passed"


def test_the_slope_of_a_noisy_level_curve_is_no_breach(decide):
    assert decide(run("stable", 3, spread=2), max_growth="1K").status == "passed"


def test_a_limit_with_nothing_measured_is_not_green(decide):
    assert decide(run(rate=None), max_growth="1K").status == "unmeasured"
    assert decide(run(), device="gpu", max_gpu_peak="1G").status == "unmeasured"
    assert rules(decide(run(gpu_peak_bytes=2048 * MIB), device="gpu", max_gpu_peak="1G")) == ["max-gpu-peak"]


def test_running_out_of_memory_fails_unless_it_is_expected(decide):
    assert rules(decide(run("inconclusive", outcome="out-of-memory"))) == ["memory-limit"]
    assert decide(run("oversized", outcome="out-of-memory"), expect="oversized").status == "passed"


def test_the_allowance_over_a_baseline_grows_with_its_noise(decide):
    decide(run(peak=400), run(peak=400), run(peak=400), update=True)
    assert decide(run(peak=419)).status == "passed"
    assert rules(decide(run(peak=430), run(peak=430))) == ["baseline-peak"]
    assert decide(run(peak=430), tolerance="10%").status == "passed"
    decide(run(peak=380), run(peak=390), run(peak=400), update=True)
    assert decide(run(peak=460)).status == "passed"


def test_growth_and_the_gpu_peak_are_held_to_the_baseline(decide):
    decide(*[run("leak", 100, gpu_peak_bytes=100 * MIB)] * 3, expect="leak", update=True)
    assert decide(run("leak", 108, gpu_peak_bytes=100 * MIB), expect="leak").status == "passed"
    assert rules(decide(run("leak", 200), expect="leak")) == ["baseline-growth"]
    assert rules(decide(run("leak", 100, gpu_peak_bytes=200 * MIB), expect="leak")) == ["baseline-gpu-peak"]


def test_each_gpu_peak_is_held_only_to_its_own_kind(decide):
    def peaks(allocator, driver):
        return run(gpu_peak_bytes=allocator and allocator * MIB, gpu_driver_peak_bytes=driver and driver * MIB)

    decide(*[peaks(388, None)] * 3, update=True)
    assert decide(peaks(388, 826)).status == "passed"
    decide(*[peaks(388, 826)] * 3, update=True)
    assert rules(decide(peaks(700, None))) == ["baseline-gpu-peak"]
    assert rules(decide(peaks(388, 2000))) == ["baseline-gpu-driver-peak"]
    in_a_container = decide(peaks(388, None))
    assert in_a_container.status == "passed"
    assert "only the allocator's was compared" in in_a_container.notes[0]
    assert decide(peaks(None, 826)).status == "unmeasured"
    decide(*[peaks(None, 826)] * 3, update=True)
    assert decide(peaks(388, None)).status == "unmeasured"


def test_each_gpu_peak_has_its_own_limit(decide):
    both = run(gpu_peak_bytes=388 * MIB, gpu_driver_peak_bytes=826 * MIB)
    assert decide(both, device="gpu", max_gpu_peak="500M").status == "passed"
    assert rules(decide(both, device="gpu", max_gpu_driver_peak="500M")) == ["max-gpu-driver-peak"]
    assert decide(run(gpu_peak_bytes=MIB), device="gpu", max_gpu_driver_peak="1G").status == "unmeasured"


def test_an_earlier_releases_gpu_peak_is_never_compared(decide, tmp_path):
    on_gpu = run(gpu_peak_bytes=100 * MIB)
    decide(*[on_gpu] * 3, update=True)
    saved = tmp_path / "baseline.json"
    saved.write_text(saved.read_text().replace("gpu_allocator_peak", "gpu_peak"))
    result = decide(run(gpu_peak_bytes=900 * MIB))
    assert (result.status, "--update-baseline" in result.message) == ("unmeasured", True)
    assert rules(decide(run(peak=900))) == ["baseline-peak"]
    decide(*[on_gpu] * 3, update=True)
    assert decide(on_gpu).status == "passed"


def test_a_changed_setting_or_platform_is_named_and_not_compared(decide):
    decide(run(), run(), run(), update=True)
    arm = msgspec.structs.replace(run()(10).machine, architecture="aarch64")
    result = decide(run(peak=900, machine=arm), steps=120)
    assert result.status == "unmeasured"
    assert "steps was 100, now 120; platform was Linux x86_64, now Linux aarch64" in result.message


def test_a_changed_library_is_compared_and_suspected(decide):
    decide(*[run(versions={"torch": "2.0"})] * 3, update=True)
    result = decide(run(peak=900, versions={"torch": "2.1"}))
    assert (rules(result), result.suspects) == (["baseline-peak"], ["torch was 2.0, now 2.1"])


def test_an_update_keeps_what_it_should(decide, tmp_path):
    path = tmp_path / "baseline.json"
    decide(*[run(peak=400)] * 3, update=True, name="b")
    decide(*[run(peak=400)] * 3, update=True, name="a")
    before = path.read_text()
    assert list(msgspec.json.decode(before)["checks"]) == ["a", "b"]
    decide(*[run(peak=401)] * 3, update=True, name="a")  # noise
    assert decide(run("leak", 1024, peak=900), update=True, name="a").status == "failed"
    assert decide(run(peak=900), run(outcome="crashed"), update=True, name="a").status == "unmeasured"
    assert decide(run(peak=900), run("leak", 1024), update=True, name="a").status == "failed"
    assert path.read_text() == before
    assert "has no entry for it" in decide(run(), name="c").notes[0]
