"""How a made-up count of open files is judged and reported."""

import pytest
from msgspec.structs import replace

from leakrepro.experiments.check.baseline import make_entry
from leakrepro.experiments.check.rules import over_rate
from leakrepro.experiments.judging import judge
from leakrepro.record.model import ScenarioRun
from leakrepro.report import build_attachment
from leakrepro.units import MIB
from leakrepro.views.content.run import run_result
from tests.support import measurement_of, record_of


def verdict_of(counts, live=None):
    counters = {"open descriptors": counts, "descriptor limit": [1024] * len(counts)}
    return judge(measurement_of(live=live or [100 * MIB] * len(counts), counters=counters))


@pytest.mark.parametrize(
    "counts",
    [
        [min(step, 80) for step in range(300)],
        [10 + step % 50 for step in range(300)],
        [10 if step < 200 else 110 for step in range(300)],
        [10 + step // 100 for step in range(300)],
    ],
    ids=["a pool that fills", "closed each epoch", "workers that start late", "a log file now and then"],
)
def test_bounded_use_is_no_leak(counts):
    verdict = verdict_of(counts)
    assert (verdict.label, verdict.descriptors) == ("stable", None)


def test_a_long_gap_before_the_last_reading_is_not_a_pause():
    counts = [11 + step if step < 554 or step == 599 else None for step in range(600)]
    assert verdict_of(counts).descriptors.rate == pytest.approx(1, rel=0.02)


def test_a_leak_of_memory_too_keeps_its_own_sentence():
    verdict = verdict_of(list(range(300)), live=[step * MIB for step in range(300)])
    assert verdict.pace == "1 MiB a step"
    assert (verdict.descriptors.rate, verdict.descriptors.left) == (1, 1024 - 299)


def opener_record(**slope):
    """Level memory, and one descriptor a step."""
    counters = {"open descriptors": list(range(300)), "descriptor limit": [1024] * 300}
    scenario = ScenarioRun(name="made-up", source="def run(probe):\n    pass\n")
    record = record_of(scenario, live=[100 * MIB] * 300, counters=counters)
    record.verdict = replace(record.verdict, **slope)
    return record


def test_the_slope_of_level_memory_is_not_held_to_a_limit():
    record = opener_record(bytes_per_step=5000.0, interval=(-1000.0, 11000.0))
    assert not list(over_rate("max-growth", record.verdict, 1024))
    assert make_entry([record], [record]).growth_per_step.bytes == 0


def test_a_report_is_about_the_open_files():
    record = opener_record()
    attachment = build_attachment(run_result(record), template="flax")
    assert "The number of open files levels off" in attachment.files["report.md"].decode()
