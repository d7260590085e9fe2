import json

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.spatial.distance import cdist

TRIALS = 400


def evaluate(x, y, x_val, y_val, bandwidth, ridge):
    gram = np.exp(-cdist(x, x, "sqeuclidean") / bandwidth).astype(np.float32)
    gram[np.diag_indices_from(gram)] += ridge
    alpha = cho_solve(cho_factor(gram), y)
    predicted = np.exp(-cdist(x_val, x, "sqeuclidean") / bandwidth) @ alpha
    return float(np.sqrt(np.mean((predicted - y_val) ** 2)))


def search():
    rng = np.random.default_rng(30)
    x = rng.uniform(-2, 2, (1200, 3))
    y = np.sin(x).sum(1) + rng.normal(0, 0.1, len(x))
    done, failed = [], []
    for trial in range(TRIALS):
        params = {"bandwidth": 10 ** rng.uniform(0, 1.5), "ridge": 10 ** rng.uniform(-7, 0)}
        try:
            rmse = evaluate(x[:700], y[:700], x[700:], y[700:], **params)
        except LinAlgError as error:
            failed.append((trial, error))
            continue
        done.append({"trial": trial, "rmse": rmse, **params})
        print(f"trial {trial}: rmse {rmse:.4f}")
    return done, failed


if __name__ == "__main__":
    done, failed = search()
    best = min(done, key=lambda t: t["rmse"])
    with open("search.json", "w") as f:
        json.dump({"best": best, "failed": {t: f"{type(e).__name__}: {e}" for t, e in failed}}, f, indent=1)
    print(f"best rmse {best['rmse']:.4f} in trial {best['trial']}; {len(failed)} of {TRIALS} trials failed")
