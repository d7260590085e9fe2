"""Generators that keep state and are sent values, and a dict from locals() that is kept."""

import time


def running_mean():
    total, history = 0, []
    for count in range(1, 10**6):
        history.append(bytearray(100_000))
        time.sleep(0.002)
        total += yield total / count


def main():
    mean, first = running_mean(), 1
    config = locals()
    next(mean)
    for step in range(200):
        last = mean.send(step)
    mean.close()
    print(last, sorted(config), config["first"])


main()
