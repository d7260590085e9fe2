"""Estimate how uncertain a linear model's coefficients are, by fitting it to many resampled tables."""

import argparse
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVR


def make_table(rng, rows, columns):
    inputs = rng.normal(size=(rows, columns)) * rng.uniform(1, 10, columns)
    return inputs, inputs @ rng.normal(size=columns) + rng.normal(size=rows)


class Bootstrap:
    def __init__(self, inputs, targets, strength):
        self.inputs = StandardScaler().fit_transform(inputs)
        self.targets = targets
        self.strength = strength

    def fit_once(self, rng):
        """The coefficients, and the score on the rows that were not drawn."""
        drawn = rng.integers(len(self.targets), size=len(self.targets))
        unseen = np.bincount(drawn, minlength=len(self.targets)) == 0
        model = LinearSVR(C=self.strength, max_iter=5, random_state=0)
        model.fit(self.inputs[drawn], self.targets[drawn])
        return model.coef_, r2_score(self.targets[unseen], model.predict(self.inputs[unseen]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=400)
    parser.add_argument("--rows", type=int, default=8000)
    parser.add_argument("--columns", type=int, default=8)
    parser.add_argument("--strength", type=float, default=0.1)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)

    rng = np.random.default_rng(0)
    bootstrap = Bootstrap(*make_table(rng, options.rows, options.columns), options.strength)
    coefficients = np.ones((options.rounds, options.columns))
    for number in range(options.rounds):
        coefficients[number], score = bootstrap.fit_once(rng)
        if number % 100 == 0:
            print(f"round {number}: R2 {score:.3f}")
    for column, (low, high) in enumerate(np.percentile(coefficients, [2.5, 97.5], axis=0).T):
        print(f"column {column}: {low:.2f} to {high:.2f}")


if __name__ == "__main__":
    main()
