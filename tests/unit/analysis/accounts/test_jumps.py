"""Memory that is kept after each of a few epochs is never excused, however its jumps were read."""

import ast
import itertools

import numpy as np
import pytest

from leakrepro.analysis.accounts.kinds import Why
from leakrepro.analysis.accounts.ledger import entries_of
from leakrepro.analysis.accounts.stages import Stage
from leakrepro.record.allocations import AllocationStack, Frame, Recording
from leakrepro.record.model import Verdict
from leakrepro.record.survey import ProcessView
from leakrepro.source.program import Program
from leakrepro.units import MIB
from tests.support import measurement_of

SOURCE = """kept = []
for epoch in epochs:
    for step in steps:
        train()
    kept.append(evaluate())
"""
BLOCK, EPOCH = 32 * MIB, 20
# Each has the share of a block that has been written to, at each reading that catches it unfinished.
WRITINGS = [[], [0], [0.5], [0, 0.3, 0.6], [0.45, 0.8], np.linspace(0, 0.9, 8).tolist()]


def why(resident, untouched, steps_end=None, final=None):
    """The reason that is given for the stack. The loop's verdict is a plateau, and it is read until `steps_end`."""
    frames = [Frame(file="job.py", line=5, function="<module>", owner="user")]
    resident, untouched = ([round(size) for size in curve] for curve in (resident, untouched))
    final = final or resident[-1]
    stack = AllocationStack(frames=frames, peak_bytes=final, curve=resident, untouched=untouched, final_bytes=final)
    measurement = measurement_of(live=resident, allocations=[stack], step_source="loop")
    seconds = measurement.samples.seconds
    measurement.recording = Recording(seconds=seconds, peak_seconds=seconds[-1])
    measurement.samples = measurement.samples.only(list(range(steps_end or len(seconds))))
    lines = [("job.py", 4), ("job.py", 5)]
    view = ProcessView(measurement, last_seen=dict.fromkeys(lines, seconds[-1]), first_seen=dict.fromkeys(lines, 0))
    stage = Stage(measurement, Verdict(label="plateau", reason=""))
    entries = entries_of(view, [stage], Program({"job.py": ast.parse(SOURCE)}))
    return max((entry for entry in entries if entry.origin == "stack"), key=lambda entry: entry.bytes).why


@pytest.mark.parametrize(("first", "second"), list(itertools.product(WRITINGS, repeat=2)))
def test_two_blocks_are_two_jumps_however_slowly_they_are_written(first, second):
    resident, untouched = [], []
    for kept, shares in enumerate([first, second]):
        resident += [kept * BLOCK] * EPOCH + [(kept + share) * BLOCK for share in shares]
        untouched += [0] * (EPOCH - 1) + [(1 - share) * BLOCK for share in [*shares, 1]]  # as each cell ends
    steps_end = len(resident) - len(second)

    assert why(resident, untouched, steps_end, final=2 * BLOCK) is Why.FEW_JUMPS


def test_blocks_that_are_all_allocated_first_and_then_filled_are_bounded():
    resident = np.concatenate([np.zeros(8), np.linspace(0, 2 * BLOCK, 40)])
    allocated = BLOCK * np.array([0, 0, 1, 1, 1, 1, *[2] * 42])

    assert why(resident, allocated - resident) is Why.FILLS_A_BLOCK


@pytest.mark.parametrize("comes_again", [False, True])
def test_a_loops_plateau_says_nothing_of_what_grows_after_its_last_step(comes_again):
    climb = np.linspace(0, BLOCK, 12)
    resident = [*[0] * EPOCH, *climb, *[BLOCK] * EPOCH, *(BLOCK + comes_again * climb)]

    assert (why(resident, [0] * len(resident), len(resident) - len(climb)).kind == "bounded") != comes_again
