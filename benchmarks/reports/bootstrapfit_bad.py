from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

rng = np.random.default_rng(0)
X = rng.normal(size=(6000, 40)).astype(np.float32)
y = (X[:, 0] - X[:, 1] + rng.normal(size=6000) > 0).astype(np.float32)


class LogisticModel:
    def __init__(self, features, labels):
        self.features = features
        self.labels = labels

    @partial(jax.jit, static_argnums=0)
    def step(self, w):
        error = jax.nn.sigmoid(self.features @ w) - self.labels
        return w - 0.5 * (error @ self.features) / len(self.labels)

    def fit(self):
        w = jnp.zeros(self.features.shape[1])
        for _ in range(40):
            w = self.step(w)
        return w


effects = []
for draw in range(80):
    rows = rng.integers(len(X), size=len(X))
    model = LogisticModel(X[rows], y[rows])
    effects.append(float(model.fit()[0]))
    print(f"draw {draw}: effect {np.mean(effects):.3f} +- {np.std(effects):.3f}")
