"""Biased matrix factorisation for explicit ratings, in TensorFlow graph mode."""

import argparse
import collections

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()

Ratings = collections.namedtuple("Ratings", ["users", "items", "stars"])


def simulate_ratings(num_users, num_items, count, rng):
    tastes = rng.normal(0, 0.6, (num_users, 4))
    traits = rng.normal(0, 0.6, (num_items, 4))
    quality = rng.normal(0, 0.5, num_items)
    users = rng.integers(num_users, size=count)
    items = rng.integers(num_items, size=count)
    stars = 3.2 + quality[items] + (tastes[users] * traits[items]).sum(1) + rng.normal(0, 0.3, count)
    return Ratings(users, items, np.clip(stars, 1, 5).astype(np.float32))


def take(ratings, index):
    return Ratings(*(column[index] for column in ratings))


def minibatches(ratings, size, rng):
    while True:
        order = rng.permutation(len(ratings.stars))
        for start in range(0, len(order) - size + 1, size):
            yield take(ratings, order[start : start + size])


class Factorization:
    def __init__(self, flags, mean_rating):
        self.flags = flags
        self.users = tf.placeholder(tf.int32, [None], name="users")
        self.items = tf.placeholder(tf.int32, [None], name="items")
        self.stars = tf.placeholder(tf.float32, [None], name="stars")
        self._build_predictions(mean_rating)
        self._build_training()

    def _build_predictions(self, mean_rating):
        flags = self.flags
        init = tf.random_normal_initializer(stddev=0.05)
        self.user_factors = tf.get_variable("user_factors", [flags.users, flags.rank], initializer=init)
        self.item_factors = tf.get_variable("item_factors", [flags.items, flags.rank], initializer=init)
        item_bias = tf.get_variable("item_bias", [flags.items], initializer=tf.zeros_initializer())
        p = tf.gather(self.user_factors, self.users)
        q = tf.gather(self.item_factors, self.items)
        self.penalty = tf.reduce_mean(tf.reduce_sum(p * p + q * q, axis=1))
        self.predicted = mean_rating + tf.gather(item_bias, self.items) + tf.reduce_sum(p * q, axis=1)
        self.mse = tf.reduce_mean(tf.squared_difference(self.predicted, self.stars))

    def _build_training(self):
        step = tf.train.get_or_create_global_step()
        rate = tf.train.exponential_decay(self.flags.lr, step, 100, 0.6)
        objective = self.mse + self.flags.l2 * self.penalty
        self.train_op = tf.train.AdamOptimizer(rate).minimize(objective, global_step=step)

    def _feed(self, batch):
        return {self.users: batch.users, self.items: batch.items, self.stars: batch.stars}

    def fit_batch(self, sess, batch):
        _, mse = sess.run([self.train_op, self.mse], self._feed(batch))
        return mse

    def constrain_items(self, sess):
        """Project the item vectors back onto the max-norm ball."""
        factors = sess.run(self.item_factors)
        norms = np.linalg.norm(factors, axis=1, keepdims=True)
        factors = factors * np.minimum(1.0, self.flags.max_norm / norms)
        sess.run(self.item_factors.assign(factors))
        return float(np.mean(norms > self.flags.max_norm))

    def rmse(self, sess, ratings):
        return float(np.sqrt(sess.run(self.mse, self._feed(ratings))))

    def recommend(self, sess, user, count=5):
        items = np.arange(self.flags.items)
        scores = sess.run(self.predicted, {self.users: np.full_like(items, user), self.items: items})
        return np.argsort(-scores)[:count].tolist()


def read_flags():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=800)
    parser.add_argument("--items", type=int, default=1200)
    parser.add_argument("--ratings", type=int, default=90000)
    parser.add_argument("--rank", type=int, default=32)
    parser.add_argument("--batch", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=180)
    parser.add_argument("--lr", type=float, default=0.03)
    parser.add_argument("--l2", type=float, default=0.03)
    parser.add_argument("--max_norm", type=float, default=1.5)
    return parser.parse_args()


def main():
    flags = read_flags()
    rng = np.random.default_rng(8)
    tf.set_random_seed(8)
    ratings = simulate_ratings(flags.users, flags.items, flags.ratings, rng)
    cut = int(0.9 * flags.ratings)
    train, test = take(ratings, slice(cut)), take(ratings, slice(cut, None))
    model = Factorization(flags, float(train.stars.mean()))
    batches = minibatches(train, flags.batch, rng)
    print(f"baseline rmse {test.stars.std():.4f}")

    with tf.Session() as sess:
        sess.run(tf.global_variables_initializer())
        running = 0.0
        for step in range(1, flags.steps + 1):
            running += model.fit_batch(sess, next(batches))
            clipped = model.constrain_items(sess)
            if step % 30 == 0:
                train_rmse, test_rmse = np.sqrt(running / 30), model.rmse(sess, test)
                print(f"step {step:4d}  train {train_rmse:.4f}  test {test_rmse:.4f}  clipped {clipped:.1%}")
                running = 0.0
        for user in range(3):
            print(f"user {user}: {model.recommend(sess, user)}")


if __name__ == "__main__":
    main()
