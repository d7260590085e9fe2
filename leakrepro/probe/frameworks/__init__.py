"""The registry of frameworks. To add one, subclass `base.Framework` in a new file, and list it in FRAMEWORKS.

No file here imports its framework. Each is handed the module once the program has imported it.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

from ..interpreter.imports import when_imported
from ..program.files import is_user_file
from . import keras, torch
from .base import Framework, StepHook, Tick
from .jax import Jax
from .tensorflow import TensorFlow
from .torch import Torch

FRAMEWORKS: dict[str, type[Framework]] = {"jax": Jax, "tensorflow": TensorFlow, "torch": Torch}  # by module

# The rest of the probe asks these tables, which gather what all frameworks say. `Framework` describes each of them.
_ALL = list(FRAMEWORKS.values())
_MODEL_CODE = [*keras.MODEL_CODE, *(part for framework in _ALL for part in framework.model_code)]
COMPILER_CODE = [*keras.COMPILER_CODE, *(part for framework in _ALL for part in framework.compiler_code)]
PHASE_CODE = [*keras.PHASE_CODE, *(entry for framework in _ALL for entry in framework.phase_code)]
_ONE_PIECE_CODE = [
    *((part, name) for part, name, _ in PHASE_CODE),
    ("/transformers/", "from_pretrained"),
    ("/flax/linen/module.py", "apply"),
    ("/flax/linen/module.py", "init"),
    ("/keras/src/saving/", ""),
    ("/numpy/lib/_npyio", ""),
    ("/pandas/io/", ""),
]
OPTIMIZER_CODE = [part for framework in _ALL for part in framework.optimizer_code]
CONVERTED_PREFIXES = tuple(prefix for framework in _ALL for prefix in framework.converted_prefixes)
ROLES = {**keras.ROLES, **{kind: role for framework in _ALL for kind, role in framework.roles.items()}}
WITHOUT_ARRAYS = ("logging", "typing", *(name for framework in _ALL for name in framework.without_arrays))
ARRAY_TYPES = [arrays for framework in _ALL for arrays in framework.array_types]
VARIABLE_TYPES = [arrays for framework in _ALL for arrays in framework.variable_types]

# Only PyTorch can see the probe's code: its subclasses and modes see reads, and its compiler sees every frame.
undisturbed, uncompiled = torch.undisturbed, torch.WithoutDynamo


@functools.lru_cache(maxsize=4096)
def is_model_code(path: str) -> bool:
    return any(part in path for part in _MODEL_CODE) and not is_user_file(path)


@functools.lru_cache(maxsize=4096)
def begins_one_piece(path: str, function: str) -> bool:
    """Whether all the loops under this call are one piece of work, as those over a model's layers are."""
    return any(part in path and name in ("", function) for part, name in _ONE_PIECE_CODE)


def attach_frameworks(attach: Callable[[Framework], None], warn: Callable[[str], None]) -> None:
    """Call `attach` with each framework, as soon as the program has imported it."""

    def set_up(name: str, module: Any) -> None:
        try:
            attach(FRAMEWORKS[name](module))
        except Exception as error:
            warn(f"This release of {name} could not be set up for measuring: {error!r}.")

    for name in FRAMEWORKS:
        when_imported(name, functools.partial(set_up, name))


def hook_steps(tick: Tick, warn: Callable[[str], None]) -> None:
    def install(name: str, hook: StepHook, module: Any) -> None:
        try:
            hook(module, tick)
        except Exception as error:
            warn(f"Steps cannot be counted in this release of {name}: {error!r}.")

    for hooks in (keras.STEP_HOOKS, *(framework.step_hooks for framework in FRAMEWORKS.values())):
        for name, hook in hooks.items():
            when_imported(name, functools.partial(install, name, hook))
