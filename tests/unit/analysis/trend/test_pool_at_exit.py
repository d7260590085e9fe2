"""The supervisor can read a process's mappings while it exits, and so see its pools vanish."""

import numpy as np
import pytest

from leakrepro.record.model import MappingGrowth
from leakrepro.units import MIB
from tests.support.records import record_of


@pytest.mark.parametrize(("vanishes_at", "label"), [(30.1, "leak"), (29.9, "inconclusive")])
def test_a_pool_that_vanishes_at_exit_has_still_grown(vanishes_at, label):
    readings = [(10, 50), (20, 50), (25, 25), (vanishes_at, -160)]
    mappings = [
        MappingGrowth(pid=1, seconds=at, pooled=mib * MIB, filled=0, unfilled=0, shared=0) for at, mib in readings
    ]
    layers = {"anon": np.linspace(12, 180, 300) * MIB, "live": [2 * MIB] * 300, "mapped": [826 * MIB] * 300}
    assert record_of(mappings=mappings, **layers).verdict.label == label
