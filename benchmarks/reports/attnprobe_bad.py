import flax.linen as nn
import jax
import numpy as np


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=False)(nn.Dense(64)(x))
        weights = nn.softmax(nn.Dense(64)(x) @ x.swapaxes(1, 2) / 8)
        self.sow("intermediates", "attention", weights)
        return nn.Dense(5)((weights @ x).mean(axis=1))


rng = np.random.default_rng(0)
model = Encoder()
variables = model.init(jax.random.key(0), np.zeros((8, 128, 32), np.float32))

for step in range(400):
    batch = rng.normal(step / 400, 1, (8, 128, 32)).astype(np.float32)
    logits, updates = model.apply(variables, batch, mutable=["batch_stats", "intermediates"])
    variables = {**variables, **updates}
    focus = float(updates["intermediates"]["attention"][-1].max(axis=-1).mean())
    if step % 20 == 0:
        print(f"step {step}: class {int(logits.mean(axis=0).argmax())}, focus {focus:.3f}")
