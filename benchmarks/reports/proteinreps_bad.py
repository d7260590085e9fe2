from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_disable_most_optimizations", True)
HIDDEN, ALPHABET, LENGTH = 64, 21, 80
rng = np.random.default_rng(0)
params = {
    "wx": jnp.asarray(rng.normal(0, 0.1, (ALPHABET, HIDDEN)), dtype=jnp.float32),
    "wh": jnp.asarray(rng.normal(0, 0.1, (HIDDEN, HIDDEN)), dtype=jnp.float32),
}


def cell(weights, hidden, residue):
    hidden = jnp.tanh(residue @ weights["wx"] + hidden @ weights["wh"])
    return hidden, None


def represent(weights, batch):
    inputs = jax.nn.one_hot(batch.T, ALPHABET)
    step = partial(cell, weights)
    final, _ = jax.lax.scan(step, jnp.zeros((len(batch), HIDDEN)), inputs)
    return np.asarray(final)


best = -np.inf
for generation in range(60):
    candidates = rng.integers(0, ALPHABET, (32, LENGTH))
    fitness = represent(params, candidates).sum(axis=1)
    best = max(best, float(fitness.max()))
    if generation % 20 == 0:
        print(generation, round(best, 3))
