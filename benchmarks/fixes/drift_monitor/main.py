import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx


class Autoencoder(nnx.Module):
    def __init__(self, channels, hidden, rngs):
        self.encoder = nnx.Linear(channels, hidden, rngs=rngs)
        self.decoder = nnx.Linear(hidden, channels, rngs=rngs)

    def __call__(self, x, inspect=False):
        code = nnx.relu(self.encoder(x))
        if inspect:
            self.sow(nnx.Intermediate, "code", code)
        return self.decoder(code)


@nnx.jit
def fit_step(model, optimizer, x):
    loss, grads = nnx.value_and_grad(lambda m: jnp.mean((m(x) - x) ** 2))(model)
    optimizer.update(model, grads)
    return loss


def readings(rng, mixing, rows, drift=0.0):
    clean = rng.normal(size=(rows, len(mixing))) @ mixing
    return (clean + (0.05 + drift) * rng.normal(size=clean.shape)).astype(np.float32)


def monitor(model, rng, mixing, hours):
    report = []
    for hour in range(hours):
        x = readings(rng, mixing, 1024, drift=0.0005 * hour)
        error = float(jnp.mean((model(x, inspect=True) - x) ** 2))
        active = float(jnp.mean(model.code.get_value()[-1] > 0))
        report.append((hour, error, active))
        if hour % 48 == 0:
            print(f"hour {hour:4d}: error {error:.5f}, active {active:.4f}")
    return np.array(report)


def main():
    rng = np.random.default_rng(21)
    mixing = rng.normal(size=(6, 48)) / 3
    model = Autoencoder(48, 64, nnx.Rngs(21))
    optimizer = nnx.Optimizer(model, optax.adam(3e-3), wrt=nnx.Param)
    for _ in range(300):
        loss = fit_step(model, optimizer, readings(rng, mixing, 128))
    print(f"fitted, loss {float(loss):.5f}")
    report = monitor(model, rng, mixing, hours=1200)
    np.savetxt("drift.csv", report, delimiter=",", fmt="%.6f", header="hour,error,active")


if __name__ == "__main__":
    main()
