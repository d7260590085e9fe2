"""Train an MLP with JAX and Optax, and print the bytes of its parameters."""

import sys

import jax
import jax.numpy as jnp
import optax

remedy = sys.argv[-1]
params = [jax.random.normal(key, (1536, 1536)) / 40 for key in jax.random.split(jax.random.key(0), 4)]
adam = optax.adam(1e-3)
state = adam.init(params)
batch = jnp.ones((16, 1536))


def loss(layers, x):
    for layer in layers:
        x = jnp.tanh(x @ layer)
    return (x**2).mean()


def update(layers, state, x):
    changes, state = adam.update(jax.grad(loss)(layers, x), state)
    return optax.apply_updates(layers, changes), state


step = jax.jit(update, donate_argnums=(0, 1) if remedy == "donate-arguments" else ())
for _index in range(30):
    params, state = jax.block_until_ready(step(params, state, batch))
print(sum(each.nbytes for each in params))
