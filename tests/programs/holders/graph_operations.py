"""Operations are added to a graph on one line, and run on others."""

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
inputs = tf.placeholder(tf.float32, (None, 128))
weights = tf.Variable(tf.zeros((128, 128)))
logits = inputs @ weights
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    for _ in range(200):
        batch = np.ones((8, 128), np.float32)
        classes = tf.argmax(logits, 1)  # here
        session.run(classes, {inputs: batch})
