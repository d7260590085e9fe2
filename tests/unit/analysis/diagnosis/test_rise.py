"""How much the memory rose between two snapshots, which is what a holder's gain is weighed against."""

import numpy as np
import pytest

from leakrepro.analysis.diagnosis.suspects import rise_of
from leakrepro.record.model import Curve
from leakrepro.units import MIB


def curve_of(steps, seconds, sizes):
    layers = {"live": list(map(int, sizes))}
    return Curve(step=list(map(int, steps)), seconds=list(seconds), step_seconds=[None] * len(steps), layers=layers)


@pytest.mark.parametrize("seed", range(20))
def test_a_pace_that_changes_does_not_change_the_rise(seed):
    rng, steps = np.random.default_rng(seed), np.arange(300)
    seconds = np.cumsum(np.repeat(rng.uniform(0.002, 0.02, 10), 30))
    rise = rise_of(curve_of(steps, seconds, MIB * steps), "live", seconds[-1])
    assert rise(seconds[120], seconds[280]) == pytest.approx(160 * MIB, rel=0.001)


def test_growth_within_a_few_long_steps_is_measured_against_time():
    seconds = np.arange(300.0)
    rise = rise_of(curve_of(seconds // 200, seconds, MIB * seconds), "live", seconds[-1])
    assert rise(20, 180) == pytest.approx(160 * MIB, rel=0.001)
