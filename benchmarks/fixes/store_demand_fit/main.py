import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np


class DemandModel:
    def __init__(self, penalty):
        self.penalty = penalty

    def loss(self, w, x, y):
        rate = x @ w
        return jnp.mean(jnp.exp(rate) - y * rate) + self.penalty * jnp.sum(w**2)

    @partial(jax.jit, static_argnums=0)
    def fit(self, x, y):
        def descend(w, _):
            return w - 0.1 * jax.grad(self.loss)(w, x, y), None

        w, _ = jax.lax.scan(descend, jnp.zeros(x.shape[1]), length=200)
        return w, self.loss(w, x, y)


def load_store(rng):
    x = rng.normal(size=(730, 12)).astype(np.float32)
    y = rng.poisson(np.exp(x @ rng.normal(scale=0.15, size=12)))
    return x, y.astype(np.float32)


def main():
    rng = np.random.default_rng(21)
    models = [DemandModel(penalty=0.01) for _ in range(48)]
    report = {}
    for store, model in enumerate(models):
        w, loss = model.fit(*load_store(rng))
        report[f"store_{store:03d}"] = {"loss": round(float(loss), 5), "elasticity": round(float(w[0]), 5)}
        print(f"store {store} (penalty {model.penalty}): loss {float(loss):.4f}")
    with open("elasticities.json", "w") as f:
        json.dump(report, f, indent=2)


if __name__ == "__main__":
    main()
