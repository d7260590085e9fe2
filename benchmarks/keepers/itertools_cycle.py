# keeper = "cycle"
# remedies = ["loop"]
import itertools
import sys
import time

import leakrepro


class Loader:
    def __iter__(self):
        return (bytes([index % 256]) * 2**18 for index in range(1000))


def forever(loader):
    while True:
        yield from loader


batches = forever(Loader()) if "loop" in sys.argv else itertools.cycle(Loader())
for _ in range(300):
    batch = next(batches)
    time.sleep(0.004)
    leakrepro.step()
