"""Evolve a chain of coupled oscillators and report its final energy."""

import numpy as np
from scipy.integrate import solve_ivp

SITES = 6000
DURATION = 700.0


def dynamics(_time, state):
    angle, speed = state[:SITES], state[SITES:]
    pull = np.sin(np.roll(angle, 1) - angle) + np.sin(np.roll(angle, -1) - angle)
    return np.concatenate([speed, pull - 0.2 * np.sin(angle)])


def energy(state):
    angle, speed = state[:SITES], state[SITES:]
    potential = 1 - np.cos(np.roll(angle, 1) - angle) + 0.2 * (1 - np.cos(angle))
    return float(np.sum(0.5 * speed**2 + potential))


def evolve(initial):
    solution = solve_ivp(dynamics, (0.0, DURATION), initial, rtol=1e-6, atol=1e-8, t_eval=[DURATION])
    return solution.y[:, -1]


def main():
    initial = np.random.default_rng(0).normal(0, 0.4, size=2 * SITES)
    print(f"initial energy {energy(initial):.2f}")
    print(f"final energy {energy(evolve(initial)):.2f}")


if __name__ == "__main__":
    main()
