"""Turn hourly weather-station exports into daily features."""

import io

import numpy as np
import pandas as pd

FIELDS = ["temp", "wind", "rain", "pressure", "humidity"]


def make_export(rng, rows=3000):
    frame = pd.DataFrame(rng.normal(size=(rows, len(FIELDS))).round(3), columns=FIELDS)
    frame.insert(0, "day", np.arange(rows) // 24)
    return frame.to_csv(index=False)


def daily_features(text):
    frame = pd.read_csv(io.StringIO(text))
    frame["rain"] = frame["rain"].clip(lower=0)
    frame["gusts"] = frame["wind"].rolling(12, min_periods=1).apply(np.ptp, raw=True)
    return frame.groupby("day").mean()


def main():
    rng = np.random.default_rng(0)
    exports = [make_export(rng) for _ in range(8)]
    wettest = 0.0
    for station in range(600):
        features = daily_features(exports[station % len(exports)])
        wettest = max(wettest, float(features["rain"].max()))
    print(f"wettest day: {wettest:.3f}")


if __name__ == "__main__":
    main()
