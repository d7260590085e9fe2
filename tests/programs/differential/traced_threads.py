"""Threads that come and go, one that traces itself, and one that looks at its own trace function."""

import sys
import threading
import time

kept, lines, seen = [], [], set()


def trace(frame, event, argument):
    if frame.f_code.co_name == "counted":
        lines.append(event)
    return trace


def counted():
    time.sleep(0.002)
    return 1


def begin_tracing():
    sys.settrace(trace)


def self_traced():
    begin_tracing()
    for _ in range(150):
        counted()


def looking():
    for _ in range(60):
        time.sleep(0.005)
        seen.add(look())


def look():
    return sys.gettrace()


def feeding():
    for _ in range(600):
        kept.append(bytearray(50_000))
        brief = threading.Thread(target=time.sleep, args=(0.001,))
        brief.start()
        brief.join()


feeder = threading.Thread(target=feeding)
feeder.start()
for work in (looking, self_traced):
    for step in range(60):
        time.sleep(0.004)
    other = threading.Thread(target=work)
    other.start()
    while other.is_alive():
        time.sleep(0.004)
feeder.join()
print(len(kept), len(lines), seen, sys.gettrace())
