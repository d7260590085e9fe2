"""Load simulated energy scenarios one after another and report the highest peak demand."""

import atexit
import tempfile
from pathlib import Path

import numpy as np


class ScenarioFile:
    def __init__(self, path):
        self.archive = np.load(path)
        self.tables = {}
        atexit.register(self.close)

    def read(self):
        for name in self.archive.files:
            self.tables[name] = self.archive[name]

    def peak(self):
        return float(np.percentile(self.tables["demand"] - self.tables["solar"], 99))

    def close(self):
        self.archive.close()


def main():
    rng = np.random.default_rng(0)
    highest = 0.0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scenario.npz"
        for _ in range(1100):
            np.savez_compressed(path, demand=rng.gamma(4, size=(8760, 2)), solar=rng.random((8760, 2)))
            scenario = ScenarioFile(path)
            scenario.read()
            highest = max(highest, scenario.peak())
            scenario.close()
    print(f"highest peak: {highest:.2f}")


if __name__ == "__main__":
    main()
