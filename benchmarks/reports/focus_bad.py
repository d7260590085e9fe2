"""Rate the focus of microscope tiles on a worker thread until enough have been reviewed."""

from multiprocessing.pool import ThreadPool

import numpy as np

WANTED = 550
SLIDE_TILES = 1600
SIDE = 384


def acquire(rng):
    for _ in range(SLIDE_TILES):
        exposures = rng.normal(0.5, 0.1, size=(3, SIDE, SIDE))
        yield exposures.mean(axis=0)


def focus(tile):
    scores = []
    for power in (0.5, 0.8, 1.0, 1.5, 2.0):
        spectrum = np.abs(np.fft.fft2(np.abs(tile) ** power))
        scores.append(np.log1p(spectrum[SIDE // 4 : -SIDE // 4]).mean())
    return float(np.mean(scores))


def main():
    tiles = acquire(np.random.default_rng(0))
    total = 0.0
    with ThreadPool(1) as pool:
        for index, score in enumerate(pool.imap(focus, tiles), 1):
            total += score
            if index % 50 == 0:
                print(f"{index} tiles: mean focus {total / index:.4f}")
            if index == WANTED:
                break


if __name__ == "__main__":
    main()
