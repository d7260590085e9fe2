"""Leading eigenvalue of the covariance of each day's sensor readings, by power iteration."""

import jax
import jax.numpy as jnp
import numpy as np

SENSORS = 600


def leading_eigenvalue(covariance):
    matrix = jnp.asarray(covariance)

    def iterate(_, vector):
        product = matrix @ vector
        return product / jnp.linalg.norm(product)

    vector = jax.lax.fori_loop(0, 40, iterate, jnp.ones(SENSORS))
    return float(vector @ matrix @ vector)


def main():
    rng = np.random.default_rng(0)
    values = []
    for _ in range(100):
        readings = rng.standard_normal((200, SENSORS), dtype=np.float32)
        values.append(leading_eigenvalue(readings.T @ readings / len(readings)))
    print(f"largest eigenvalue {max(values):.3f}")


if __name__ == "__main__":
    main()
