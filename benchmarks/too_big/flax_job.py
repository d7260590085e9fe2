"""Train a Flax model for a few steps: flax_job.py conv|wide BATCH"""

import sys

import advice
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

name, batch = sys.argv[1], advice.batch(int(sys.argv[2]))
if name == "conv":
    shape, body = (64, 64, 3), [layer for _ in range(5) for layer in (nn.Conv(16, (3, 3)), nn.gelu)]
else:
    shape, body = (2048,), [layer for _ in range(10) for layer in (nn.Dense(2048), nn.relu)]
model = nn.Sequential([*body, nn.Dense(1)])
params = model.init(jax.random.key(0), jnp.ones((1, *shape)))
optimizer = optax.sgd(1e-4) if advice.says("SGD") else optax.adam(1e-4)
opt_state = optimizer.init(params)


def update(params, opt_state, x):
    grads = jax.grad(lambda params: (model.apply(params, x) ** 2).mean())(params)
    changes, opt_state = optimizer.update(grads, opt_state)
    return optax.apply_updates(params, changes), opt_state


step = jax.jit(update, donate_argnums=(0, 1) if advice.says("donate_argnums") else ())
x = jnp.ones((batch, *shape))
for _ in range(5):
    params, opt_state = jax.block_until_ready(step(params, opt_state, x))
