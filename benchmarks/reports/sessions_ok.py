"""Embed click sessions with a small attention pooling layer."""

import jax
import jax.numpy as jnp
import numpy as np

WIDTH, LONGEST = 32, 700


@jax.jit
def embed(weights, events, valid):
    hidden = jnp.tanh(events @ weights)
    attention = jax.nn.softmax(hidden @ hidden.T / WIDTH**0.5, where=valid[None, :])
    return (attention @ hidden).mean(axis=0, where=valid[:, None])


def main():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(WIDTH, WIDTH)).astype(np.float32)
    centroid = np.zeros(WIDTH)
    for _ in range(5000):
        length = int(rng.integers(10, LONGEST))
        events = rng.normal(size=(length, WIDTH)).astype(np.float32)
        padded = np.pad(events, ((0, LONGEST - length), (0, 0)))
        centroid += np.asarray(embed(weights, padded, np.arange(LONGEST) < length))
    print(f"centroid norm: {np.linalg.norm(centroid):.3f}")


if __name__ == "__main__":
    main()
