"""A Flax classifier of sequences, with a compiled step."""

import sys

import flax.linen as nn
import jax
import optax

batch = int(sys.argv[1])


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        hidden = nn.Embed(20_000, 64)(tokens)
        for _ in range(2):
            hidden = hidden + nn.Dense(64)(nn.gelu(nn.Dense(256)(nn.LayerNorm()(hidden))))
        return nn.Dense(10)(hidden.mean(axis=1))


model, optimizer, key = Classifier(), optax.adam(1e-3), jax.random.key(0)
tokens, labels = jax.random.randint(key, (batch, 128), 0, 20_000), jax.random.randint(key, (batch,), 0, 10)
params = jax.jit(model.init)(key, tokens[:1])
state = optimizer.init(params)


@jax.jit
def train_step(params, state, tokens, labels):
    def loss_of(params):
        return optax.softmax_cross_entropy_with_integer_labels(model.apply(params, tokens), labels).mean()

    loss, grads = jax.value_and_grad(loss_of)(params)
    updates, state = optimizer.update(grads, state)
    return optax.apply_updates(params, updates), state, loss


for step in range(8):
    params, state, loss = train_step(params, state, tokens, labels)
    print(step, float(loss))
