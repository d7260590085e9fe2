import io

import numpy as np
import pandas as pd

FEATURES = ["temperature", "pressure", "humidity", "vibration", "speed"]
EFFECTS = np.array([0.8, -0.3, 0.1, 1.7, 0.5])


def export(shift, rows=8000):
    rng = np.random.default_rng(shift)
    values = rng.normal(size=(rows, len(FEATURES)))
    frame = pd.DataFrame(values, columns=FEATURES).assign(wear=values @ EFFECTS + rng.normal(0, 0.4, rows))
    frame.loc[rng.random(rows) < 0.02, "humidity"] = np.nan
    return frame.round(4).to_csv(index=False)


class OnlineRidge:
    def __init__(self, width, alpha=1.0):
        self.gram = alpha * np.eye(width)
        self.moment = np.zeros(width)

    @property
    def coefficients(self):
        return np.linalg.solve(self.gram, self.moment)

    def update(self, x, y):
        self.gram += x.T @ x
        self.moment += x.T @ y


def rmse_interval(errors, rng, resamples=2000):
    estimates = [np.sqrt(np.mean(rng.choice(errors, len(errors)) ** 2)) for _ in range(resamples)]
    return np.percentile(estimates, [2.5, 97.5])


def main():
    rng = np.random.default_rng(99)
    model = OnlineRidge(len(FEATURES))
    for shift in range(60):
        frame = pd.read_csv(io.StringIO(export(shift))).dropna()
        x, y = frame[FEATURES].to_numpy(), frame["wear"].to_numpy()
        low, high = rmse_interval(x @ model.coefficients - y, rng)
        model.update(x, y)
        print(f"shift {shift}: {len(frame)} rows, rmse {low:.4f} to {high:.4f}")
    pd.Series(model.coefficients, index=FEATURES, name="coefficient").round(6).to_csv("coefficients.csv")


if __name__ == "__main__":
    main()
