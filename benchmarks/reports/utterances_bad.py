"""Score utterances of differing length against a bank of acoustic templates."""

import jax
import jax.numpy as jnp
import numpy as np

UTTERANCES = 50
BANDS = 40


def best_template(frames, templates):
    similarity = jnp.matmul(frames, templates)
    posterior = jax.nn.softmax(similarity, axis=-1)
    return int(posterior.mean(axis=0).argmax())


def stream(rng):
    for _ in range(UTTERANCES):
        length = rng.integers(50, 1500)
        yield rng.normal(size=(length, BANDS)).astype(np.float32)


def main():
    rng = np.random.default_rng(0)
    templates = jnp.asarray(rng.normal(size=(BANDS, 16)), dtype=jnp.float32)
    votes = np.zeros(16, dtype=int)
    for index, frames in enumerate(stream(rng)):
        votes[best_template(frames, templates)] += 1
        if index % 20 == 0:
            print(f"utterance {index}: leading template {votes.argmax()}")


if __name__ == "__main__":
    main()
