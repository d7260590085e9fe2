"""How much of the original's growth a changed program still has."""

import random

import pytest

from leakrepro.experiments.fix.growth import share_left
from leakrepro.units import MIB
from tests.support.records import record_of

LEAK = record_of(live=[(30 + 2 * step) * MIB for step in range(50)])


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_scratch_space_in_some_readings_and_a_fall_at_the_end_do_not_move_it(seed, share):
    rng = random.Random(seed)
    scratch = [rng.uniform(5, 20) if step % 3 and step > 25 else 0 for step in range(49)]
    sizes = [(30 + 2 * share * step + extra) * MIB for step, extra in enumerate(scratch)]
    found = share_left(LEAK, record_of(live=[*sizes, 5 * MIB]), "live")
    assert found == pytest.approx(share, abs=0.15 * share)
