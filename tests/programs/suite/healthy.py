"""Tests that leave memory behind for a good reason, or only for a while."""

import asyncio
import collections
import gc
import logging
import os
import sqlite3
import sys
import time
import unittest
import warnings
import weakref
from unittest import mock

import pytest
import shop
from shop import MIB

SHARED = []
RECENT = collections.deque(maxlen=2)


@pytest.fixture(scope="session")
def dataset():
    return bytes(20 * MIB)


@pytest.fixture(scope="module")
def rows():
    SHARED.append(bytes(20 * MIB))
    yield []
    SHARED.append(bytes(20 * MIB))


@pytest.fixture
def connection():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table blobs as select zeroblob(10000000)")
    return connection


def test_wider_fixtures(dataset, rows):
    rows.append(bytes(20 * MIB))


def test_lazy_import():
    import heavy

    assert heavy.TABLE


@pytest.mark.parametrize("number", range(2))
def test_caches(number):
    assert all([shop.embeddings(), shop.table("prices"), shop.index(), shop.model(), shop.TOKENIZER.vocabulary])


@pytest.mark.parametrize("number", range(4))
def test_replaces(number):
    shop.predict(5 * MIB)
    RECENT.append(bytes(5 * MIB))


class TestInSteps:
    pending = []

    def test_fills(self):
        self.pending.append(bytes(20 * MIB))

    def test_empties(self):
        self.pending.clear()


def test_garbage(connection):
    gc.disable()
    cycle = [bytes(20 * MIB), connection]
    cycle.append(cycle)


def test_output_logs_and_warnings(caplog, record_property):
    print("x" * 2 * MIB)
    logging.getLogger("shop").warning("%s", "y" * 2 * MIB)
    warnings.warn("z" * MIB, stacklevel=1)
    record_property("text", "p" * MIB)


def test_interned_strings():
    for number in range(200_000):
        sys.intern(f"name {number}")
    assert len([sys.intern(f"name {number}") for number in range(200_000)])


class TestWithUnittest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.shared = bytes(20 * MIB)

    def setUp(self):
        self.data = bytes(20 * MIB)

    def test_data(self):
        assert len(self.data) == len(self.shared)


def test_asyncio():
    async def load():
        return bytes(20 * MIB)

    assert asyncio.run(load())


def test_fork():
    pid = os.fork()
    if pid == 0:
        SHARED.append(bytes(20 * MIB))
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7


def test_references():
    scorer = shop.Scorer()
    reference = weakref.ref(scorer)
    assert sys.getrefcount(scorer) <= 2
    del scorer
    assert reference() is None


@pytest.fixture(scope="session")
def without_time_or_files():
    with mock.patch("builtins.open", side_effect=OSError) as opening, mock.patch.object(time, "monotonic") as clock:
        yield
    assert (opening.called, clock.called) == (False, False)


def test_mocks(without_time_or_files):
    pass


@pytest.mark.xfail(strict=True)
def test_last_and_failing(connection):
    data = bytes(20 * MIB)
    assert not len(data)
