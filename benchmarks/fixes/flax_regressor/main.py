import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import serialization
from flax.training.train_state import TrainState


class MLP(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = nn.relu(nn.Dense(384)(x))
        return nn.Dense(1)(x)[:, 0]


@jax.jit
def mse(params, x, y):
    return jnp.mean((MLP().apply(params, x) - y) ** 2)


@jax.jit
def train_step(state, x, y):
    loss, grads = jax.value_and_grad(mse)(state.params, x, y)
    return state.apply_gradients(grads=grads), loss


rng = np.random.default_rng(2)
X = rng.normal(size=(1280, 20)).astype("float32")
Y = (np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=len(X))).astype("float32")
model = MLP()
state = TrainState.create(apply_fn=model.apply, params=model.init(jax.random.key(0), X[:1]), tx=optax.adam(5e-4))

records = []
for epoch in range(110):
    for idx in rng.permutation(1024).reshape(-1, 128):
        state, loss = train_step(state, X[idx], Y[idx])
    val = float(mse(state.params, X[1024:], Y[1024:]))
    records.append({"epoch": epoch, "train": float(loss), "val": val, "state": state})
    if epoch % 10 == 0:
        print(f"epoch {epoch:3d}  train {loss:.4f}  val {val:.4f}")

best = min(records, key=lambda r: r["val"])
with open("best.msgpack", "wb") as f:
    f.write(serialization.to_bytes(best["state"]))
np.savetxt("losses.csv", [(r["train"], r["val"]) for r in records], delimiter=",", fmt="%.6f")
print(f"best epoch {best['epoch']} with val {best['val']:.4f}")
