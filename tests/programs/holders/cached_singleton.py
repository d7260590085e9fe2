"""The cache has one entry. What grows is inside that entry, so a smaller cache would not help."""

import functools
import time

import leakrepro


class Store:
    def __init__(self):
        self.seen = []


@functools.cache
def get_store():
    return Store()


for _ in range(500):
    get_store().seen.append(bytes(65536))  # here
    time.sleep(0.003)
    leakrepro.step()
