"""Make one-hot labels with np.eye, which leaks in NumPy 2.4.0 and in no later release."""

import time

import numpy as np

rng = np.random.default_rng(0)
counts = np.zeros(10)
for _ in range(300):
    labels = np.stack([np.eye(10)[label] for label in rng.integers(10, size=64)])
    counts += labels.sum(axis=0)
    time.sleep(0.005)  # stands for a training step
