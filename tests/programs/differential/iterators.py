"""Loops with no counter: their iterators' references, frames, errors and ends, and types that are made meanwhile."""

import itertools
import os
import sys
import time
import traceback
import weakref
from collections.abc import Iterator

kept, events, seen = [], [], set()


def batches(count, error=None):
    try:
        for _ in itertools.repeat(None, count):
            seen.add(sys._getframe(1).f_code.co_name)
            yield bytearray(100_000)
        if error:
            raise error
    finally:
        events.append("closed")


def work(batch):
    kept.append(batch)
    time.sleep(0.004)


def remembered(iterator):
    events.append(weakref.ref(iterator, lambda _: events.append("freed")))
    return iterator


def train():
    for batch in remembered(batches(100)):
        work(batch)
        seen.add((sys.getrefcount(events[0]()) - sys.getrefcount(object()), sys.gettrace()))
        if len(kept) == 60:
            break
    events[0] = "left"
    try:
        for batch in batches(40, ValueError("bad batch")):
            work(batch)
    except ValueError as error:
        print([entry.name for entry in traceback.extract_tb(error.__traceback__)])


def change_types():
    for batch in map(bytes, [100_000] * 60):
        work(batch)

        class Doubled(map):
            def __next__(self):
                return 2 * super().__next__()

        seen.add((*Doubled(abs, [1]), *type("Plain", (map,), {})(abs, [1]), isinstance(batch, Iterator)))
        if len(kept) == 140:
            if os.fork() == 0:
                os._exit(sum(map(abs, [1, 2])))
            print(os.WEXITSTATUS(os.wait()[1]))


train()
change_types()
print(events, sorted(map(str, seen)))
