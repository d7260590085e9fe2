import numpy as np
import tensorflow as tf

tf.random.set_seed(4)
rng = np.random.default_rng(4)
USERS, ITEMS, RANK = 250, 160, 8
STEPS = 100

ratings = (rng.normal(size=(USERS, RANK)) @ rng.normal(size=(RANK, ITEMS))).astype("float32")
observed = (rng.random((USERS, ITEMS)) < 0.3).astype("float32")
users = tf.Variable(tf.random.normal((USERS, RANK), stddev=0.1))
items = tf.Variable(tf.random.normal((ITEMS, RANK), stddev=0.1))


@tf.function
def train_step(lr):
    with tf.GradientTape() as tape:
        error = (tf.matmul(users, items, transpose_b=True) - ratings) * observed
        loss = tf.reduce_sum(tf.square(error))
    for variable, grad in zip((users, items), tape.gradient(loss, (users, items))):
        variable.assign_sub(lr * grad)
    return loss / observed.sum()


def schedule(step):
    return 0.002 * 0.99**step


for step in range(STEPS):
    loss = train_step(schedule(step))
    if step % 10 == 0:
        print("step %d lr %.5f mse %.4f" % (step, schedule(step), loss))

residual = (users.numpy() @ items.numpy().T - ratings)[observed == 0]
print("held-out rmse %.4f" % np.sqrt(np.mean(residual**2)))
