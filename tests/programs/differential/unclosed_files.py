"""Files that Python flushes as it shuts down."""

import time

losses, notes, kept = open("losses.csv", "w"), open("notes.txt", "w"), []


def note(step):
    notes.write(f"{step}\n")


for step in range(200):
    losses.write(f"{step},{1 / (step + 1):.4f}\n")
    note(step)
    kept.append(bytearray(50_000))
    time.sleep(0.002)
print(losses.fileno(), notes.fileno())
