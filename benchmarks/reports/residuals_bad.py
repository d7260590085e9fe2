import tempfile
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import Ridge

matplotlib.use("Agg")
rng = np.random.default_rng(0)


def report(store, actual, predicted, folder):
    fig, ax = plt.subplots(figsize=(6, 4))
    ax.scatter(predicted, actual - predicted, s=4)
    ax.axhline(0, color="black")
    ax.set_title(f"store {store}")
    fig.savefig(folder / f"store_{store}.png")


with tempfile.TemporaryDirectory() as tmp:
    scores = []
    for store in range(70):
        x = rng.normal(size=(1500, 20))
        y = x @ rng.normal(size=20) + rng.normal(size=1500)
        model = Ridge().fit(x[:1000], y[:1000])
        scores.append(model.score(x[1000:], y[1000:]))
        report(store, y[1000:], model.predict(x[1000:]), Path(tmp))
print(f"mean R2 {np.mean(scores):.3f}")
