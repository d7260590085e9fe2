"""Families of curves whose right verdict is known from how they are made. Each takes a generator and a length."""

import numpy as np

from leakrepro.units import KIB, MIB

BASE = 300 * MIB


def _between(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def level(rng, n):
    """A healthy run: a few steps of warm-up, then a little jitter."""
    warmup = np.minimum(np.arange(n) / rng.integers(1, max(2, n // 10)), 1)
    return BASE + _between(rng, MIB, 200 * MIB) * warmup + rng.normal(0, _between(rng, 100, 3 * KIB), n)


def noisy(rng, n):
    return level(rng, n) + rng.normal(0, _between(rng, 10 * KIB, 3 * MIB), n)


def spikes(rng, n):
    return level(rng, n) + _between(rng, MIB, 1000 * MIB) * (rng.random(n) < 0.04)


def two_levels(rng, n):
    """Asynchronous work that is sometimes still holding its buffers."""
    return level(rng, n) + 3 * MIB * (rng.random(n) < rng.uniform(0.05, 0.5))


def dips(rng, n):
    """A prefetch queue that drains at the end of each epoch."""
    period = rng.integers(5, n // 3)
    return level(rng, n) - _between(rng, 50 * KIB, MIB) * (np.arange(n) % period == period - 1)


def sawtooth(rng, n):
    period = rng.integers(3, n // 4)
    return level(rng, n) + _between(rng, MIB, 500 * MIB) * ((np.arange(n) + rng.integers(period)) % period) / period


def loss_history(rng, n):
    return level(rng, n) + rng.uniform(8, 200) * np.arange(n)


def one_jump(rng, n):
    return level(rng, n) + _between(rng, 10 * MIB, 1000 * MIB) * (np.arange(n) > n * rng.uniform(0.25, 0.8))


def filling_buffer(rng, n):
    return level(rng, n) + _between(rng, 30 * MIB, 1000 * MIB) * np.minimum(
        np.arange(n) / n / rng.uniform(0.35, 0.8), 1
    )


def filling_cache(rng, n):
    """Each step draws one of a fixed set of shapes, and a new one is compiled."""
    draws = rng.integers(max(3, n // 15), size=n)
    return level(rng, n) + 3 * MIB * np.cumsum([draw not in draws[:step] for step, draw in enumerate(draws)])


def levelling_off(rng, n):
    return level(rng, n) + _between(rng, 30 * MIB, 1000 * MIB) * (
        1 - np.exp(-np.arange(n) / n / rng.uniform(0.05, 0.4))
    )


def _leak(rng, n, least=2 * MIB):
    return _between(rng, least, 1000 * MIB) * np.arange(n) / n


def steady_leak(rng, n):
    return level(rng, n) + _leak(rng, n)


def uneven_leak(rng, n):
    return level(rng, n) + np.cumsum(rng.uniform(0, 2, n)) * _between(rng, 100 * KIB, 10 * MIB)


def leak_with_spikes(rng, n):
    return spikes(rng, n) + _leak(rng, n)


def leak_with_dips(rng, n):
    return dips(rng, n) + _leak(rng, n, 3 * MIB)


def leak_on_two_levels(rng, n):
    return two_levels(rng, n) + _leak(rng, n, 20 * MIB if n < 100 else 3 * MIB)


def leak_under_sawtooth(rng, n):
    period = rng.integers(3, max(4, n // 8))
    return level(rng, n) + 50 * MIB * (np.arange(n) % period) / period + _leak(rng, n, 20 * MIB)


def leak_with_a_jump(rng, n):
    return one_jump(rng, n) + _leak(rng, n)


def leak_after_buffer(rng, n):
    return level(rng, n) + 500 * MIB * np.minimum(np.arange(n) / n / 0.4, 1) + _leak(rng, n, 4 * MIB)


def late_leak(rng, n):
    return level(rng, n) + np.maximum(0, np.arange(n) - n * rng.uniform(0.2, 0.7)) * _between(rng, 100 * KIB, 10 * MIB)


def staircase_leak(rng, n):
    period = rng.integers(2, n // 7)
    return level(rng, n) + _between(rng, MIB, 100 * MIB) * ((np.arange(n) + rng.integers(period)) // period)


HEALTHY = (level, noisy, spikes, dips, two_levels, sawtooth, loss_history)
BOUNDED = (one_jump, filling_buffer)
FADING = (filling_cache, levelling_off)
LEAKING = (
    steady_leak, uneven_leak, leak_with_spikes, leak_on_two_levels, leak_under_sawtooth, leak_with_a_jump,
    leak_with_dips, leak_after_buffer, late_leak, staircase_leak,
)  # fmt: skip
