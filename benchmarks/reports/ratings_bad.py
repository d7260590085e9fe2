"""Fit user and film embeddings to ratings with a custom TensorFlow loop."""

import numpy as np
import tensorflow as tf


class Worker:
    def __init__(self, users, films, width=32):
        self.users = tf.Variable(tf.random.normal((users, width), stddev=0.1))
        self.films = tf.Variable(tf.random.normal((films, width), stddev=0.1))
        self.tape = tf.GradientTape(persistent=True)

    def step(self, user_ids, film_ids, stars):
        with self.tape as tape:
            pairs = tf.gather(self.users, user_ids) * tf.gather(self.films, film_ids)
            loss = tf.reduce_mean(tf.square(3.0 + tf.reduce_sum(pairs, axis=1) - stars))
        tables = [self.users, self.films]
        for table, gradient in zip(tables, tape.gradient(loss, tables), strict=True):
            table.scatter_sub(tf.IndexedSlices(5.0 * gradient.values, gradient.indices))
        return float(loss)


def main():
    rng = np.random.default_rng(0)
    taste, style = rng.normal(size=(2000, 2)), rng.normal(size=(500, 2))
    worker = Worker(len(taste), len(style))
    for _ in range(3000):
        user_ids, film_ids = rng.integers(len(taste), size=128), rng.integers(len(style), size=128)
        stars = (3 + (taste[user_ids] * style[film_ids]).sum(axis=1)).astype("float32")
        loss = worker.step(user_ids, film_ids, stars)
    print(f"loss {loss:.4f}")


if __name__ == "__main__":
    main()
