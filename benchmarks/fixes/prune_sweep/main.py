import csv

import numpy as np
import tensorflow as tf

tf.random.set_seed(4)
rng = np.random.default_rng(4)

truth = rng.normal(size=(200, 4)) * (rng.random((200, 4)) < 0.3)
x_all = rng.normal(size=(3500, 200)).astype(np.float32)
y_all = (x_all @ truth).argmax(axis=1)
x_train, y_train, x_test, y_test = x_all[:2500], y_all[:2500], x_all[2500:], y_all[2500:]

weights = tf.Variable(tf.random.normal([200, 4], stddev=0.01))


@tf.function
def train_step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, x @ weights))
    weights.assign_sub(0.5 * tape.gradient(loss, weights))
    return loss


@tf.function
def evaluate(threshold):
    keep = tf.cast(tf.abs(weights) >= threshold, tf.float32)
    predicted = tf.argmax(tf.matmul(x_test, weights * keep), axis=1)
    return tf.reduce_mean(tf.cast(tf.equal(predicted, y_test), tf.float32)), 1.0 - tf.reduce_mean(keep)


for _ in range(150):
    loss = train_step(x_train, y_train)
print(f"training loss {loss:.4f}")

rows = []
for i in range(64):
    threshold = i * 0.0125
    accuracy, sparsity = evaluate(threshold)
    rows.append([f"{threshold:.3f}", f"{accuracy:.4f}", f"{sparsity:.4f}"])
    if i % 10 == 0:
        print("threshold {} accuracy {} sparsity {}".format(*rows[-1]))

with open("pruning.csv", "w", newline="") as f:
    csv.writer(f).writerows([["threshold", "accuracy", "sparsity"], *rows])
