"""It falls asleep while a collection is due. Its finalizers must still run in its own thread."""

import functools
import gc
import operator
import os
import threading
import time

in_main_thread = set()


class Cycle:
    def __del__(self):
        in_main_thread.add(threading.current_thread() is threading.main_thread())


def nap(times):
    for _ in range(times):
        cycle = Cycle()
        cycle.me = cycle
        del cycle
        list(map(operator.methodcaller("__call__"), allocate_then_sleep))  # No bytecode runs between these calls.
    gc.collect()
    print(in_main_thread, flush=True)


gc.set_threshold(5, 1, 1)
allocate_then_sleep = [set] * 10 + [functools.partial(time.sleep, 0.01)]
nap(100)
print(gc.get_threshold(), flush=True)
for _ in range(10):  # The probe's thread starts again in each child.
    if os.fork() == 0:
        nap(3)
        os._exit(0)
    os.wait()
