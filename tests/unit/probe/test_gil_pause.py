"""A pause begins only once no thread can still ask for the GIL."""

import hashlib
import itertools
import sys
import threading

import pytest

from leakrepro.probe import linux
from leakrepro.probe.interpreter import gil


@pytest.fixture(autouse=True)
def _resumed():
    usual = sys.getswitchinterval()
    yield
    gil.resume_threads()
    assert sys.getswitchinterval() == pytest.approx(usual, abs=1e-6)


def test_there_is_no_pause_while_a_thread_waits_for_a_processor():
    assert not gil.pause_threads(lambda: {4242: 1.5})


def test_a_thread_that_runs_native_code_does_not_prevent_a_pause():
    cpu_seconds = itertools.count()
    assert gil.pause_threads(lambda: {4242: next(cpu_seconds)})
    assert sys.getswitchinterval() == gil.LONGEST_PAUSE_SECONDS


def test_only_other_threads_that_want_a_processor_are_listed():
    done = threading.Event()

    def compute():
        while not done.is_set():
            hashlib.pbkdf2_hmac("sha256", b"a", b"b", 100_000)  # It releases the GIL.

    busy, idle = threading.Thread(target=compute), threading.Thread(target=done.wait)
    busy.start()
    idle.start()
    try:
        looks = (linux.runnable_threads() for _ in range(100_000) if not done.wait(0.001))
        found = next(threads for threads in looks if busy.native_id in threads and idle.native_id not in threads)
    finally:
        done.set()
    assert found[busy.native_id] >= 0
    assert threading.get_native_id() not in found
