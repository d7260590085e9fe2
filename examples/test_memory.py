"""A test that uses leakrepro's pytest fixture."""

import numpy as np


def test_a_step_does_not_leak(assert_no_leak):
    weights, losses = np.ones(64), []

    def step():
        losses.append(float((np.ones((256, 64)) * weights).mean()))

    assert_no_leak(step, steps=300, max_peak="1 GiB")
