# keeper = "IMapIterator"
# remedies = ["slices", "apply_async"]
# cases = ["imap", "imap_unordered"]
import collections
import multiprocessing
import sys
import time

import leakrepro


def load(index):
    time.sleep(0.002)
    return b"x" * 2**18


def results(pool, inputs):
    imap = pool.imap_unordered if "imap_unordered" in sys.argv else pool.imap
    if "apply_async" in sys.argv:
        waiting = collections.deque()
        for index in inputs:
            waiting.append(pool.apply_async(load, [index]))
            if len(waiting) == 4:
                yield waiting.popleft().get()
    else:
        size = 10 if "slices" in sys.argv else len(inputs)
        for start in range(0, len(inputs), size):
            yield from imap(load, inputs[start : start + size])


if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        for _ in zip(range(150), results(pool, range(2000)), strict=False):
            time.sleep(0.01)
            leakrepro.step()
