"""Embed click sessions with a small attention pooling layer."""

import jax
import jax.numpy as jnp
import numpy as np

WIDTH = 32


@jax.jit
def embed(weights, events):
    hidden = jnp.tanh(events @ weights)
    attention = jax.nn.softmax(hidden @ hidden.T / WIDTH**0.5)
    return (attention @ hidden).mean(axis=0)


def main():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(WIDTH, WIDTH)).astype(np.float32)
    centroid = np.zeros(WIDTH)
    for _ in range(170):
        length = int(rng.integers(10, 700))
        events = rng.normal(size=(length, WIDTH)).astype(np.float32)
        centroid += np.asarray(embed(weights, events))
    print(f"centroid norm: {np.linalg.norm(centroid):.3f}")


if __name__ == "__main__":
    main()
