"""A loop with almost no stack left, and loops that keep diving there, through functions and through generators."""

import time

import leakrepro

kept = []


def room():
    try:
        return room() + 1
    except RecursionError:
        return 0


def dive(depth, steps):
    if depth:
        return dive(depth - 1, steps)
    for step in range(steps):
        kept.append(bytearray(100_000))
        time.sleep(0.002)
        if steps > 1 and step > 100:
            leakrepro.step()
    return steps


def delegate(depth):
    if depth:
        yield from delegate(depth - 1)
    while True:
        yield 1


deepest = room() - 3
chain, total = delegate(deepest), 0
for _ in range(200):
    kept.append(bytearray(100_000))
    time.sleep(0.002)
    total += next(chain)
print(total)
print(sum(dive(deepest, 1) for _ in range(80)), dive(deepest, 150))
