"""Which of a killed job's bytes are one piece of work, from made-up stacks and what the probe last saw."""

import numpy as np
import pytest

from leakrepro.collect.recorder.pieces import End, with_freed_pieces, with_pieces
from leakrepro.collect.recorder.stacks import Key, Sum
from leakrepro.collect.streams import Passes
from leakrepro.record.allocations import Frame
from leakrepro.source.files import Sources
from leakrepro.units import MIB

SCRIPT = """\
result = fit(data)
for radius in radii:
    kept.append(fit(data))
while True:
    kept.append(fit(data))
same = [data] * 100
for item in same:
    kept.append(fit(item))
kept = [fit(item) for item in items]
kept = list(map(work, items))
def work(item):
    return fit(item)
def forward(x):
    for layer in layers:
        x = layer(x)
kept = list(map(np.sort, items))
"""
TIMES = np.arange(1.0, 12.0)
RISING = np.arange(11) * 10.0 * MIB


def own(line, function="<module>"):
    return Frame(file="job.py", line=line, function=function, owner="user")


def piece(*frames, running=(), confirmed=10.5, silent=0.0, untouched=0 * RISING, kind="heap"):
    """The MiB, of 100, that count as one piece. `running` has the module's line, and when its pass began."""
    sources = Sources()
    sources.add_cell("job.py", SCRIPT, SCRIPT)
    key = Key(frames[::-1], kind)
    calls = [("job.py", running[0], "<module>", running[1])] if running else []
    end = End(Passes.of(calls, confirmed, confirmed), silent)
    sums = {key: Sum(curves=np.stack([RISING, untouched]), peak=RISING[-1])}
    return with_pieces(sums, TIMES, end, sources)[key].piece / MIB


def test_a_call_with_no_loop_around_it_is_one_piece():
    assert piece(own(1)) == 100


@pytest.mark.parametrize("line", [3, 9])
@pytest.mark.parametrize(("since", "size"), [(0.5, 100), (8.5, 20), (11, 0)])
def test_in_a_loop_only_the_last_pass_is_one_piece(line, since, size):
    assert piece(own(line), running=(line, since)) == size


@pytest.mark.parametrize("running", [(), (1, 0.5), (5, 0.5)])
def test_a_loop_that_was_not_seen_running_may_have_gone_round(running):
    assert piece(own(3), running=running) == 0


@pytest.mark.parametrize("line", [5, 8])
def test_passes_that_look_alike_prove_nothing(line):
    assert piece(own(line), running=(line, 0.5)) == 0


def test_a_function_that_native_code_calls_may_have_run_many_times():
    assert piece(own(10), own(12, "work"), running=(10, 0.5)) == 0


def test_map_and_recursion_are_loops():
    assert piece(own(16), running=(16, 0.5)) == 0
    assert piece(own(1), own(12, "fit"), own(12, "fit"), running=(1, 0.5)) == 0


def test_the_loops_in_a_model_are_one_piece():
    call = Frame(file="/site-packages/torch/nn/modules/module.py", line=1, function="_call_impl", owner="framework")
    assert piece(own(1), call, own(15, "forward")) == 100


@pytest.mark.parametrize(("silent", "size"), [(0.2, 10), (5, 100)])
def test_growth_after_the_last_look_counts_only_if_one_call_kept_the_gil(silent, size):
    assert piece(own(3), running=(3, 0.5), confirmed=1.5, silent=silent) == size


def test_one_block_is_one_piece_in_any_loop():
    assert piece(own(5), untouched=500 * MIB - RISING) == 100


@pytest.mark.parametrize("block", [{"untouched": 500 * MIB - RISING}, {"kind": "pool"}])
def test_what_a_later_loop_fills_is_not_one_piece(block):
    assert piece(own(1), running=(3, 11), **block) == 0


@pytest.mark.parametrize(("line", "held", "size"), [(1, 0, 100 * MIB), (1, 100 * MIB, None), (5, 0, 0)])
def test_after_a_normal_end_only_what_was_freed_can_be_one_piece(line, held, size):
    sources = Sources()
    sources.add_cell("job.py", SCRIPT, SCRIPT)
    key = Key((own(line),), "heap")
    sums = {key: Sum(curves=np.stack([RISING, 0 * RISING]), peak=RISING[-1], latest=held)}
    at_peak = Passes.of([("job.py", line, "<module>", 0.5)], 10.5, 10.5)
    assert with_freed_pieces(sums, TIMES, at_peak, sources)[key].piece == size
