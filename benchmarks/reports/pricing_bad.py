"""Price a basket option from simulated paths, with a standard error."""

import numpy as np

SCENARIOS = 8500
DAYS = 750
ASSETS = 24


def simulate(rng, mixing):
    shocks = rng.standard_t(6, size=(DAYS, ASSETS)) @ mixing
    return 100 * np.exp(np.cumsum(0.008 * shocks, axis=0))


def closing_prices(rng, mixing):
    path = simulate(rng, mixing)
    return path[-1]


def main():
    rng = np.random.default_rng(0)
    mixing = np.linalg.cholesky(0.3 + 0.7 * np.eye(ASSETS)).T
    outcomes = []
    for scenario in range(SCENARIOS):
        outcomes.append(closing_prices(rng, mixing))
        if scenario % 500 == 0:
            print(f"scenario {scenario}")
    payoff = np.maximum(np.mean(outcomes, axis=1) - 100, 0)
    print(f"price {payoff.mean():.2f} +- {payoff.std() / np.sqrt(SCENARIOS):.2f}")


if __name__ == "__main__":
    main()
