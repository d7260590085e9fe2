"""A cache whose key never repeats."""

import functools
import time


@functools.cache  # made
def mask(length):
    return bytes(65536 + length)


for step in range(400):
    mask(step)  # here
    time.sleep(0.005)
