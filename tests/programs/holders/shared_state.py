"""Each step makes a new object, but all of them share one list, which a later line adds to."""

import os
import sys
import time

sys.path.append(os.path.abspath("site-packages"))
import sessions

import leakrepro


def trial():
    session = sessions.Session()
    time.sleep(0.004)
    session.open(bytes(65536))  # here
    leakrepro.step()


for _ in range(500):
    trial()
