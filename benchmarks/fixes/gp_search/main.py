import logging
import sys
from collections import Counter

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
log = logging.getLogger("search")


def log_likelihood(x, y, scale, noise, shape):
    distances = cdist(x, x) / scale
    kernel = np.exp(-(distances**shape)) + noise * np.eye(len(x))
    factor = cho_factor(kernel, lower=True)
    return -0.5 * y @ cho_solve(factor, y) - np.log(np.diag(factor[0])).sum()


class RandomSearch:
    def __init__(self, x, y):
        self.x, self.y = x, y
        self.rng = np.random.default_rng()
        self.completed = []
        self.failed = []

    def propose(self):
        return {
            "scale": round(self.rng.uniform(0.3, 2.5), 3),
            "noise": round(10 ** self.rng.uniform(-3, -1), 5),
            "shape": round(self.rng.uniform(0.8, 2.13), 3),
        }

    def run(self, trials):
        for trial in range(trials):
            params = self.propose()
            try:
                value = log_likelihood(self.x, self.y, **params)
            except np.linalg.LinAlgError as error:
                self.failed.append((params, error))
                log.warning("trial %d skipped: %s", trial, error)
            else:
                self.completed.append((value, params))
                log.info("trial %d: %.2f", trial, value)

    def report(self):
        value, params = max(self.completed, key=lambda item: item[0])
        log.info("best %.2f with %s", value, params)
        for kind, count in Counter(type(error).__name__ for _, error in self.failed).items():
            log.info("%d trials ended in %s", count, kind)


if __name__ == "__main__":
    points = np.random.uniform(-3, 3, size=(480, 2))
    heights = np.sin(points[:, 0]) * np.cos(points[:, 1]) + np.random.normal(0, 0.1, len(points))
    search = RandomSearch(points, heights)
    search.run(trials=900)
    search.report()
