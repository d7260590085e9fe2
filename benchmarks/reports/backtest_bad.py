"""Replay random price shocks against a small portfolio and report the worst outcome."""

import numpy as np
import pandas as pd

TICKS = 450_000


def load_portfolio(rng):
    names = [f"asset_{i}" for i in range(12)]
    values = rng.uniform(1, 100, size=(len(names), 3))
    return pd.DataFrame(values, index=names, columns=["price", "units", "beta"])


def shocked_value(portfolio, shock):
    scenario = portfolio.copy()
    table = scenario.to_numpy()
    table[:, 0] *= 1 + shock * table[:, 2] / 100
    return float(table[:, 0] @ table[:, 1])


def main():
    rng = np.random.default_rng(0)
    portfolio = load_portfolio(rng)
    worst = float("inf")
    for tick in range(TICKS):
        worst = min(worst, shocked_value(portfolio, rng.normal(0, 0.02)))
        if tick % 50_000 == 0:
            print(f"tick {tick}: worst value {worst:.1f}")


if __name__ == "__main__":
    main()
