"""The library whose loop is running, and its settings. A remedy is worded as that library's arguments."""

from __future__ import annotations

from types import FrameType
from typing import Any, Sequence

from ..interpreter.frames import variable_of
from ..interpreter.objects import attributes_of, bases_of, name_of
from . import torch_model

_TRANSFORMERS = "/transformers/trainer.py"
_LIGHTNING = ("/lightning/pytorch/trainer/trainer.py", "/pytorch_lightning/trainer/trainer.py")
_KERAS_LOOPS = ("fit", "evaluate", "predict")


def settings_of(stack: Sequence[FrameType]) -> dict[str, Any]:
    """Return fields of the record's `Training`. There are none for a plain loop."""
    for frame in stack:
        path = frame.f_code.co_filename
        if path.endswith(_TRANSFORMERS):
            return _of_transformers(attributes_of(variable_of(frame, "self")))
        if path.endswith(_LIGHTNING):
            return _of_lightning(attributes_of(variable_of(frame, "self")), variable_of(frame, "model"))
        if _is_keras_loop(frame):
            return _of_keras(frame)
    return {}


def is_training_loop(frame: FrameType) -> bool:
    """Whether this is the call in which a trainer takes all of its steps."""
    path, function = frame.f_code.co_filename, frame.f_code.co_name
    if function == "fit":
        return path.endswith(_LIGHTNING) or _is_keras_loop(frame)
    return function == "train" and path.endswith(_TRANSFORMERS)


def keras_model_in(stack: Sequence[FrameType]) -> Any:
    """Return the Keras model that is being fitted, or None."""
    fitting = (frame for frame in stack if _is_keras_loop(frame) and frame.f_code.co_name == "fit")
    return next((variable_of(frame, "self") for frame in fitting), None)


def _is_keras_loop(frame: FrameType) -> bool:
    return frame.f_code.co_name in _KERAS_LOOPS and "keras/src/" in frame.f_code.co_filename


def _count(value: Any, default: int = 0) -> int:
    return value if type(value) is int and value > 0 else default


def _of_transformers(trainer: Any) -> dict[str, Any]:
    arguments = attributes_of(trainer.get("args"))
    return {
        "trainer": "transformers",
        "batch": _count(arguments.get("per_device_train_batch_size")),
        "evaluation_batch": _count(arguments.get("per_device_eval_batch_size")),
        "accumulation": _count(arguments.get("gradient_accumulation_steps"), 1),
        "has_checkpointing_option": _supports_checkpointing(trainer.get("model")),
    }


def _supports_checkpointing(model: Any) -> bool:
    """The Trainer raises if it is asked to checkpoint any other model. PEFT passes the request to the one it wraps."""
    if torch_model.can_checkpoint_itself(model):
        return True
    children = attributes_of(model).get("_modules") or {}
    is_wrapper = any(name_of(base) in ("PeftModel", "BaseTuner") for base in bases_of(type(model)))
    return is_wrapper and any(map(_supports_checkpointing, children.values()))


def _of_lightning(trainer: Any, module: Any) -> dict[str, Any]:
    if attributes_of(module).get("_automatic_optimization") is False:
        return {}  # The module then has a loop of its own, and Lightning refuses to accumulate gradients for it.
    return {"trainer": "lightning", "accumulation": _count(trainer.get("accumulate_grad_batches"), 1)}


def _of_keras(frame: FrameType) -> dict[str, Any]:
    """Keras makes the batches only of arrays. It rejects `batch_size` for a dataset."""
    adapter = attributes_of(variable_of(frame, "epoch_iterator")).get("data_adapter")
    batch = _count(attributes_of(adapter).get("_batch_size")) if name_of(type(adapter)) == "ArrayDataAdapter" else 0
    return {"trainer": "keras", "batch" if frame.f_code.co_name == "fit" else "evaluation_batch": batch}
