"""Executor.map starts every task at once, and the results wait to be read."""

import time
from concurrent.futures import ThreadPoolExecutor


def load(_):
    time.sleep(0.004)
    return bytes(131072)


with ThreadPoolExecutor(1) as pool:
    results = pool.map(load, range(1500))  # made
    for step, _ in enumerate(results):  # here
        time.sleep(0.016)
        if step == 250:
            break
    pool.shutdown(cancel_futures=True)
