"""Under `watch`, the records that pytest keeps of each test are not the suite's leak."""

import pytest

from leakrepro.experiments.judging import gravest_record
from leakrepro.record.allocations import AllocationStack, Frame, Recording
from leakrepro.record.model import CommandRun
from leakrepro.runner.results.phases import Part
from leakrepro.units import KIB, MIB
from tests.support import measurement_of

GROWTH = [step * 64 * KIB for step in range(400)]
PYTEST = Frame(file="/site-packages/_pytest/reports.py", line=9, function="from_item_and_call", owner="library")
OWN = Frame(file="test_shop.py", line=3, function="test_order", owner="user")


@pytest.mark.parametrize(
    ("frame", "command", "label"),
    [(PYTEST, "pytest", "inconclusive"), (OWN, "pytest", "leak"), (PYTEST, "shop", "leak")],
)
def test_growth_by_the_test_is_a_leak_only_in_the_users_code(frame, command, label):
    stack = AllocationStack(frames=[frame], peak_bytes=GROWTH[-1], curve=GROWTH, final_bytes=GROWTH[-1])
    measurement = measurement_of(live=[20 * MIB + size for size in GROWTH], allocations=[stack])
    seconds = measurement.samples.seconds
    measurement.recording, measurement.step_site = Recording(seconds=seconds, peak_seconds=seconds[-1]), "main.py:409"
    verdict = gravest_record([Part(measurement, CommandRun(argv=[command]), "main", "")]).verdict
    assert verdict.label == label
    assert ("--leakrepro" in verdict.reason) == (label == "inconclusive")
