"""Compare rounding step sizes for a quantised linear layer."""

import numpy as np
import tensorflow as tf


@tf.custom_gradient
def hard_round(values):
    def backward(upstream):
        return upstream

    return tf.round(values), backward


def trial(weights, inputs, step):
    @tf.function
    def sensitivity(batch):
        with tf.GradientTape() as tape:
            tape.watch(batch)
            activations = tf.matmul(batch, weights)
            rounded = hard_round(activations / step) * step
            loss = tf.reduce_mean(tf.square(rounded))
        return tf.norm(tape.gradient(loss, batch))

    return float(sensitivity(inputs))


def main():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(384, 384)).astype(np.float32)
    inputs = tf.constant(rng.normal(size=(32, 384)).astype(np.float32))
    scores = [trial(weights, inputs, float(step)) for step in np.linspace(0.05, 8, 250)]
    print("least sensitive trial:", int(np.argmin(scores)))


if __name__ == "__main__":
    main()
