"""Small objects of an extension type pile up beside a native leak that has nothing to do with them."""

import ctypes
import hashlib
import time

libc = ctypes.CDLL(None)
TEXT = b"x" * 100_000

digests = []
for step in range(400):
    address = libc.strdup(TEXT)
    digest = hashlib.sha256(str(step).encode())
    digests.append(digest)
    time.sleep(0.005)
