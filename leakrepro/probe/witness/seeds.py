"""Give a program that sets no seeds the same random numbers in each trial. Its own seeds come later, and so win."""

from __future__ import annotations

import contextlib
import random
import sys
import types
from typing import Any

from ..interpreter.imports import when_imported

SEED = 0


def seed_everything() -> None:
    random.seed(SEED)  # Keras 3 takes its seeds from here.
    when_imported("numpy.random", _seed_numpy)
    when_imported("torch", lambda torch: torch.manual_seed(SEED))
    when_imported("tensorflow", _seed_tensorflow)


def _seed_numpy(numpy_random: Any) -> None:
    numpy_random.seed(SEED)
    generators: Any = getattr(numpy_random, "bit_generator", None)
    if hasattr(generators, "randbits"):  # `default_rng()` and `RandomState()` take their entropy from this.
        generators.randbits = random.Random(SEED).getrandbits


def _seed_tensorflow(tensorflow: Any) -> None:
    if not tensorflow.executing_eagerly():  # TensorFlow 1 could not turn eager once its graph had been touched.
        return
    tensorflow.compat.v1.set_random_seed(SEED)
    # TensorFlow would draw a seed for each call of a random op, and keep a kernel for each seed: a leak of our own.
    # With one seed the kernel is used again, and goes on through its numbers. The program's own seed undoes this.
    with contextlib.suppress(KeyError, AttributeError):
        context = sys.modules["tensorflow.python.eager.context"].context()
        context._rng = types.SimpleNamespace(randint=lambda low, high: SEED + 1)
