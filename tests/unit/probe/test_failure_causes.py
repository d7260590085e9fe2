"""Which exceptions a failure stands for, and whose they are."""

import signal
import types

import msgspec
import pytest

from leakrepro.collect.endings import ending_of_exception
from leakrepro.collect.events import Failed
from leakrepro.probe.program.failure import is_from_signal_handler, report_failure


def allocate():
    raise RuntimeError("CUDA error: out of memory")


def raised_from():
    try:
        allocate()
    except RuntimeError as error:
        raise ValueError("the epoch failed") from error


def raised_in_its_place():
    try:
        allocate()
    except RuntimeError:
        raise ValueError("use a smaller batch") from None


def fails_after_recovering():
    try:
        allocate()
    except RuntimeError:
        int("a bug in the fallback")


def in_a_group():
    try:
        allocate()
    except RuntimeError as error:
        errors = [KeyError(), error]
    raise ExceptionGroup("tasks", errors)  # noqa: F821 (tests run on Python 3.11 or newer)


def is_its_own_cause():
    error = ValueError()
    raise error from error


def cannot_be_printed():
    raise type("Odd", (MemoryError,), {"__str__": None})


@pytest.mark.parametrize(
    ("program", "memory"),
    [
        (raised_from, "gpu"),
        (raised_in_its_place, "gpu"),
        (in_a_group, "gpu"),
        (fails_after_recovering, None),
        (is_its_own_cause, None),
        (cannot_be_printed, "cpu"),
    ],
)
def test_a_wrapped_error_is_followed_and_a_new_fault_is_not(program, memory):
    sent = {}
    try:
        program()
    except Exception as error:
        report_failure(types.SimpleNamespace(send=lambda event, **fields: sent.update(fields)), error)
    failure = msgspec.convert({"event": "failed", "pid": 1, "time": 0, **sent}, Failed)
    assert ending_of_exception(failure, "cpu").exhausted == memory


def test_a_signal_handlers_error_is_told_from_that_of_a_replaced_function():
    def once(*_):
        signal.signal(signal.SIGUSR1, before)
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, once)
    with pytest.raises(TimeoutError) as from_handler:
        signal.raise_signal(signal.SIGUSR1)
    with pytest.raises(RuntimeError) as from_function:
        allocate()
    assert is_from_signal_handler(from_handler.value)
    assert not is_from_signal_handler(from_function.value)
