"""Loops with no counter. Each makes 60 passes, and waits in its first until the probe has begun to count it.

It prints each loop's name, and the passes that the probe has for it.
"""

import asyncio
import contextlib
import gc
import itertools
import sys
import threading
import time

PASSES = 60
(counter,) = [thing for thing in gc.get_objects() if type(thing).__name__ == "StepCounter"]
found = {}


def work(name):
    frame, deadline = sys._getframe(1), time.monotonic() + 30
    while name not in found and time.monotonic() < deadline:
        loops = list(counter._finder.loops.values())
        loops = [loop for loop in loops if loop.site.scope == frame.f_code.co_name]
        loops = [loop for loop in loops if loop.site.first_line <= frame.f_lineno <= loop.site.last_line]
        time.sleep(0.01)
        if loops and hasattr(loops[-1], "tally") and loops[-1].tally.is_open:
            with counter._session.lock:  # The probe may be in the middle of opening it.
                found[name] = loops[-1]


def batches(count=PASSES):
    yield from itertools.repeat((1, 2), count)


class Loader:
    __slots__ = ("left",)

    def __init__(self):
        self.left = PASSES

    def __iter__(self):
        return self

    def __next__(self):
        self.left -= 1
        if self.left < 0:
            raise StopIteration


class Stream(Loader):
    def __aiter__(self):
        return self

    async def __anext__(self):
        self.left -= 1
        if self.left < 0:
            raise StopAsyncIteration


def in_a_function(closed_over=PASSES):
    for first, second in batches():
        work("generator")
    for item in Loader():
        work("the same object")
    for item in range(PASSES, 0, -1):
        work("backwards")
    for item in [0] * PASSES:
        work("list")
    for item in [[closed_over for _ in "ab"] for _ in range(PASSES) for _ in "a"]:
        work("after a comprehension")
        callback = lambda: closed_over  # noqa: E731
    for (first, second), third in zip(zip(batches(), batches()), batches()):
        work("zip in a zip")
    for item in itertools.islice(
        itertools.cycle(itertools.chain("ab", "cd")),
        PASSES,
    ):
        work("itertools")
    for item in iter(itertools.count().__next__, PASSES):
        work("sentinel")
        try:
            raise KeyError
        except KeyError:
            continue
    with open("lines.txt") as file, contextlib.suppress(KeyError):
        try:
            for line in file:
                work("file")
        finally:
            pass


def with_next():
    items, done = itertools.repeat(None), []
    while len(done) < PASSES:
        done.append(next(items))
        work("next")
    holder = type("Holder", (), {})()
    holder.items = batches()
    while True:
        try:
            item = next(holder.items)
        except StopIteration:
            break
        work("next until the end")
    items = batches()
    while next(items, None):
        work("next in the test")


def in_epochs():
    for epoch in range(6):
        for item in batches(PASSES // 6):
            work("epochs")


def shared(name):
    for item in batches():
        work(name)
        if name == "beside a thread":
            thread = threading.Thread(target=shared, args=["generator"])
            thread.start()
            thread.join()


async def stream():
    for _ in range(PASSES):
        await asyncio.sleep(0)
        yield


async def awaited():
    async for item in stream():
        work("async generator")
    async for item in Stream():
        work("async class")


with open("lines.txt", "w") as file:
    file.write("line\n" * PASSES)
in_a_function()
with_next()
in_epochs()
shared("beside a thread")
asyncio.run(awaited())
for item in batches():
    work("module")
[print(name, loop.final_passes(), sep=": ") for name, loop in found.items()]
