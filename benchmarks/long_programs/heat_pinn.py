"""Physics-informed network for the 1-D heat equation, in plain JAX."""

import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Config(NamedTuple):
    diffusivity: float = 0.08
    widths: tuple = (2, 48, 48, 1)
    interior_points: int = 256
    edge_points: int = 64
    sensors: int = 40
    sensor_noise: float = 0.02
    steps: int = 160
    peak_lr: float = 1e-2
    max_norm: float = 2.0
    seed: int = 5


class Moments(NamedTuple):
    count: jax.Array
    mean: jax.Array
    variance: jax.Array


CFG = Config()


def exact_solution(points):
    x, t = points[:, 0], points[:, 1]
    decay = CFG.diffusivity * np.pi**2 * t
    return np.sin(np.pi * x) * np.exp(-decay) + 0.3 * np.sin(2 * np.pi * x) * np.exp(-4 * decay)


def layer_shapes():
    return list(zip(CFG.widths[:-1], CFG.widths[1:]))


def init_parameters(rng):
    pieces = []
    for fan_in, fan_out in layer_shapes():
        pieces.append(rng.normal(size=fan_in * fan_out) / np.sqrt(fan_in))
        pieces.append(np.zeros(fan_out))
    return jnp.asarray(np.concatenate(pieces), jnp.float32)


def unpack(theta):
    offset = 0
    for fan_in, fan_out in layer_shapes():
        split = offset + fan_in * fan_out
        yield theta[offset:split].reshape(fan_in, fan_out), theta[split : split + fan_out]
        offset = split + fan_out


def temperature(theta, point):
    *hidden, (w_out, b_out) = unpack(theta)
    h = 2 * point - 1
    for w, b in hidden:
        h = jnp.tanh(h @ w + b)
    return (h @ w_out + b_out)[0]


def residual(theta, point):
    slope = jax.grad(temperature, argnums=1)
    first, second = jax.jvp(lambda p: slope(theta, p), (point,), (jnp.array([1.0, 0.0]),))
    return first[1] - CFG.diffusivity * second[0]


predict = jax.jit(jax.vmap(temperature, in_axes=(None, 0)))


@jax.jit
@jax.value_and_grad
def loss_and_gradient(theta, interior, known, values):
    physics = jnp.mean(jax.vmap(residual, in_axes=(None, 0))(theta, interior) ** 2)
    return physics + 10 * jnp.mean((predict(theta, known) - values) ** 2)


@jax.jit
def adam_direction(gradient, moments):
    gradient = gradient * jnp.minimum(1.0, CFG.max_norm / jnp.linalg.norm(gradient))
    count = moments.count + 1
    mean = 0.9 * moments.mean + 0.1 * gradient
    variance = 0.99 * moments.variance + 0.01 * gradient**2
    direction = mean / (1 - 0.9**count) / (jnp.sqrt(variance / (1 - 0.99**count)) + 1e-8)
    return direction, Moments(count, mean, variance)


@jax.jit(static_argnames=("lr", "weight_decay"))
def descend(theta, direction, lr, weight_decay=1e-4):
    if weight_decay:
        direction = direction + weight_decay * theta
    return theta - lr * direction


def learning_rate(step):
    warmup = min(1.0, (step + 1) / 10)
    return float(CFG.peak_lr * warmup * (0.55 + 0.45 * np.cos(np.pi * step / CFG.steps)))


class Sampler:
    def __init__(self, rng):
        self.rng = rng
        self.sensors = rng.random((CFG.sensors, 2))
        self.readings = exact_solution(self.sensors) + CFG.sensor_noise * rng.normal(size=CFG.sensors)

    def draw(self):
        n = CFG.edge_points
        initial = np.column_stack([self.rng.random(n), np.zeros(n)])
        walls = np.column_stack([self.rng.integers(2, size=n), self.rng.random(n)])
        known = np.concatenate([initial, walls, self.sensors])
        values = np.concatenate([exact_solution(initial), np.zeros(n), self.readings])
        interior = self.rng.random((CFG.interior_points, 2))
        return tuple(a.astype(np.float32) for a in (interior, known, values))


def relative_error(theta, resolution=32):
    axis = np.linspace(0, 1, resolution, dtype=np.float32)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    reference = exact_solution(grid)
    return np.linalg.norm(np.asarray(predict(theta, grid)) - reference) / np.linalg.norm(reference)


def main():
    rng = np.random.default_rng(CFG.seed)
    sampler = Sampler(rng)
    theta = init_parameters(rng)
    moments = Moments(jnp.zeros(()), jnp.zeros_like(theta), jnp.zeros_like(theta))
    losses = []
    started = time.time()
    print(f"{'step':>6} {'loss':>10} {'rel. L2':>10} {'seconds':>8}")
    for step in range(CFG.steps):
        loss, gradient = loss_and_gradient(theta, *sampler.draw())
        direction, moments = adam_direction(gradient, moments)
        theta = descend(theta, direction, learning_rate(step))
        losses.append(float(loss))
        if (step + 1) % 20 == 0:
            elapsed = time.time() - started
            print(f"{step + 1:6d} {np.mean(losses[-20:]):10.4f} {relative_error(theta):10.4f} {elapsed:8.1f}")
    print(f"lowest loss {min(losses):.4f} at step {np.argmin(losses) + 1}")


if __name__ == "__main__":
    main()
