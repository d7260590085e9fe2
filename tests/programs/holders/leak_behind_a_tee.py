"""The tee saves nothing, as its one copy is read at once. The generator that it reads is what leaks."""

import itertools
import time

import leakrepro


def batches():
    seen = []
    while True:
        seen.append(bytes(65536))  # here
        yield len(seen)


(counts,) = itertools.tee(batches(), 1)
for _ in range(500):
    next(counts)
    time.sleep(0.003)
    leakrepro.step()
