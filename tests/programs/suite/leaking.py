"""Tests that keep memory, each in its own way and amount."""

import logging
import threading

import pytest
import shop
from shop import MIB

KEPT = []
LOG = bytearray()
LATEST = None


@pytest.fixture(scope="session")
def database():
    rows = {"orders": []}
    yield rows
    rows.clear()


@pytest.fixture
def registered():
    KEPT.append(bytes(6 * MIB))  # line: registered


def test_global():
    KEPT.append(bytes(30 * MIB))  # line: global


def test_through_the_package():
    event = bytes(25 * MIB)
    shop.record(event)


def test_native():
    shop.decode(20 * MIB)


def test_session_fixture(database):
    database["orders"].append(bytes(15 * MIB))  # line: session_fixture


def test_small_objects():
    for number in range(150_000):
        shop.record({"number": number})


def test_cached_method():
    for _ in range(12):
        shop.Scorer().score()


def test_cache_with_no_limit():
    for request in range(88):
        shop.respond(request)


def test_list_in_a_dict():
    shop.log_in("ann")


def test_handler():
    handler = logging.NullHandler()
    handler.buffer = bytes(8 * MIB)  # line: handler
    logging.getLogger("shop.orders").addHandler(handler)


def test_variable():
    global LATEST
    LATEST = bytes(7 * MIB)  # line: variable


def test_function_fixture(registered):
    pass


def test_thread():
    def wait():
        batch = bytes(5 * MIB)  # line: thread
        started.set()
        threading.Event().wait()
        return batch

    started = threading.Event()
    threading.Thread(target=wait, daemon=True).start()
    started.wait()


class TestOnSelf:
    def test_attribute(self):
        self.data = bytes(4 * MIB)  # line: attribute


@pytest.mark.parametrize("number", range(2))
def test_resized(number):
    LOG.extend(bytes(3 * MIB))  # line: resized


@pytest.mark.parametrize("number", range(40))
def test_a_little(number):
    KEPT.append(bytes(MIB // 16))  # line: a_little
