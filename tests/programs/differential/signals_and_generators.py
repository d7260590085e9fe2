"""A handler's exception must reach the program, although Python ignores any that is raised as it closes a generator."""

import signal
import time


class Late(Exception):
    pass


def on_alarm(*_):
    raise Late


def drop_generators_until(deadline):
    while time.monotonic() < deadline:
        any(number for number in (1, 2))


def main():
    kept, caught = [], 0
    for _ in range(800):
        kept.append(bytearray(50_000))  # here
        deadline = time.monotonic() + 10
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            drop_generators_until(deadline)
        except Late:
            caught += 1
    print(caught)


signal.signal(signal.SIGALRM, on_alarm)
main()
