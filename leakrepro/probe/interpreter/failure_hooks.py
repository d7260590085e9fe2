"""Hooks that see the exceptions which end the main thread, other threads and multiprocessing's workers."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable, Iterator

_earlier_exception = 0  # This is the id of an exception from before the probe came.


def uncaught_exception() -> BaseException | None:
    """Return the exception that ended the main thread, if any. This is meant for exit handlers."""
    error = getattr(sys, "last_value", None)
    return None if id(error) == _earlier_exception else error


def ignore_earlier_exception() -> None:
    """An interactive session goes on after an uncaught exception, so that one says nothing of how the run ends."""
    global _earlier_exception
    _earlier_exception = id(getattr(sys, "last_value", None))


def hook_threads(threading: Any, note: Callable[[], object], report: Callable[[], None]) -> None:
    """Call `note` as each Thread is made, and `report` as the exception that ends one is being handled.

    threading.excepthook stays the program's own.
    """
    make = getattr(threading, "_make_invoke_excepthook", None)  # Python 3.8+
    if make is None:
        return

    def make_reporting() -> Callable[[Any], None]:
        invoke = make()

        def report_and_invoke(thread: Any) -> None:
            report()
            invoke(thread)

        report_and_invoke.note = note()  # type: ignore[attr-defined]
        return report_and_invoke

    threading._make_invoke_excepthook = make_reporting


def notes_on_threads(threading: Any) -> Iterator[tuple[Any, str]]:
    """For each running Thread, yield what `note` returned and the name of its class."""
    for thread in list(getattr(threading, "_active", {}).values()):
        hook = object.__getattribute__(thread, "__dict__").get("_invoke_excepthook")
        yield getattr(hook, "note", None), type(thread).__name__


def on_worker_failure(process_module: Any, report: Callable[[int], None]) -> None:
    """multiprocessing prints a worker's exception itself, so all that can be seen is the exit status."""
    bootstrap = process_module.BaseProcess._bootstrap

    @functools.wraps(bootstrap)
    def reporting(*arguments: Any, **keywords: Any) -> Any:
        status = bootstrap(*arguments, **keywords)
        if status:
            report(status)
        return status

    process_module.BaseProcess._bootstrap = reporting
