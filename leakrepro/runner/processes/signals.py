"""Hold back the signals that would end this process, so that it can save its record first."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterable, Iterator

from leakrepro.runner.linux.guardian import PASSED_SIGNALS

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def catch_interrupts(numbers: Iterable[int] = ENDING_SIGNALS) -> Iterator[list[int]]:
    """Yields the list that they are noted in."""
    caught: list[int] = []

    def note(number: int, _: object) -> None:
        caught.append(number)
        if number == signal.SIGTSTP:  # after Ctrl-Z, the shell waits for this process to stop
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
            signal.signal(number, note)

    # One that is ignored, as under nohup, stays so, for this process and for what it starts.
    handled = [number for number in numbers if in_main_thread() and signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, note) for number in handled}
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def ignore_interrupts() -> None:
    """For good. A signal that comes too late for the job must not change the exit status that it left."""
    for number in PASSED_SIGNALS - {signal.SIGTSTP}:
        signal.signal(number, signal.SIG_IGN)


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
