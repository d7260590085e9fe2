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
_TIME_TO_ASK_SECONDS = 100e-6  # of CPU time; a thread that wakes needs only a few microseconds to ask for the GIL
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


def pause_threads(runnable_threads: Callable[[], dict[int, float]]) -> bool:
    """Keep the GIL until `resume_threads`, for LONGEST_PAUSE_SECONDS at most. False if another thread may still ask.

    `runnable_threads` gives the CPU seconds of each other thread that is running or waits for a processor.
    """
    usual = sys.getswitchinterval() + 1e-7  # Python rounds it down to whole microseconds.
    _usual_interval[:] = [usual]
    lengthen = functools.partial(sys.setswitchinterval, LONGEST_PAUSE_SECONDS)
    shorten = functools.partial(sys.setswitchinterval, usual)
    outwait = functools.partial(_api.usleep, round(1e6 * min(usual, 0.02)) + 2000)
    may_compute = True  # whether the next thread to get the GIL may keep it until it is asked to stop
    starved: dict[int, float] | None = None
    for _ in range(_PAUSE_ATTEMPTS):
        # A thread that began to wait under the usual interval still asks for the GIL once. Sleeping with the GIL
        # held lets it ask, and it then runs between the next two lines. If it keeps computing, the interval has to be
        # the usual one by then, or this thread would be the one to wait long. If the last thread ran only briefly,
        # the interval stays long (`int` does nothing), so that among many threads no new one begins a short wait.
        began = _call_all(lengthen, outwait, shorten if may_compute else int, time.perf_counter)[-1]
        waited = _call_all(lengthen, time.perf_counter)[-1] - began
        if waited >= _UNINTERRUPTED_SECONDS:
            may_compute, starved = waited >= usual, None
            continue
        # No thread asked. But on a busy machine, one may not have had a processor to ask with yet.
        starved = _still_starved(starved, runnable_threads())
        if starved:
            continue
        if not may_compute:
            return True
        # The interval was short for a moment, in which a thread may have begun a short wait. So wait once more.
        may_compute, starved = False, None
    resume_threads()
    return False


def _still_starved(before: dict[int, float] | None, now: dict[int, float]) -> dict[int, float]:
    """Return the threads of `before` that have hardly run since. With no `before`, return every runnable thread."""
    if before is None:
        return now
    return {
        thread: used for thread, used in before.items() if thread in now and now[thread] - used < _TIME_TO_ASK_SECONDS
    }


def _call_all(*calls: Callable[[], Any]) -> list[Any]:
    """Python may switch threads as this function starts, but not between these calls of C functions."""
    return list(map(_call, calls))


def resume_threads() -> None:
    if _usual_interval and sys.getswitchinterval() == LONGEST_PAUSE_SECONDS:
        sys.setswitchinterval(_usual_interval[0])
    _usual_interval.clear()
