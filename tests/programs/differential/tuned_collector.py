"""It keeps tuning the collector. It must read back what it set, and its finalizers must run in its own thread."""

import gc
import sys
import threading
import time

in_main_thread, misread = set(), set()


class Cycle:
    def __del__(self):
        in_main_thread.add(threading.current_thread() is threading.main_thread())


sys.setswitchinterval(1e-5)  # It then runs in the middle of any other thread's work.
step, end = 0, time.monotonic() + 1.5
while time.monotonic() < end:
    step += 1
    gc.set_threshold(5 + step % 3, 7)
    cycle = Cycle()
    cycle.me = cycle
    del cycle
    misread.add(gc.get_threshold()[:2] != (5 + step % 3, 7))
try:
    gc.set_threshold("many")
except TypeError as error:
    print(error)
print(in_main_thread, misread, gc.set_threshold.__name__)
