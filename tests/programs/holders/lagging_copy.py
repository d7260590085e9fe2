"""One copy is read, and the other is kept for a pass that never comes."""

import itertools
import time

import leakrepro

for_now, for_later = itertools.tee(bytes(16384) for _ in range(1500))
for _ in range(1500):
    batch = next(for_now)  # here
    time.sleep(0.001)
    leakrepro.step()
