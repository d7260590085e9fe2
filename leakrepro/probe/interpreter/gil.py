"""Stop the program's other threads by keeping the GIL.

A walk of the heap refers to the program's objects, and a thread that ran meanwhile could notice: NumPy refuses to
resize such an array, and a finalizer runs late. A thread asks for the GIL only after it has waited for the switch
interval, so a long interval lets the walk keep the GIL.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
from typing import Any, Callable

from .unpatched import time

LONGEST_PAUSE_SECONDS = 3.0
_PAUSE_ATTEMPTS = 20
_UNINTERRUPTED_SECONDS = 50e-6
_usual_interval: list[float] = []  # It has the program's switch interval during a pause, and is empty otherwise.
_call = operator.methodcaller("__call__")
_api: Any = ctypes.PyDLL(None)
_api.PyInterpreterState_Head.restype = _api.PyInterpreterState_Main.restype = ctypes.c_size_t


def can_read_other_threads() -> bool:
    """Only the GIL keeps a thread's frames from changing while they are read. A subinterpreter may have its own."""
    return not is_free_threaded() and not has_subinterpreters()


def is_free_threaded() -> bool:
    return not getattr(sys, "_is_gil_enabled", lambda: True)()


def has_subinterpreters() -> bool:
    return bool(_api.PyInterpreterState_Head() != _api.PyInterpreterState_Main())


def pause_threads() -> bool:
    """Keep the GIL until `resume_threads`, for LONGEST_PAUSE_SECONDS at most. False if another thread keeps asking."""
    usual = sys.getswitchinterval() + 1e-7  # Python rounds it down to whole microseconds.
    _usual_interval[:] = [usual]
    lengthen = functools.partial(sys.setswitchinterval, LONGEST_PAUSE_SECONDS)
    shorten = functools.partial(sys.setswitchinterval, usual)
    outwait = functools.partial(_api.usleep, round(1e6 * min(usual, 0.02)) + 2000)
    waited = usual
    for _ in range(_PAUSE_ATTEMPTS):
        # A thread that began to wait under the usual interval still asks for the GIL once. Sleeping with the GIL
        # held lets it ask, and it then runs between the next two lines. If it keeps computing, the interval has to be
        # the usual one by then, or this thread would be the one to wait long. If the last thread ran only briefly,
        # the interval stays long (`int` does nothing), so that among many threads no new one begins a short wait.
        began = _call_all(lengthen, outwait, shorten if waited >= usual else int, time.perf_counter)[-1]
        waited = _call_all(lengthen, time.perf_counter)[-1] - began
        if waited < _UNINTERRUPTED_SECONDS:  # No other thread ran, so none is left on a short wait.
            return True
    resume_threads()
    return False


def _call_all(*calls: Callable[[], Any]) -> list[Any]:
    """Python may switch threads as this function starts, but not between these calls of C functions."""
    return list(map(_call, calls))


def resume_threads() -> None:
    if _usual_interval and sys.getswitchinterval() == LONGEST_PAUSE_SECONDS:
        sys.setswitchinterval(_usual_interval[0])
    _usual_interval.clear()
