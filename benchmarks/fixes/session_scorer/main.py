import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

DIM = 16
optimizer = optax.adam(3e-2)


def session_loss(params, events, mask, label):
    hidden = jnp.tanh(events @ params["proj"])
    pooled = (hidden * mask[:, None]).sum(0) / mask.sum()
    return optax.sigmoid_binary_cross_entropy(pooled @ params["out"], label)


@jax.jit
def update(params, opt_state, events, mask, label):
    loss, grads = jax.value_and_grad(session_loss)(params, events, mask, label)
    updates, opt_state = optimizer.update(grads, opt_state)
    return optax.apply_updates(params, updates), opt_state, loss


def sessions(rng, count):
    for _ in range(count):
        label = np.float32(rng.integers(2))
        events = rng.normal(0.2 * (label - 0.5), 1.0, size=(rng.integers(20, 400), DIM)).astype(np.float32)
        yield events, (rng.random(len(events)) > 0.1).astype(np.float32), label


def main():
    rng = np.random.default_rng(8)
    params = {"proj": jnp.asarray(rng.normal(0, 0.2, (DIM, 8)), jnp.float32), "out": jnp.zeros(8)}
    opt_state = optimizer.init(params)
    losses, began = [], time.perf_counter()
    for n, (events, mask, label) in enumerate(sessions(rng, 40), 1):
        params, opt_state, loss = update(params, opt_state, events, mask, label)
        losses.append(float(loss))
        if n % 5 == 0:
            print(f"{n} sessions, loss {np.mean(losses[-5:]):.3f}, {time.perf_counter() - began:.1f}s")


main()
