"""What training a Keras 3 model needs. Keras knows the shape of each layer's output before any step has run."""

from __future__ import annotations

import re
from typing import Any, Iterator

from ..interpreter.objects import attributes_of, is_a
from . import optimizers
from .optimizers import Weight, product


def training_of(model: Any) -> dict[str, Any]:
    """Return fields of the record's `Training`."""
    layers = list(_layers_in(model, set()))
    variables = {
        id(variable): attributes_of(variable)
        for layer in layers
        for variable in _listed(layer.get("_trainable_variables"))
    }
    weights = [_as_weight(variable) for variable in variables.values() if variable.get("_trainable")]
    if not weights:
        return {}
    sizes = [weight.size for weight in weights]
    found: dict[str, Any] = {"trainable": sum(sizes), "largest": max(sizes), "sample_outputs": _sample_outputs(layers)}
    optimizer, found["has_state"] = _optimizer_of(model), has_state(model)
    name = optimizers.known_name(optimizer)
    if name and name != "Adafactor":  # Keras's own Adafactor does not follow the usual arithmetic in every release.
        found.update(optimizer=name, state=optimizers.state_bytes(name, attributes_of(optimizer), weights))
    return found


def has_state(model: Any) -> bool:
    return attributes_of(_optimizer_of(model)).get("built") is True


def _optimizer_of(model: Any) -> Any:
    optimizer = attributes_of(model).get("optimizer")
    return attributes_of(optimizer).get("inner_optimizer", optimizer)


def _listed(things: Any) -> list[Any]:
    """Keras keeps its parts in subclasses of list, or in TensorFlow's wrappers of them."""
    return list(list.__iter__(things)) if is_a(things, list) else []


def _layers_in(layer: Any, seen: set[int]) -> Iterator[Any]:
    """Yield the attributes of the layer, and of all those inside it."""
    if id(layer) not in seen:
        seen.add(id(layer))
        attributes = attributes_of(layer)
        yield attributes
        for inner in _listed(attributes.get("_layers")):
            yield from _layers_in(inner, seen)


def _item_bytes(tensor: Any) -> int:
    bits = re.search(r"\d+", tensor["_dtype"]) if type(tensor.get("_dtype")) is str else None
    return max(1, int(bits.group()) // 8) if bits else 1


def _as_weight(variable: Any) -> Weight:
    shape = [int(length) for length in variable["_shape"]]
    return Weight(shape, product(shape) * _item_bytes(variable))


def _sample_outputs(layers: list[Any]) -> int:
    """Return the bytes of all layers' outputs for one sample.

    It is zero if a shape is not known, or if a layer keeps far more than its output, as attention and an RNN do.
    """
    total = 0
    for layer in layers:
        if "cell" in layer or "_num_heads" in layer or "num_query_heads" in layer:
            return 0
        if "_operations" in layer or "_functional" in layer:  # A model's output is that of its last layer.
            continue
        for node in _listed(layer.get("_inbound_nodes"))[-1:]:
            for tensor in map(attributes_of, _listed(attributes_of(node).get("outputs"))):
                shape = tensor.get("_shape")
                if type(shape) is not tuple or None in shape[1:]:
                    return 0
                total += product(shape[1:]) * _item_bytes(tensor)
    return total
