"""Variational autoencoder for emission spectra, scored as an anomaly detector."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from flax.training.train_state import TrainState


@dataclasses.dataclass(frozen=True)
class Hparams:
    channels: int = 512
    hidden: int = 192
    latent: int = 12
    batch_size: int = 96
    num_steps: int = 360
    anneal_steps: int = 120
    learning_rate: float = 2e-3
    log_every: int = 60


class Spectrometer:
    def __init__(self, channels, seed):
        self.rng = np.random.default_rng(seed)
        self.axis = np.linspace(0, 1, channels)
        self.lines = self.peaks(np.linspace(0.1, 0.9, 8), 0.015)

    def peaks(self, centres, width):
        return np.exp(-0.5 * ((self.axis - centres[:, None]) / width) ** 2)

    def measure(self, count, contaminated=False):
        spectra = self.rng.gamma(2.0, 0.4, (count, len(self.lines))) @ self.lines
        spectra += self.rng.uniform(0, 0.3, (count, 1)) * self.axis
        if contaminated:
            spectra += 0.8 * self.peaks(self.rng.random(count), 0.008)
        return (spectra + 0.03 * self.rng.normal(size=spectra.shape)).astype(np.float32)


class VAE(nn.Module):
    hp: Hparams

    def setup(self):
        hp = self.hp
        self.encoder = nn.Sequential([nn.Dense(hp.hidden), nn.gelu, nn.Dense(2 * hp.latent)])
        self.decoder = nn.Sequential([nn.Dense(hp.hidden), nn.gelu, nn.Dense(hp.channels)])

    def __call__(self, x, key=None):
        mean, log_var = jnp.split(self.encoder(x), 2, axis=-1)
        z = mean
        if key is not None:
            z = mean + jnp.exp(0.5 * log_var) * jax.random.normal(key, mean.shape)
        kl = 0.5 * jnp.sum(mean**2 + jnp.exp(log_var) - 1 - log_var, axis=-1)
        return self.decoder(z), kl


@jax.jit
def train_step(state, batch, key, beta):
    def objective(params):
        decoded, kl = state.apply_fn(params, batch, jax.random.fold_in(key, state.step))
        return jnp.sum((decoded - batch) ** 2, -1).mean() + beta * kl.mean(), (decoded, kl.mean())

    (loss, (decoded, kl)), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    return state.apply_gradients(grads=grads), loss, kl, decoded


@jax.jit
def anomaly_score(state, batch):
    decoded, _ = state.apply_fn(state.params, batch)
    return jnp.abs(decoded - batch).max(-1)


def auroc(state, normal, abnormal):
    low, high = np.asarray(anomaly_score(state, normal)), np.asarray(anomaly_score(state, abnormal))
    return (high[:, None] > low[None, :]).mean()


def signal_to_noise(reference, estimate):
    reference, estimate = np.asarray(reference), np.asarray(estimate)
    return 10 * np.log10(np.mean(reference**2) / np.mean((reference - estimate) ** 2))


class Reporter:
    """Values may be callables, which are evaluated only on steps that get printed."""

    def __init__(self, every):
        self.every = every
        self.sources = []

    def add(self, name, value):
        self.sources.append((name, value))

    def end_step(self, step):
        if step % self.every:
            return
        columns = [f"step={step}"]
        for name, value in dict(self.sources).items():
            columns.append(f"{name}={float(value() if callable(value) else value):.3f}")
        print(" | ".join(columns), flush=True)


class Experiment:
    def __init__(self, hp):
        self.hp = hp
        self.instrument = Spectrometer(hp.channels, seed=11)
        self.normal = self.instrument.measure(200)
        self.abnormal = self.instrument.measure(200, contaminated=True)
        self.key, init_key = jax.random.split(jax.random.key(11))
        model = VAE(hp)
        schedule = optax.cosine_decay_schedule(hp.learning_rate, hp.num_steps, alpha=0.1)
        tx = optax.chain(optax.clip_by_global_norm(50.0), optax.adam(schedule))
        params = jax.jit(model.init)(init_key, self.normal[:1])
        self.state = TrainState.create(apply_fn=model.apply, params=params, tx=tx)
        self.beta = functools.partial(np.interp, xp=[0, hp.anneal_steps], fp=[0.0, 0.1])
        self.reporter = Reporter(hp.log_every)

    def advance(self, step):
        batch = self.instrument.measure(self.hp.batch_size)
        self.state, loss, kl, decoded = train_step(self.state, batch, self.key, self.beta(step))
        self.reporter.add("loss", float(loss))
        self.reporter.add("kl", float(kl))
        self.reporter.add("snr_db", lambda: signal_to_noise(batch, decoded))
        self.reporter.add("auroc", self.validate)
        self.reporter.end_step(step)

    def validate(self):
        return auroc(self.state, self.normal, self.abnormal)

    def run(self):
        for step in range(1, self.hp.num_steps + 1):
            self.advance(step)
        threshold = np.quantile(anomaly_score(self.state, self.normal), 0.99)
        recall = np.mean(np.asarray(anomaly_score(self.state, self.abnormal)) > threshold)
        print(f"threshold {threshold:.3f} catches {recall:.1%} of contaminated samples")


if __name__ == "__main__":
    Experiment(Hparams()).run()
