"""A small object frees its native block when it is deleted, and is kept."""

import ctypes
import time

libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p
TEXT = b"x" * 100_000


class Handle:
    def __init__(self):
        self.address = libc.strdup(TEXT)

    def __del__(self):
        libc.free(ctypes.c_void_p(self.address))


opened = []
for step in range(400):
    handle = Handle()
    entry = step, handle
    opened.append(entry)  # here
    time.sleep(0.005)
