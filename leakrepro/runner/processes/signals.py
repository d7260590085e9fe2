"""Hold back the signals that would end this process, so that it can save its record first."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterable, Iterator

from leakrepro.runner import linux

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PASSED_SIGNALS = linux.PASSED_SIGNALS  # all that `watch` passes on to the user's job


@contextlib.contextmanager
def catch_interrupts(numbers: Iterable[int] = ENDING_SIGNALS) -> Iterator[list[int]]:
    """Catch these signals while the context lasts. Yield a list that the number of each is appended to."""
    caught: list[int] = []

    def note(number: int, _: object) -> None:
        caught.append(number)
        if number == signal.SIGTSTP:  # After Ctrl-Z, the shell waits for this process to stop.
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
            signal.signal(number, note)

    # A signal that is ignored, as under nohup, stays ignored for this process and for those that it starts.
    handled = [number for number in numbers if in_main_thread() and signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, note) for number in handled}
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def ignore_interrupts() -> None:
    """Ignore them until this process exits. A signal that comes after the job has ended must not change its status."""
    for number in PASSED_SIGNALS - {signal.SIGTSTP}:
        signal.signal(number, signal.SIG_IGN)


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
