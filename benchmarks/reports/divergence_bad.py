import numba
import numpy as np
from sklearn.neighbors import NearestNeighbors


@numba.njit
def row_distances(a, b):
    return np.sqrt(np.array(list(map(np.sum, (a - b) ** 2))))


def embed(series, dim=6):
    return np.ascontiguousarray(np.lib.stride_tricks.sliding_window_view(series, dim))


def separation_rate(series, horizon=10):
    points = embed(series)
    n = len(points) - horizon
    partner = NearestNeighbors(n_neighbors=1).fit(points[:n]).kneighbors(return_distance=False)[:, 0]
    curve = []
    for lag in range(horizon):
        gaps = row_distances(points[lag : n + lag], points[partner + lag])
        curve.append(np.log(gaps + 1e-12).mean())
    return np.polyfit(np.arange(horizon), curve, 1)[0]


rng = np.random.default_rng(0)
rates = []
for subject in range(200):
    gait = np.sin(np.arange(3000) * 0.2) + rng.normal(0, 0.3, 3000)
    rates.append(separation_rate(gait))
    if subject % 50 == 0:
        print(subject, round(np.mean(rates), 4))
