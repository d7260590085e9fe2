"""A profile function sees only the program's calls, and leaves its variables bound."""

import sys
import time

called, kept = set(), []


def profile(frame, event, argument):
    if event == "call":
        called.add(frame.f_code.co_name)
        time.sleep(0.001)


def loss(step):
    kept.append(bytearray(100_000))
    return step / 2


def train():
    total = 0.0
    for step in range(300):
        total += loss(step)
    return total


sys.setprofile(profile)
total = train()
sys.setprofile(None)
print(total, sorted(called))
