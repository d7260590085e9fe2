"""Give a program that sets no seeds the same random numbers in each trial. Its own seeds come later, and so win."""

from __future__ import annotations

import random
from typing import Any

from ..interpreter.imports import when_imported

SEED = 0


def seed_everything(with_tensorflow: bool) -> None:
    random.seed(SEED)  # Keras 3 takes its seeds from here.
    when_imported("numpy.random", _seed_numpy)
    when_imported("torch", lambda torch: torch.manual_seed(SEED))
    if with_tensorflow:  # Once seeded, eager TensorFlow keeps a kernel for each random op, so only on request.
        when_imported("tensorflow", lambda tensorflow: tensorflow.compat.v1.set_random_seed(SEED))


def _seed_numpy(numpy_random: Any) -> None:
    numpy_random.seed(SEED)
    generators: Any = getattr(numpy_random, "bit_generator", None)
    if hasattr(generators, "randbits"):  # `default_rng()` and `RandomState()` take their entropy from this.
        generators.randbits = random.Random(SEED).getrandbits
