import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
np.random.seed(13)

N_IN, N_CLASSES = 2048, 100
prototypes = np.random.randn(N_CLASSES, N_IN).astype(np.float32) * 0.2

x = tf.placeholder(tf.float32, [None, N_IN])
y = tf.placeholder(tf.int32, [None])
W = tf.Variable(tf.zeros([N_IN, N_CLASSES]))
logits = tf.matmul(x, W)
cost = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=logits))
train_op = tf.train.GradientDescentOptimizer(0.2).minimize(cost)


def next_batch(size):
    labels = np.random.randint(N_CLASSES, size=size)
    return {x: prototypes[labels] + np.random.randn(size, N_IN).astype(np.float32), y: labels}


def prune(sess, fraction):
    weights = sess.run(W)
    weights[np.abs(weights) < np.quantile(np.abs(weights), fraction)] = 0
    sess.run(W.assign(weights))
    return np.mean(weights == 0)


with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for rnd in range(50):
        for _ in range(4):
            _, c = sess.run([train_op, cost], next_batch(128))
        sparsity = prune(sess, rnd / 70)
        print("Round {:02d}: cost={:.4f} sparsity={:.2f}".format(rnd, c, sparsity))
    print("Test cost: {:.4f}".format(sess.run(cost, next_batch(500))))
