"""A raw fork, and pools that are started by fork and by spawn."""

import multiprocessing
import os
import time

kept = []


def work(number):
    kept.append(bytearray(100_000))
    time.sleep(0.002)
    return number * number


if __name__ == "__main__":
    for step in range(60):
        work(step)
        if step % 20 == 19:
            child = os.fork()
            if child == 0:
                os._exit(work(2))
            print(os.waitpid(child, 0)[1] >> 8, flush=True)
    for method in ("fork", "spawn"):
        pool = multiprocessing.get_context(method).Pool(1)
        print(method, sum(pool.map(work, range(60))), flush=True)
        pool.close()
        pool.join()
