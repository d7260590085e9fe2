"""The climb at the end of a job is a leak, unless no loop went round during it."""

import numpy as np
import pytest

from leakrepro.experiments.judging import make_record
from leakrepro.record.allocations import AllocationStack, Frame, Recording
from leakrepro.record.model import CommandRun, Curve
from leakrepro.units import MIB
from tests.support.records import measurement_of


def climb(size, first=0, last=99):
    return np.interp(range(100), [first, last], [0, size * MIB])


def killed(*stacks, elsewhere=0, seconds=10, outcome="out-of-memory", **fields):
    """Each stack is a curve, and whether it is one piece. They are at lines 1, 2 and so on."""
    times = np.linspace(0, seconds, 100).tolist()
    # What is freed as the job ends shows in the last cell of its stack, after the last reading.
    total = 30 * MIB + sum(np.maximum.accumulate(curve) for curve, _ in stacks)

    def readings(layer, sizes):
        columns = {layer: list(map(int, sizes))}
        return Curve(step=[0] * 100, seconds=times, step_seconds=[None] * 100, layers=columns)

    allocations = [
        AllocationStack(
            frames=[Frame(file="job.py", line=line, function="<module>", owner="user")],
            peak_bytes=int(curve.max()),
            curve=list(map(int, curve)),
            piece_bytes=int(curve.max()) if is_piece else 0,
        )
        for line, (curve, is_piece) in enumerate(stacks, 1)
    ]
    measurement = measurement_of(
        outcome=outcome,
        step_source="time",
        peak_bytes=int(max(total + elsewhere)),
        samples=readings("live", total),
        timeline=readings("tree", total + elsewhere),
        recording=Recording(seconds=times, peak_seconds=seconds),
        allocations=allocations,
        **fields,
    )
    return make_record(measurement, CommandRun(argv=["job.py"]))


@pytest.mark.parametrize(("stage", "label"), [("first-update", "oversized"), ("first-pass", "leak")])
def test_a_trainer_that_has_not_ended_a_step_has_not_leaked(stage, label):
    """TensorFlow's pool keeps the stack of whatever reserved it, so its climb is in no piece."""
    assert killed((climb(900), False), first_step=stage).verdict.label == label


def test_one_slow_call_is_oversized_at_its_line():
    record = killed((climb(200, last=20), False), (climb(700, first=20), True))
    assert (record.verdict.label, record.diagnosis.cause, record.diagnosis.line) == ("oversized", "too-large", 2)
    assert "leak" not in [account.kind for account in record.accounts if account.allocated_line == 2]


@pytest.mark.parametrize(
    "stacks",
    [
        [(climb(900), False)],
        [(climb(800, last=5), True), (climb(150, first=5), False)],
        [(climb(700, last=80), False), (climb(200, first=80), True)],
    ],
    ids=["alone", "after a large model", "before a smaller call"],
)
def test_what_a_loop_keeps_is_a_leak(stacks):
    assert killed(*stacks).verdict.label == "leak"


def test_a_large_model_is_not_blamed_for_what_grows_in_another_process():
    record = killed((climb(600, last=5), True), elsewhere=climb(350, first=5))
    assert "one piece" not in record.verdict.reason


def test_a_native_call_that_climbs_for_minutes_may_be_either():
    assert killed((climb(900), True), seconds=600).verdict.label == "inconclusive"


@pytest.mark.parametrize("outcome", ["interrupted", "timeout"])
@pytest.mark.parametrize(
    ("stacks", "label"),
    [
        ([(climb(900), True)], "inconclusive"),
        ([(climb(700), True), (climb(200), True)], "inconclusive"),
        ([(climb(200, last=20), False), (climb(800, first=20), True)], "inconclusive"),
        ([(climb(900), False)], "leak"),
        ([(climb(800, last=5), True), (climb(20, first=5), False)], "leak"),
        ([(climb(500, last=60), True), (climb(330, first=60), False)], "leak"),
        ([(climb(100), False), (climb(500, first=97), True)], "leak"),
        ([(climb(600), False), (climb(200), True)], "leak"),
    ],
    ids=["piece", "two lines", "after loading", "loop", "after a model", "after a slow model", "last pass", "beside"],
)
def test_a_run_that_is_stopped_during_one_piece_of_work_has_not_shown_a_leak(outcome, stacks, label):
    record = killed(*stacks, seconds=60, outcome=outcome)
    assert record.verdict.label == label
    assert "bounded" not in [account.kind for account in record.accounts if account.bytes > 600 * MIB]


@pytest.mark.parametrize("first", [0, 20])
@pytest.mark.parametrize(("is_piece", "label"), [(True, "inconclusive"), (False, "leak")])
def test_a_last_call_that_frees_its_memory_has_not_shown_a_leak(first, is_piece, label):
    freed = np.append(climb(900, first=first)[:-1], 0)
    record = killed((freed, is_piece), seconds=60, outcome="completed")
    assert record.verdict.label == label
    kinds = {account.kind for account in record.accounts if account.bytes > 600 * MIB}
    assert ("leak" in kinds, "bounded" in kinds) == (not is_piece, False)
