"""A pool reads its inputs faster than its worker takes them."""

import time
from multiprocessing.pool import ThreadPool


def tiles():
    while True:
        time.sleep(0.003)
        yield b"x" * 131072


def rate(tile):
    time.sleep(0.012)
    return len(tile)


with ThreadPool(1) as pool:
    for index, _ in enumerate(pool.imap(rate, tiles())):  # here
        if index == 200:
            break
