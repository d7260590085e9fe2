from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax


@dataclass(frozen=True)
class Settings:
    width: int = 32
    steps: int = 48
    noise: float = 0.5
    weight_decay: float = 1e-4


optimizer = optax.sgd(0.05, momentum=0.9)


def predict(params, x):
    return (jnp.tanh(x @ params["w1"]) @ params["w2"])[:, 0]


@partial(jax.jit, static_argnames="settings")
def update(params, opt_state, x, y, eps, settings):
    def objective(p):
        error = predict(p, x + settings.noise * eps) - y
        return jnp.mean(error**2) + settings.weight_decay * jnp.sum(p["w1"] ** 2)

    loss, grads = jax.value_and_grad(objective)(params)
    updates, opt_state = optimizer.update(grads, opt_state)
    return optax.apply_updates(params, updates), opt_state, loss


def main():
    settings = Settings()
    rng = np.random.default_rng(2)
    x = rng.normal(size=(512, 6)).astype("float32")
    y = np.sin(x[:, 0]) + 0.5 * x[:, 1]
    params = {
        "w1": jnp.asarray(0.3 * rng.normal(size=(6, settings.width))),
        "w2": jnp.asarray(0.1 * rng.normal(size=(settings.width, 1))),
    }
    opt_state = optimizer.init(params)
    for step in range(settings.steps):
        settings = replace(settings, noise=settings.noise * 0.94)
        eps = rng.normal(size=x.shape).astype("float32")
        params, opt_state, loss = update(params, opt_state, x, y, eps, settings)
        print(f"step {step:2d} noise {settings.noise:.3f} loss {loss:.4f}")
    print(f"clean mse {jnp.mean((predict(params, x) - y) ** 2):.4f}")


if __name__ == "__main__":
    main()
