"""A generator that is dropped runs its `finally` while it is being freed. Nothing may refer to it afterwards."""

import ctypes
import time

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


def batches():
    try:
        yield
    finally:
        for _ in range(300):  # Growth with no holder leads to a search of every object.
            ctypes.memset(libc.malloc(100_000), 1, 100_000)
            time.sleep(0.005)


for _ in batches():
    break
filler = [bytes(size) for size in range(100, 500) for _ in range(20)]
time.sleep(0.3)
print(len(filler))
