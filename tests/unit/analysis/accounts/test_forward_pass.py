"""A slow forward pass gains memory layer by layer, which looks like a leak until the passes are counted."""

import ast

import numpy as np
import pytest

from leakrepro.analysis.accounts.ledger import entries_of
from leakrepro.analysis.accounts.stages import Stage
from leakrepro.record.allocations import AllocationStack, Frame, Recording
from leakrepro.record.model import Verdict
from leakrepro.record.survey import ProcessView
from leakrepro.source.program import Program
from leakrepro.units import MIB
from tests.support import measurement_of

MODEL = Frame(file="/site-packages/torch/nn/modules/module.py", line=1, function="_call_impl", owner="framework")
LIBRARY = Frame(file="/site-packages/images.py", line=1, function="load", owner="library")


def kind_of(statement, callee=MODEL, counts_steps=False):
    """The account for 160 MiB that the statement gains evenly, and that is freed at the end."""
    program = Program({"job.py": ast.parse(f"kept, total = [], 0\nfor batch in batches:\n    {statement}\n")})
    curve = (8 * MIB * np.arange(21)).tolist()
    frames = [callee, Frame(file="job.py", line=3, function="<module>", owner="user")]
    stack = AllocationStack(frames=frames, peak_bytes=curve[-1], curve=curve, final_bytes=0)
    measurement = measurement_of(live=curve, allocations=[stack], step_source="loop" if counts_steps else "time")
    seconds = measurement.samples.seconds
    measurement.recording = Recording(seconds=seconds, peak_seconds=seconds[-1])
    view = ProcessView(measurement, last_seen={("job.py", 3): seconds[-1]}, first_seen={("job.py", 3): seconds[0]})
    stage = Stage(measurement, Verdict(label="inconclusive", reason=""), role="earlier")
    return max(entries_of(view, [stage], program), key=lambda entry: entry.bytes).why.kind


@pytest.mark.parametrize(
    "statement",
    [
        "loss = model(batch).mean()",
        "model(batch).sum().backward()",
        "total += model(batch).item()",
    ],
)
def test_growth_in_a_model_that_nothing_adds_up_may_be_one_pass(statement):
    assert kind_of(statement) == "unexplained"


@pytest.mark.parametrize(
    "statement",
    [
        "kept.append(model(batch))",
        "total += model(batch).sum()",
        "loss = criterion(model(batch)); total = total + loss / 2",
    ],
)
def test_results_that_are_added_up_are_a_leak(statement):
    assert kind_of(statement) == "leak"


def test_growth_over_many_counted_steps_is_a_leak():
    assert kind_of("model(batch).sum().backward()", counts_steps=True) == "leak"


@pytest.mark.parametrize(("counts_steps", "kind"), [(False, "unexplained"), (True, "leak")])
def test_a_backward_pass_gains_its_gradients_in_the_same_way(counts_steps, kind):
    backward = Frame(file="/site-packages/torch/autograd/graph.py", line=1, function="backward", owner="framework")
    assert kind_of("trainer.fit(model)", backward, counts_steps) == kind


def test_growth_in_another_library_is_a_leak():
    assert kind_of("images.load(batch)", callee=LIBRARY) == "leak"
