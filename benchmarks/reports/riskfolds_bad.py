"""Repeated holdout evaluation of a credit-risk classifier with early stopping."""

import numpy as np
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split


class Patience:
    def __init__(self, model, features, labels):
        self.model, self.features, self.labels = model, features, labels
        self.best, self.stale = 0.0, 0

    def __call__(self, model):
        if model is not self.model:
            return False
        score = model.score(self.features, self.labels)
        self.best, self.stale = max(score, self.best), 0 if score > self.best else self.stale + 1
        return self.stale >= 3


DEFAULT_CALLBACKS = []


def fit(features, labels, seed, callbacks=DEFAULT_CALLBACKS):
    x_train, x_valid, y_train, y_valid = train_test_split(features, labels, test_size=0.3, random_state=seed)
    model = SGDClassifier(loss="log_loss", alpha=0.01, random_state=seed)
    stopper = Patience(model, x_valid, y_valid)
    callbacks.append(stopper)
    for _ in range(20):
        model.partial_fit(x_train, y_train, classes=[0, 1])
        if any(callback(model) for callback in callbacks):
            break
    return stopper.best


def main():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(6000, 60))
    labels = (features[:, :5].sum(axis=1) + rng.normal(size=6000) > 0).astype(int)
    scores = [fit(features, labels, seed) for seed in range(330)]
    print(f"accuracy {np.mean(scores):.3f} +- {np.std(scores):.3f}")


if __name__ == "__main__":
    main()
