"""Trains on features from two pool workers, then evaluates. Arguments: steps, KiB for a worker to keep, and a seed."""

import multiprocessing
import sys

import numpy as np

steps, keep_kib, seed = map(int, sys.argv[1:])
kept = []


def spectrum(index):
    sound = np.random.default_rng([seed, index]).standard_normal((32, 4096))
    kept.extend([bytearray(keep_kib << 10)] * bool(keep_kib))
    return np.abs(np.fft.rfft(sound))[:, :256]


if __name__ == "__main__":
    weights, errors = np.zeros(256), []
    with multiprocessing.get_context("fork" if seed % 2 else "spawn").Pool(2) as pool:
        for step in range(steps):
            batch = pool.apply(spectrum, [step]) / 100
            weights -= 1e-3 * batch.T @ (batch @ weights - 1) / len(batch)
    for index in range(steps // 4):
        errors.append(float(np.abs(spectrum(index) / 100 @ weights - 1).mean()))
    print(np.mean(errors))
