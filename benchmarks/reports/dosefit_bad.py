import numpy as np
from scipy.integrate import solve_ivp

rng = np.random.default_rng(0)
LAYERS = 120
times = np.linspace(0.5, 8, 12)


def tissue(t, c, diffusion, clearance):
    flux = diffusion * np.diff(c, prepend=c[0], append=c[-1])
    return np.diff(flux) - clearance * c


def simulate(diffusion, clearance):
    start = np.exp(-np.arange(LAYERS) / 5)
    solution = solve_ivp(tissue, (0, 8), start, method="LSODA", t_eval=times, args=(diffusion, clearance))
    return solution.y[10].copy()


observed = simulate(30.0, 0.2) + rng.normal(0, 0.002, len(times))
best, best_error = np.array([15.0, 0.5]), np.inf
for trial in range(400):
    candidate = best * rng.lognormal(0, 0.1, 2)
    error = np.mean((simulate(*candidate) - observed) ** 2)
    if error < best_error:
        best, best_error = candidate, error
    if trial % 100 == 0:
        print(f"trial {trial}: error {best_error:.2e}")
print("diffusion and clearance:", best)
