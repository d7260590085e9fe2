"""Train a linear classifier on one-hot DNA sequences for a fixed number of steps."""

import itertools

import numpy as np
from sklearn.linear_model import SGDClassifier

STEPS = 5400
BATCHES_PER_EPOCH = 8000
LENGTH = 250


def read_batches(seed):
    rng = np.random.default_rng(seed)
    for _ in range(BATCHES_PER_EPOCH):
        bases = rng.integers(0, 4, size=(48, LENGTH))
        labels = (bases[:, :20] >= 2).mean(axis=1) > 0.5
        yield np.eye(4, dtype=np.float32)[bases].reshape(len(bases), -1), labels


def epochs(source):
    while True:
        source, current = itertools.tee(source)
        yield from current


def main():
    model = SGDClassifier(loss="log_loss", random_state=0)
    batches = epochs(read_batches(0))
    for step in range(STEPS):
        features, labels = next(batches)
        if step % 300 == 299:
            print(f"step {step}: accuracy {model.score(features, labels):.2f}")
        model.partial_fit(features, labels, classes=[False, True])


if __name__ == "__main__":
    main()
