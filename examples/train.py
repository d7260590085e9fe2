"""Fit a linear model with NumPy. With `--log full` it leaks, because the history keeps every batch's predictions."""

import argparse
import time

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=400)
parser.add_argument("--log", choices=["full", "loss"], default="full")
options = parser.parse_args()

rng = np.random.default_rng(0)
weights = np.zeros(64)
history = []


def predict(inputs):
    return inputs * weights


for step in range(options.steps):
    inputs = rng.standard_normal((256, 64))
    predictions = predict(inputs)
    error = predictions - inputs
    weights -= 0.01 * (inputs * error).mean(axis=0)
    loss = float((error**2).mean())
    history.append((step, loss, predictions if options.log == "full" else None))
    time.sleep(0.005)  # stands for the work of a larger model

print(f"last loss: {history[-1][1]:.4f}")
