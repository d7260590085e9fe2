"""A thread that saves the leaking list again and again, until the process is gone."""

import os
import threading
import time

history = []


def autosave():
    while True:
        with open("progress.tmp", "w") as file:
            file.write(str(len(history)))
        os.replace("progress.tmp", "progress.txt")
        time.sleep(0.002)


threading.Thread(target=autosave, daemon=True).start()
for step in range(200):
    history.append({"step": step, "output": bytearray(100_000)})
    time.sleep(0.002)
while not os.path.exists("progress.txt") or open("progress.txt").read() != "200":
    time.sleep(0.01)
