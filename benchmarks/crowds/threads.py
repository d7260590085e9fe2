"""A leak in the main thread, beside two hundred threads that wake fifty times a second."""

import threading
import time

done = threading.Event()


def poll():
    while not done.is_set():
        sum(range(100))
        time.sleep(0.02)


for _ in range(200):
    threading.Thread(target=poll).start()
kept = []
for _step in range(500):
    kept.append(b"x" * 200_000)
    time.sleep(0.005)
done.set()
