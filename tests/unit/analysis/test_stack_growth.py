"""What a stack's curve says, on generated curves. No process is started."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from leakrepro.analysis.allocations import growing_lines, rise, with_growth, without_earlier_work
from leakrepro.record.allocations import AllocationStack, Frame, Recording
from leakrepro.record.model import Verdict
from leakrepro.units import KIB, MIB
from tests.support import measurement_of, record_of

TIMES = np.arange(90.0)
WHOLE = (0.0, 89.0)


@given(st.integers(0, 2**32), st.integers(2, 9), st.floats(0, 10))
def test_a_leak_is_measured_under_temporaries_that_span_cells(seed, cells_a_step, rate):
    in_mid_step = TIMES % cells_a_step != 0
    lows = rate * TIMES + in_mid_step * np.random.default_rng(seed).uniform(0, 5000, len(TIMES))
    lows[-1] = 0  # The function has returned.
    assert rise(TIMES, lows, WHOLE, 89) == pytest.approx(rate * 88, rel=0.12, abs=1e-6)


@given(st.integers(5, 70))
def test_a_jump_is_measured_by_what_stays(at):
    assert rise(TIMES, 100.0 * (at < TIMES), (at, at + 1), 89) == 100


@given(st.floats(0.01, 60), st.floats(0.01, 80))
def test_what_was_loaded_before_the_first_reading_is_not_growth_however_wide_the_cells_are(loaded, length):
    first_reading = loaded + 0.005
    span = without_earlier_work(TIMES, (first_reading, min(89, first_reading + length)), first_reading)
    assert rise(TIMES, 100.0 * (loaded < TIMES), span, 89) == 0


@given(st.floats(5, 70))
def test_a_jump_within_one_wide_cell_is_still_measured(at):
    span = without_earlier_work(TIMES, (at, at + 0.01), first_reading=1)
    assert rise(TIMES, 100.0 * (at + 0.005 < TIMES), span, 89) == 100


def stack_of(line, growth, error):
    frames = [Frame(file="train.py", line=line, function="f", owner="user")]
    return AllocationStack(frames=frames, peak_bytes=growth, growth_bytes=growth, error_bytes=error)


def test_a_long_runs_first_cell_holds_its_data_set_and_the_leak_is_still_what_grew():
    times = np.arange(0, 90.0, 5)
    curves = {1: 500 * MIB * (times > 0), 2: times * MIB}
    stacks = [replace(stack_of(line, 0, 0), curve=curve.tolist()) for line, curve in curves.items()]
    recording = Recording(seconds=times.tolist(), peak_seconds=90)
    record = record_of(live=[(5000 + step) * MIB / 10 for step in range(900)], allocations=stacks, recording=recording)
    assert [line.frame.line for line in growing_lines(record.allocations)] == [2]


@pytest.mark.parametrize("first_tooth", [20, 21, 22, 23])  # so that the collection falls at each place in a cell
@pytest.mark.parametrize("last_tooth", [3, 10, 30, 60])
def test_garbage_that_was_collected_near_the_end_still_has_its_stack(first_tooth, last_tooth):
    piles = np.concatenate([np.arange(steps) for steps in (first_tooth, 40, 80, 160, last_tooth)]) * MIB
    stack = replace(stack_of(7, 0, 0), curve=np.minimum.reduceat(piles, range(0, len(piles), 4)).tolist())
    recording = Recording(seconds=[(step + 1) / 10 for step in range(0, len(piles), 4)], peak_seconds=30)
    measurement = measurement_of(live=(piles + 100 * MIB).tolist(), allocations=[stack], recording=recording)
    verdict = Verdict(label="leak", reason="", layer="live", growth_steps=(1, len(piles)), growth_bytes=160 * MIB)
    assert with_growth(measurement, verdict)[0].growth_bytes == pytest.approx(160 * MIB, rel=0.2)


def test_one_heavy_sample_is_not_growth_and_stacks_of_one_line_add_up():
    stacks = [stack_of(1, 2 * MIB, 2 * MIB), stack_of(2, 200 * KIB, 50 * KIB), stack_of(2, 100 * KIB, 40 * KIB)]
    assert [(line.frame.line, line.bytes) for line in growing_lines(stacks)] == [(2, 300 * KIB)]
