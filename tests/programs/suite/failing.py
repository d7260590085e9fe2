"""Tests that raise while they have large variables. Only those named `leaks` keep anything."""

import os
import sqlite3
import unittest

import pytest

KEPT = []
SIZE = 8 << 20


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute(f"create table blobs as select zeroblob({SIZE})")
    return connection


def variables():
    import numpy

    made = [bytes(SIZE), numpy.ones(SIZE // 8), [str(number) for number in range(100_000)], database()]
    if os.environ.get("WITH_TORCH"):
        import torch

        made += [torch.ones(SIZE // 4, requires_grad=True).exp(), [torch.ones(2) for _ in range(20_000)]]
    return made


@pytest.fixture(scope="session", autouse=True)
def session():
    return []


@pytest.fixture
def broken():
    data = variables()
    raise ValueError(len(data))


def test_fails():
    data = variables()
    assert len(data) == 0


@pytest.mark.xfail
def test_is_expected_to_fail():
    data = variables()
    assert len(data) == 0


def test_skips():
    data = variables()
    pytest.skip(str(len(data)))


def test_has_a_broken_fixture(broken):
    pass


def test_keeps_excinfo():
    data = variables()
    with pytest.raises(ValueError, match=r"\d") as excinfo:
        raise ValueError(len(data))
    assert excinfo.value.args


class Cases(unittest.TestCase):
    def test_unittest_fails(self):
        data = variables()
        self.fail(len(data))

    def test_subtest_fails(self):
        data = variables()
        with self.subTest():
            self.fail(len(data))


def test_passes():
    pass


def test_leaks_one_of_four_and_fails():
    data, batches = variables(), [bytes(SIZE) for _ in range(4)]
    KEPT.append(batches[0])  # line: one_of_four
    assert len(data) == 0
