"""itertools.cycle saves what it yields."""

import itertools
import time


def batches():
    while True:
        yield bytes(65536)


endless = itertools.cycle(batches())  # made
for _ in range(400):
    batch = next(endless)  # here
    time.sleep(0.005)
