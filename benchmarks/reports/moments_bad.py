"""Fit the width of a source in each image stamp by trying a range of profiles."""

import numpy as np
from numba import njit

STAMPS = 9000
SIDE = 96


@njit
def normalisation(variance):
    if variance <= 0.0:
        raise ValueError("variance must be positive")
    return 1.0 / (2.0 * np.pi * variance)


@njit
def render(canvas, variance):
    scale = normalisation(variance)
    centre = canvas.shape[0] / 2
    for row in range(canvas.shape[0]):
        for col in range(canvas.shape[1]):
            canvas[row, col] += scale * np.exp(-((row - centre) ** 2 + (col - centre) ** 2) / (2 * variance))


def misfit(stamp, variance):
    model = np.full(stamp.shape, np.median(stamp[0]))
    try:
        render(model, variance)
    except ValueError:
        return np.inf
    return float(np.square(model - stamp).sum())


def main():
    rng = np.random.default_rng(0)
    total = 0.0
    for index in range(1, STAMPS + 1):
        stamp = rng.normal(0.1, 0.001, size=(SIDE, SIDE))
        render(stamp, 30.0)
        proposals = rng.normal(30.0, 20.0, size=6)
        total += proposals[np.argmin([misfit(stamp, value) for value in proposals])]
        if index % 1000 == 0:
            print(f"{index} stamps: mean variance {total / index:.2f}")


if __name__ == "__main__":
    main()
