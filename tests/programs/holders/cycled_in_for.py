"""The same, where no variable has the iterator."""

import itertools
import time


def batches():
    while True:
        yield bytes(65536)


def main():
    for step, _ in enumerate(itertools.cycle(batches())):  # here
        time.sleep(0.005)
        if step == 500:
            break


main()
