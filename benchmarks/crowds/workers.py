"""A hundred forked workers that each answer a hundred messages. One of them keeps what it gets."""

import multiprocessing
import time


def serve(connection, keeps):
    kept = []
    while True:
        size = connection.recv()
        if keeps:
            kept.append(b"x" * size)
        connection.send(len(kept))


connections = []
for number in range(100):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=serve, args=(theirs, number == 50), daemon=True).start()
    connections.append(ours)
for _step in range(100):
    for connection in connections:
        connection.send(30_000)
    for connection in connections:
        connection.recv()
    time.sleep(0.01)
