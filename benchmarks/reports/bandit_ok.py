"""Run a reproducible Thompson-style agent on a Gaussian bandit."""

import numpy as np
import tensorflow as tf

ARMS = 10
ROUNDS = 14_000


def choose(generator, means, pulls):
    noise = generator.normal([ARMS])
    return int(np.argmax(means + noise.numpy() / np.sqrt(pulls)))


def main():
    generator = tf.random.Generator.from_seed(7)
    rng = np.random.default_rng(7)
    payouts = rng.normal(size=ARMS)
    means, pulls = np.zeros(ARMS), np.ones(ARMS)
    regret = 0.0
    for step in range(ROUNDS):
        arm = choose(generator, means, pulls)
        reward = rng.normal(payouts[arm])
        pulls[arm] += 1
        means[arm] += (reward - means[arm]) / pulls[arm]
        regret += payouts.max() - payouts[arm]
        if step % 2000 == 0:
            print(f"round {step}: regret {regret:.1f}")


if __name__ == "__main__":
    main()
