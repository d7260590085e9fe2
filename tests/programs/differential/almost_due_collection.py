"""It falls asleep when one more object would start a collection. Its finalizers must still run in its own thread."""

import gc
import threading
import time

THRESHOLD = 8
in_main_thread = set()


class Cycle:
    def __del__(self):
        in_main_thread.add(threading.current_thread() is threading.main_thread())


time.sleep(0.1)
gc.freeze()  # The full collections below are then quick.
gc.set_threshold(THRESHOLD)
for step in range(12 * THRESHOLD):
    gc.collect()  # This also empties Python's free lists, so that even a new tuple counts towards the threshold.
    cycle = Cycle()
    cycle.me = cycle
    del cycle
    kept = [set() for _ in range(step % THRESHOLD)]
    time.sleep(0.02)
    del kept
print(in_main_thread)
