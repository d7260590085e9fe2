"""Threads that make garbage, start other threads and share a closure variable."""

import gc
import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

kept, errors, finalized = [], [], itertools.count()
threading.excepthook = lambda failure: errors.append(repr(failure.exc_value))


class Node:
    def __init__(self):
        self.me, self.data = self, bytearray(300)

    def __del__(self):
        # The others make up to 9 nodes while this thread sleeps. If each node slept, the garbage could outrun it.
        if next(finalized) % 16 == 0:
            time.sleep(0)


def main():
    count, done, lock = 0, False, threading.Lock()

    def churn(own):
        nonlocal count
        recent = {}
        while not done:
            with lock:
                count += 1
            own.append(None)
            recent[len(own) % 50] = tuple(Node() for _ in range(3))
            time.sleep(0.0005)

    counts = [[] for _ in range(3)]
    threads = [threading.Thread(target=churn, args=(own,)) for own in counts]
    for thread in threads:
        thread.start()
    with ThreadPoolExecutor(2) as pool:
        for step in range(150):
            assert sum(pool.map(abs, range(-3, 4))) == 12
            kept.append(bytearray(50_000))
            time.sleep(0.002)
    done = True
    for thread in threads:
        thread.join()
    print(count == sum(map(len, counts)), errors)


main()
print(gc.isenabled(), sys.gettrace(), threading.active_count())
