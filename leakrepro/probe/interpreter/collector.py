"""Pause the garbage collector while the probe works.

A collection must not start in the probe's thread. It would run the program's finalizers in the wrong thread, and on
Python 3.11 it can free a frame that is being read. The pause raises the collector's thresholds, so that gc.disable()
and gc.enable() stay the program's own.

Nested sessions each have a thread, and one must not resume the collector while another works. So they take turns: a
thread that has the *turn* holds one shared lock, and has the collector paused.
"""

from __future__ import annotations

import functools
import gc as programs_gc
import itertools
import sys
import types
from typing import Any, Callable, Iterator

from . import patches
from .gil import LONGEST_PAUSE_SECONDS
from .unpatched import _thread, gc

_NEVER = 2**30 - 7  # No program would choose this threshold. entry/loader.py has a copy of it and of `_PAUSED`.
# Since Python 3.12, a collection that became due before a pause can start during it, and takes any generation that is
# over its threshold. So there the thresholds of all three are raised.
_PAUSED = (_NEVER,) * (3 if sys.version_info >= (3, 12) else 1)
_thresholds = list(gc.get_threshold())  # the program's own
_turn = _thread.allocate_lock()


def note_thresholds(*thresholds: int) -> None:
    """Remember the program's thresholds, to restore them after a pause."""
    for generation, threshold in enumerate(thresholds):
        if threshold != _NEVER:  # The program may have read that value during a pause, and put it back later.
            _thresholds[generation] = threshold


def _thresholds_to_restore() -> list[int]:
    """The list is empty if the collector is not paused. A threshold that the program has set meanwhile stays."""
    current = gc.get_threshold()[: len(_PAUSED)]
    note_thresholds(*current)
    return _thresholds[: len(_PAUSED)] if _NEVER in current else []


def pause_collector() -> None:
    note_thresholds(*gc.get_threshold())
    gc.set_threshold(*_PAUSED)


def resume_collector() -> None:
    """End a pause, unless a thread has the turn. That thread still needs the pause, and ends it with its turn."""
    if not _turn.locked():
        _restore_thresholds()


def _restore_thresholds() -> None:
    thresholds = _thresholds_to_restore()
    if thresholds:
        gc.set_threshold(*thresholds)


def _calls_that_take_turn() -> Iterator[Any]:
    """Return an iterator that takes the lock, then reads the thresholds and raises them. It yields four results.

    No collection can start there, since no bytecode runs between the calls and no object is allocated. The thresholds
    come in a tuple, so a spare one is freed just before, which Python then reuses.
    """
    call, spare = itertools.starmap, [gc.get_threshold()]
    pause = itertools.chain(call(spare.clear, [()]), call(gc.get_threshold, [()]), call(gc.set_threshold, [_PAUSED]))
    return itertools.chain(call(_turn.acquire, [()]), pause)


def take_turn() -> None:
    _, _, thresholds, _ = _calls_that_take_turn()
    note_thresholds(*thresholds)


def end_turn() -> None:
    _restore_thresholds()
    _turn.release()


def start_with_turn(function: Callable[[], None]) -> None:
    """Run `function` in a new thread, which has the turn before its first bytecode. It must call `end_turn`."""

    def run() -> None:
        note_thresholds(*results[2])
        function()

    results: list[Any] = []
    _thread.start_new_thread(results.extend, (itertools.chain(_calls_that_take_turn(), itertools.starmap(run, [()])),))


def sleep_unpaused(lock: Any, seconds: float) -> bool:
    """Give up the turn, wait for `lock`, and take the turn again. Return whether the lock was acquired.

    It is all one chain of C calls, so this thread runs no bytecode while the collector is running.
    """
    call, thresholds = itertools.starmap, _thresholds_to_restore()
    resume = call(gc.set_threshold, [thresholds] if thresholds else [])
    wait = itertools.chain(call(_turn.release, [()]), call(lock.acquire, [(True, seconds)]))
    results: list[Any] = list(itertools.chain(resume, wait, _calls_that_take_turn()))
    has_lock, _, _, latest_thresholds, _ = results[-5:]
    note_thresholds(*latest_thresholds)
    return bool(has_lock)


def hide_pauses() -> None:
    """Make the program read and set its thresholds between turns.

    During a turn it would read the probe's thresholds, and setting one would end the pause.
    """
    for name in ("get_threshold", "set_threshold"):
        function = getattr(programs_gc, name)
        if isinstance(function, types.BuiltinFunctionType):  # Otherwise an outer session or a mock has replaced it.
            patches.replace(programs_gc, name, _between_turns(function))


def _between_turns(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*arguments: Any) -> Any:
        # In one chain of C calls, no turn can begin before the call. The wait has a limit, since this thread may be
        # the one with the turn, in a finalizer.
        call = itertools.starmap
        acquired = call(_turn.acquire, [(True, 2 * LONGEST_PAUSE_SECONDS)])
        wait = call(_turn.release, itertools.compress([()], acquired))
        return list(itertools.chain(wait, call(function, [arguments])))[-1]

    return wrapper


def forget_turn() -> None:
    """Call this in a forked child, where the thread that had the turn does not exist."""
    global _turn
    _turn = _thread.allocate_lock()
    resume_collector()


def count_collected() -> int:
    return sum([generation["collected"] for generation in gc.get_stats()])
