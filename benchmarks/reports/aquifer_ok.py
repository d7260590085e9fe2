"""Ensemble of groundwater models, with the next system prepared in the background."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

SIDE = 50
MEMBERS = 150
LINE = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(SIDE, SIDE))
GRID = sparse.kronsum(LINE, LINE)


def prepare(member):
    storage = np.random.default_rng(member).lognormal(-2, 0.5, SIDE * SIDE)
    system = (GRID + sparse.diags(storage)).tocsc()
    return system, storage


def drawdown(factors, storage, days=300):
    head = np.zeros(SIDE * SIDE)
    wells = np.zeros_like(head)
    wells[SIDE * SIDE // 2 + SIDE // 2] = -1.0
    for _ in range(days):
        head = factors.solve(storage * head + wells)
    return -head.min()


def main():
    depths = []
    with ThreadPoolExecutor(max_workers=1) as pool:
        upcoming = pool.submit(prepare, 0)
        for member in range(MEMBERS):
            system, storage = upcoming.result()
            upcoming = pool.submit(prepare, member + 1)
            depths.append(drawdown(splu(system), storage))
    print(f"drawdown {np.mean(depths):.3f} +- {np.std(depths):.3f}")


if __name__ == "__main__":
    main()
