import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
rng = np.random.default_rng(0)


def network(x):
    shapes = [(32, 128), (128, 128), (128, 1)]
    weights = [tf.Variable(tf.random_normal(shape, stddev=0.1)) for shape in shapes]
    for w in weights[:-1]:
        x = tf.nn.relu(x @ w)
    return x @ weights[-1], weights


state, following = tf.placeholder(tf.float32, (None, 32)), tf.placeholder(tf.float32, (None, 32))
value, online = network(state)
next_value, target = network(following)
loss = tf.reduce_mean((state[:, :1] + 0.9 * next_value - value) ** 2)
train = tf.train.AdamOptimizer(1e-3).minimize(loss, var_list=online)


def update_target(sess, tau):
    new, old = sess.run([online, target])
    mixed = [tau * n + (1 - tau) * o for n, o in zip(new, old, strict=True)]
    for t, m in zip(target, mixed, strict=True):
        t.load(m, sess)


with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for episode in range(64):
        for _ in range(40):
            batch = rng.normal(size=(256, 32))
            error, _ = sess.run([loss, train], {state: batch, following: 0.8 * batch})
        update_target(sess, 0.1)
        print(f"episode {episode}: td error {error:.4f}")
