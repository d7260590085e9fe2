"""Seeded programs in pairs, one that leaks and its healthy twin.

Each combines where the work runs, what keeps its memory, what that memory is, and what comes before and after.
"""

import random
import textwrap
from typing import NamedTuple

PAYLOADS = {
    "bytes": 'bytearray(b"x") * SIZE',
    "array": "np.ones(SIZE // 8)",
    "objects": "[str(number) * 40 for number in range(1000, 1000 + SIZE // 220)]",
}

# Each is its set-up, and then its step, which has `value` and `index`. The first leaks, and the others are its twins.
KEEPERS = {
    "list": [
        ("kept = []", "kept.append(value)"),
        ("kept = []", "kept.append(len(value))"),
        ("kept = collections.deque(maxlen=8)", "kept.append(value)"),
        ("kept = collections.deque(maxlen=2 * STEPS)", "kept.append(value)"),
    ],
    "dict": [
        ("kept = {}", "kept[index] = value"),
        ("kept = {}", "kept[index % 12] = value"),
        ("kept = {}", "kept[index] = value\nkept.pop(index - STEPS // 8, None)"),
    ],
    "attribute": [
        ("class Meter:\n    def __init__(self):\n        self.seen = []\nkept = Meter()", "kept.seen.append(value)"),
        (
            "class Meter:\n    def __init__(self):\n        self.seen = []\nkept = Meter()",
            "kept.seen.append(value)\nif len(kept.seen) > 15:\n    kept.seen.clear()",
        ),
    ],
    "field": [
        ("kept = []", 'kept.append({"loss": 0.5, "batch": value})'),
        ("kept = []", 'kept.append({"loss": 0.5, "batch": len(value)})'),
    ],
    "closure": [
        ("kept = []", "kept.append(lambda: len(value))"),
        ("kept = [None]", "kept[0] = lambda: len(value)"),
    ],
    "chain": [
        ("kept = [None]", "kept[0] = (kept[0], value)"),
        ("kept = [None]", "kept[0] = (None, value)"),
    ],
    "cache": [
        ("@functools.lru_cache(maxsize=None)\ndef kept(key):\n    return make()", "kept(index)"),
        ("@functools.lru_cache(maxsize=10)\ndef kept(key):\n    return make()", "kept(index)"),
        ("@functools.lru_cache(maxsize=None)\ndef kept(key):\n    return make()", "kept(index % 20)"),
    ],
    "queue": [
        ("kept = queue.Queue()", "kept.put(value)"),
        ("kept = queue.Queue()", "kept.put(value)\nkept.get()"),
    ],
    "native": [
        (
            "kept = ctypes.CDLL(None)\nkept.malloc.restype = ctypes.c_void_p",
            "ctypes.memset(kept.malloc(SIZE), 1, SIZE)",
        ),
        (
            "kept = ctypes.CDLL(None)\nkept.malloc.restype = ctypes.c_void_p",
            "kept.free(ctypes.c_void_p(ctypes.memset(kept.malloc(SIZE), 1, SIZE)))",
        ),
    ],
}

PLACES = {
    "loop": "for index in range(STEPS):\n    step(index)",
    "while": "done = 0\nwhile done < STEPS:\n    step(done)\n    done += 1",
    "comprehension": "scores = [step(index) for index in range(STEPS)]",
    "map": "total = sum(map(step, range(STEPS)))",
    "callback": "counter = itertools.count()\ntimeit.timeit(lambda: step(next(counter)), number=STEPS)",
    "thread": "thread = threading.Thread(target=work)\nthread.start()\nthread.join()",
    "background": "thread = threading.Thread(target=work)\nthread.start()\n"
    "for tick in range(2 * STEPS):\n    time.sleep(PAUSE)\nthread.join()",
    "task": "asyncio.run(serve())",
    "thread pool": "with concurrent.futures.ThreadPoolExecutor(2) as pool:\n    list(pool.map(step, range(STEPS)))",
    "process pool": "with multiprocessing.Pool(1) as pool:\n    pool.map(step, range(STEPS), 1)",
    "child": "child = multiprocessing.Process(target=work)\nchild.start()\nchild.join()",
    "test": "cases = [unittest.FunctionTestCase(functools.partial(step, index)) for index in range(STEPS)]\n"
    "unittest.TestSuite(cases).run(unittest.TestResult())",
}

# Each is what comes before the work, and how that is used after it.
BEFORE = {
    "nothing": ("", ""),
    "a table": ("table = np.ones((1024, 2048))", "table.sum()"),
    "a loop": ("for warm in range(60):\n    time.sleep(0.01)", ""),
    "loading": (
        "rows = []\nfor shard in range(120):\n    rows.append(np.ones(20_000))\n    time.sleep(0.004)",
        "for row in rows:\n    row.sum()",
    ),
    "loading by a comprehension": ("rows = [read(shard) for shard in range(120)]", "np.stack(rows).sum()"),
}
AFTER = {
    "nothing": "",
    "a short loop": "for batch in range(40):\n    time.sleep(0.01)",
    "a long loop": "for batch in range(250):\n    time.sleep(0.01)",
    "reading the losses": "for loss in losses:\n    time.sleep(0.002)",
    "looking at the holder": "for batch in range(60):\n    print(type(kept), losses[-1:])\n    time.sleep(0.01)",
    "an evaluation": "outputs = []\nfor batch in range(100):\n    outputs.append(np.ones(8000))\n"
    "    time.sleep(0.005)\nprint(np.concatenate(outputs).mean())",
}

_PROGRAM = """\
import asyncio, collections, concurrent.futures, ctypes, functools, itertools, multiprocessing, queue, threading
import time, timeit, unittest
import numpy as np

STEPS, SIZE, PAUSE = {steps}, {size}, {pause}
losses = []

def make():
    return {payload}

def read(shard):
    time.sleep(0.004)
    return np.ones(20_000)

{setup}

def step(index):
    value = make()
{step}
    losses.append(1 / (index + 1))
    time.sleep(PAUSE)
    return 0.1

def work():
    for index in range(STEPS):
        step(index)

async def handle(index):
    step(index)

async def serve():
    await asyncio.gather(*map(handle, range(STEPS)))

{main}
"""


class Program(NamedTuple):
    name: str
    leaks: bool
    source: str


def pair(seed):
    """Consecutive seeds go through every place, and then every keeper."""
    rng = random.Random(seed)
    place = list(PLACES)[seed % len(PLACES)]
    keeper = list(KEEPERS)[(seed // len(PLACES) + seed) % len(KEEPERS)]
    payload, before, after = (rng.choice(list(choices)) for choices in (PAYLOADS, BEFORE, AFTER))
    steps = rng.randrange(200, 400)
    sizes = {"steps": steps, "size": round(2 ** rng.uniform(23, 26) / steps), "pause": rng.choice([0.003, 0.005])}
    main = "\n".join(filter(None, [BEFORE[before][0], PLACES[place], AFTER[after], BEFORE[before][1]]))
    if rng.random() < 0.5:
        main = f"def main():\n{textwrap.indent(main, '    ')}\n\nmain()"
    leaking, *twins = KEEPERS[keeper]
    name = f"{seed}: {payload} in a {keeper}, in a {place}, between {before} and {after}"

    def source(setup, step):
        step = textwrap.indent(step, "    ")
        return _PROGRAM.format(**sizes, payload=PAYLOADS[payload], setup=setup, step=step, main=main)

    return Program(name, True, source(*leaking)), Program(name, False, source(*rng.choice(twins)))
