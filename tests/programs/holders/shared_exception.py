"""One exception is raised again and again, and its traceback keeps every frame that it has passed through."""

import time

MISSING = LookupError("no such visitor")


def fetch():
    raise MISSING  # here


def recommend():
    candidates = b"x" * 65536
    try:
        return fetch()
    except LookupError:
        return len(candidates)


for _ in range(500):
    recommend()
    time.sleep(0.005)
