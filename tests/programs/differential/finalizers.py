"""Finalizers that save the leaking list at shutdown."""

import time

history = []


class Saver:
    def __init__(self, rows):
        self.rows, self.file = rows, open("by_del.txt", "w")

    def __del__(self):
        self.file.write(str(len(self.rows)))
        self.file.close()


def saving(rows, file):
    try:
        yield
    finally:
        file.write(str(len(rows)))
        file.close()


saver, pending = Saver(history), saving(history, open("by_finally.txt", "w"))
next(pending)
for step in range(200):
    history.append(bytearray(100_000))
    time.sleep(0.002)
