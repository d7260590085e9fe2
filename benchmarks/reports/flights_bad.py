"""Summarise a season of flight trajectories, one at a time."""

import functools

import numpy as np
from scipy.signal import savgol_filter


class Flight:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.track = rng.normal(size=(12000, 3)).cumsum(axis=0)

    @functools.cache
    def distance(self):
        smooth = savgol_filter(self.track, 101, 3, axis=0)
        return float(np.linalg.norm(np.diff(smooth, axis=0), axis=1).sum())

    def directness(self):
        return float(np.linalg.norm(self.track[-1] - self.track[0])) / self.distance()


def main():
    total, direct = 0.0, 0
    for seed in range(3400):
        flight = Flight(seed)
        total += flight.distance()
        direct += flight.directness() > 0.05
    print(f"distance {total:.0f}, direct flights {direct}")


if __name__ == "__main__":
    main()
