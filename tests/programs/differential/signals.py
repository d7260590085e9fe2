"""Handlers that raise must interrupt the program, even if they run in the middle of the probe's code."""

import signal
import sys
import time

import leakrepro

kept, caught = [], 0


class Late(Exception):
    pass


def on_alarm(*_):
    raise Late


def step_until(deadline):
    # Not in the try block itself: on Python 3.13.0, an exception at the loop's jump back would escape it.
    while time.monotonic() < deadline:
        leakrepro.step()


signal.signal(signal.SIGALRM, on_alarm)
for attempt in range(120):
    deadline = time.monotonic() + 10
    kept.append(bytearray(100_000))
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.002)
        step_until(deadline)
    except Late:
        caught += 1
print(caught, flush=True)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))
signal.raise_signal(signal.SIGTERM)
