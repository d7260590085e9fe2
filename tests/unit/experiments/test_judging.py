"""The verdict of one process among several."""

import pytest

from leakrepro.experiments.judging import judge_process
from leakrepro.record.model import ProcessCurve
from leakrepro.units import MIB
from tests.support import measurement_of

RISING, LEVEL = [(100 + step) * MIB for step in range(400)], [100 * MIB] * 400
TOO_FEW = [*LEVEL[:3], *[None] * 397]


@pytest.mark.parametrize(
    ("inside", "outside", "label"),
    [(TOO_FEW, RISING, "leak"), (TOO_FEW, LEVEL, "inconclusive"), (LEVEL, LEVEL, "stable"), (RISING, LEVEL, "leak")],
)
def test_readings_from_outside_can_show_a_leak_but_not_rule_one_out(inside, outside, label):
    process = ProcessCurve(pid=2, name="worker", timeline=measurement_of(tree=outside).samples)
    assert judge_process(process, measurement_of(live=LEVEL), measurement_of(live=inside)).label == label
