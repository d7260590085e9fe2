"""The holder is a generator's variable, and that generator is running during about half of the snapshots."""

import itertools
import time


def batches():
    while True:
        time.sleep(0.003)
        yield bytes(65536)


def epochs(source):
    while True:
        source, current = itertools.tee(source)  # made
        yield from current  # here


endless = epochs(batches())
for _ in range(500):
    batch = next(endless)
    time.sleep(0.003)
