import json
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
from flax import serialization
from flax.training.train_state import TrainState

cfg = json.loads(Path(__file__).with_name("config.json").read_text())


class Classifier(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = nn.gelu(nn.Dense(self.width)(x))
        return nn.Dense(5)(x)


@jax.jit
def train_step(state, x, y):
    def loss_fn(params):
        return optax.softmax_cross_entropy_with_integer_labels(state.apply_fn(params, x), y).mean()

    loss, grads = jax.value_and_grad(loss_fn)(state.params)
    return state.apply_gradients(grads=grads), loss


rng = np.random.default_rng(cfg["seed"])
features = rng.normal(size=(5000, 40)).astype(np.float32)
targets = (features @ rng.normal(size=(40, 5)) + rng.normal(size=(5000, 5))).argmax(1)
model = Classifier(cfg["width"])
state = TrainState.create(
    apply_fn=model.apply, params=model.init(jax.random.key(cfg["seed"]), features[:1]), tx=optax.adam(cfg["lr"])
)


def accuracy(params):
    return float((model.apply(params, features[4500:]).argmax(1) == targets[4500:]).mean())


trajectory = []
for epoch in range(cfg["epochs"]):
    for idx in rng.integers(4500, size=(6, 64)):
        state, loss = train_step(state, features[idx], targets[idx])
    trajectory.append(state.params)
    print(f"epoch={epoch} loss={float(loss):.4f}")

tail = trajectory[-cfg["average_last"] :]
averaged = jax.tree.map(lambda *leaves: sum(leaves) / len(leaves), *tail)
print(f"final weights:    {accuracy(state.params):.4f}")
print(f"averaged weights: {accuracy(averaged):.4f}")
Path("averaged.msgpack").write_bytes(serialization.to_bytes(averaged))
