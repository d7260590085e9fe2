"""Garbage with a finalizer must outlast the exit handlers, since the collector is off."""

import atexit
import gc
import sys
import time
import weakref


class Session:
    def __del__(self):
        print("finalized")


gc.disable()
session, kept = Session(), []
session.me = session
weakref.finalize(session, print, "called back")
del session
atexit.register(lambda: print("handler", len(kept), gc.isenabled()))
for step in range(200):
    kept.append(bytearray(100_000))
    time.sleep(0.002)
sys.exit(4)
