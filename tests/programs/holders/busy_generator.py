"""No variable refers to this generator, and it is running during most of the snapshots."""

import time


def batches():
    seen = []
    for index in range(600):
        time.sleep(0.004)
        seen.append(bytes([index % 256]) * 65536)  # here
        yield index


for _ in batches():
    time.sleep(0.002)
