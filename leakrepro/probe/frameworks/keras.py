"""Keras runs on any of the other frameworks, and they have the memory. So it is no `Framework`, but marks steps."""

from __future__ import annotations

import functools
from typing import Any

from .base import StepHook, Tick

MODEL_CODE = ("keras/",)
COMPILER_CODE = ("/keras/",)
LOOP_CODE = "/keras/"  # The names of the functions in here tell training from evaluation.
PHASE_CODE = (("/keras/src/optimizers/", "", "optimizer"), ("/keras/src/layers/layer.py", "__call__", "forward"))
ROLES = {
    ("keras", "Variable"): "parameters",
    ("keras", "KerasVariable"): "parameters",
    **dict.fromkeys([("keras", "BaseOptimizer"), ("keras", "_BaseOptimizer"), ("keras", "OptimizerV2")], "optimizer"),
    **dict.fromkeys([("tf_keras", "_BaseOptimizer"), ("tensorflow", "OptimizerV2")], "optimizer"),
}
_CALLBACK_MODULES = (
    "keras.src.callbacks.callback_list",
    "keras.src.callbacks",
    "keras.callbacks",
    "tf_keras.src.callbacks",
    "tensorflow.python.keras.callbacks",
)


def _hook_batches(module: Any, tick: Tick) -> None:
    callbacks = vars(module).get("CallbackList")
    if callbacks is None or callbacks.__module__ != module.__name__:
        return  # The class is only re-exported here.
    notify = callbacks.on_train_batch_end

    @functools.wraps(notify)
    def on_train_batch_end(*args: Any, **kwargs: Any) -> Any:
        result = notify(*args, **kwargs)
        tick("keras")
        return result

    callbacks.on_train_batch_end = on_train_batch_end


STEP_HOOKS: dict[str, StepHook] = dict.fromkeys(_CALLBACK_MODULES, _hook_batches)
