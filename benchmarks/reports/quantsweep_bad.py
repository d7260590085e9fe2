import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)


@tf.custom_gradient
def round_through(x):
    def grad(upstream):
        return upstream * tf.cast(tf.abs(x) <= 127, upstream.dtype)

    return tf.round(x), grad


def sensitivity(kernel, inputs):
    @tf.function(autograph=False)
    def measure(scale):
        with tf.GradientTape() as tape:
            tape.watch(scale)
            weights = tf.constant(kernel)
            quantised = round_through(weights / scale) * scale
            error = tf.reduce_mean(tf.square(inputs @ (quantised - weights)))
        return tape.gradient(error, scale)

    return float(measure(tf.constant(0.05)))


calibration = tf.constant(rng.normal(size=(32, 256)), tf.float32)
scores = []
for layer in range(120):
    kernel = rng.normal(0, 0.2, (256, 256)).astype(np.float32)
    scores.append(sensitivity(kernel, calibration))
    if layer % 20 == 0:
        print(layer, round(scores[-1], 4))
print("most sensitive layer", int(np.argmax(np.abs(scores))))
