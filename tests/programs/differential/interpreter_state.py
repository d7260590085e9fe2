"""What a program can see of the interpreter at each step, and when and where its objects die."""

import gc
import sys
import threading
import time
import warnings
import weakref

kept, seen, finalizing_threads = [], set(), set()


class Batch:
    pass


class Cycle:
    def __del__(self):
        finalizing_threads.add(threading.get_ident() == threading.main_thread().ident)


def state():
    return gc.isenabled(), sys.gettrace(), sys.getprofile(), sys._getframe(1).f_trace, threading.active_count()


def main():
    for step in range(200):
        batch, cycle = Batch(), Cycle()
        cycle.me, alive = cycle, weakref.ref(batch)
        kept.append(bytearray(100_000))
        time.sleep(0.002)
        seen.add(state())
        warnings.warn("shown once, though its source has the odd escape \d")
    del batch
    print(alive())


gc.set_threshold(50)
main()
gc.collect()
print(seen, finalizing_threads, gc.get_threshold()[0])
