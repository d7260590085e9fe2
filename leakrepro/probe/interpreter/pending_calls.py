"""Make the main thread call something, or wait, through Python's pending calls.

Only one call is pending at a time. If Python 3.11 is asked for a second while it makes the first, and then enters a
traced function, such as a finalizer or a signal handler, it loops for ever at that function's start.
"""

from __future__ import annotations

import contextvars
import ctypes
import functools
import operator
import sys
import weakref
from typing import Any, Callable, Sequence

from .unpatched import _thread, time

_api: Any = ctypes.PyDLL(None)
_call = operator.methodcaller("__call__")
_pending: list[_Calls] = []  # Python keeps no reference to a pending call, so this list keeps it alive.
_next_in_line: list[_Calls] = []  # These wait for the pending call to end.


class _Calls:
    """A series of calls that the main thread makes once, from C.

    A pending call has to be a C function. A ctypes callback would swallow exceptions, so the function is
    PyObject_IsTrue, and the calls are made by this object's `__bool__`.
    """

    __bool__ = property(operator.methodcaller("take"))

    def __init__(self, calls: Sequence[Callable[[], object]], results: list[Any]) -> None:
        # `append` returns None, so `any` makes every call and returns False, which tells Python that all went well.
        self.make = functools.partial(any, map(results.append, map(_call, calls)))
        # `__bool__` pops the only reference to this second partial, which is freed as it returns or raises. So the
        # weak reference tells whether the calls are over, and no Python code has to run to record that.
        once = [functools.partial(self.make)]
        self.take, self._unfinished = once.pop, weakref.ref(once[0])

    def request(self) -> bool:
        """Return False if another call is still pending."""
        if any(calls._unfinished() is not None for calls in _pending):
            return False
        if self._unfinished() is not None:
            _pending[:] = [self]
            if _api.Py_AddPendingCall(_api.PyObject_IsTrue, ctypes.py_object(self)):
                _pending.clear()
        return True


def keep_pending_calls() -> None:
    """Call this before the probe is unloaded. It leaks any call that is still pending, which Python will yet use."""
    for calls in _pending:
        if calls._unfinished() is not None:
            _api.Py_IncRef(ctypes.py_object(calls))


def call_in_main_thread(function: Callable[[], object]) -> None:
    """The main thread calls it soon, between two bytecodes. What the function raises is raised there."""

    def wait_for_turn() -> None:
        while not calls.request():
            time.sleep(0.005)
        _next_in_line.remove(calls)

    calls = _Calls([function], [])
    if not calls.request():
        _next_in_line.append(calls)
        _thread.start_new_thread(wait_for_turn, ())  # The pending call may be a hold that waits for this thread.


class Hold:
    """Keeps one of the program's threads waiting while the probe's thread works, for `seconds` at most.

    No Python code runs in the waiting thread, so a profiler, a debugger or torch.compile sees nothing, and signal
    handlers run as usual.
    """

    def __init__(self, seconds: float) -> None:
        self.arrived, self._released = _thread.allocate_lock(), _thread.allocate_lock()
        self.arrived.acquire()
        self._released.acquire()
        self._results: list[Any] = []
        wait = functools.partial(self._released.acquire, True, seconds)
        # The held thread makes these calls in order. The properties below read their results by position.
        self._steps: list[Callable[[], object]] = [
            _thread.get_ident, sys.gettrace, contextvars.copy_context, self.arrived.release, wait,
        ]  # fmt: skip
        self._calls = _Calls(self._steps, self._results)
        self.wait = self._calls.make  # A thread that is in the probe's code already calls this itself.

    def request(self) -> None:
        """Ask the main thread to wait when it next runs Python code. Does nothing while it has a request already."""
        if not _next_in_line:
            self._calls.request()

    @property
    def is_waiting(self) -> bool:
        return len(self._results) == 4

    @property
    def has_left(self) -> bool:
        return len(self._results) > 4

    @property
    def thread(self) -> int:
        return int(self._results[0])

    @property
    def tracer(self) -> object:
        return self._results[1]

    @property
    def context(self) -> contextvars.Context:
        context: contextvars.Context = self._results[2]
        return context

    def release(self, *then: Callable[[], object]) -> None:
        """Let the thread go on, after it has made the calls in `then`. If it has not arrived yet, it will not stop."""
        self._steps[:] = [*self._steps, *then] if self.is_waiting else []
        self._results.clear()
        if self._released.locked():
            self._released.release()
