import numpy as np
import tensorflow as tf
from scipy import ndimage

rng = np.random.default_rng(0)
weights = tf.Variable(tf.zeros((64 * 64, 1)))


def soften(images):
    return ndimage.gaussian_filter(np.asarray(images), sigma=(0, 1.5, 1.5))


def make_batch(n=32):
    labels = rng.integers(0, 2, (n, 1)).astype("float32")
    images = rng.standard_normal((n, 64, 64), dtype="float32") + 0.05 * (labels[:, :, None] - 0.5)
    return tf.constant(images), tf.constant(labels)


@tf.function
def train_step(images, labels):
    with tf.GradientTape() as tape:
        logits = tf.reshape(images, (-1, 64 * 64)) @ weights
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))
    weights.assign_sub(0.05 * tape.gradient(loss, weights))
    return loss


for step in range(1100):
    images, labels = make_batch()
    images = tf.py_function(soften, [images], tf.float32)
    loss = train_step(images, labels)
    if step % 100 == 0:
        print(f"step {step}: loss {float(loss):.4f}")
