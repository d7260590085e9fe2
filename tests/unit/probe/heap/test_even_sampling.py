"""A sample of a long list represents all of it."""

import pytest

from leakrepro.probe.heap.sampling import sample


@pytest.mark.parametrize("length", [500, 1000, 1900, 5000])
@pytest.mark.parametrize("period", [2, 3, 5])
def test_a_sample_of_alternating_entries_has_each_kind(length, period):
    picked, weight = sample([index % period for index in range(length)], list)
    assert picked.count(1) * weight == pytest.approx(length / period, rel=0.05)
