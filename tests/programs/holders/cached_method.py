"""The same on a method, under another decorator."""

import functools
import time


class Masks:
    @staticmethod
    @functools.lru_cache(maxsize=None, typed=True)  # made
    def causal(length):
        return bytes(65536 + length)


for step in range(400):
    Masks.causal(step)  # here
    time.sleep(0.005)
