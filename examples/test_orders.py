"""An ordinary test suite, for `pytest --leakrepro`. One of its tests leaves memory behind."""

import functools

import numpy as np

AUDIT_LOG = []


@functools.cache
def prices():
    return np.ones(2**20)


def check_out(quantities, audit=False):
    costs = quantities * prices()
    if audit:
        AUDIT_LOG.append(costs)
    return costs.sum()


def test_empty_basket():
    assert check_out(0) == 0


def test_one_of_each():
    assert check_out(1) == 2**20


def test_audit():
    for quantities in range(5):
        assert check_out(quantities, audit=True) == quantities * 2**20
