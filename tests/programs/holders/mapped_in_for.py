"""The results of Executor.map wait in an iterator that no variable has."""

import time
from concurrent.futures import ThreadPoolExecutor


def load(_):
    time.sleep(0.004)
    return bytes(131072)


with ThreadPoolExecutor(1) as pool:
    for step, _ in enumerate(pool.map(load, range(1500))):  # here
        time.sleep(0.016)
        if step == 250:
            break
    pool.shutdown(cancel_futures=True)
