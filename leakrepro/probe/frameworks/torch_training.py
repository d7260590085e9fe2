"""What training a PyTorch model needs: its gradients, its optimizers' state and their temporaries."""

from __future__ import annotations

from typing import Any, Iterable, Sequence

from ..interpreter.objects import attributes_of, is_a, name_of
from . import optimizers, torch_model
from .optimizers import Weight
from .torch_tensors import field_of, local_shard


def training_of(modules: Sequence[Any], found_optimizers: Sequence[Any], on_gpu: bool) -> dict[str, Any]:
    """Return fields of the record's `Training`, for one memory. There are none without an optimizer."""
    groups = {}  # A wrapper, such as Accelerate's, shares the groups of the optimizer inside it.
    for optimizer in found_optimizers:
        for group in attributes_of(optimizer).get("param_groups", ()):
            if id(group) not in groups or optimizers.known_name(optimizer):
                groups[id(group)] = group, optimizer
    # A copy of the model, such as a teacher or a running average, may ask for gradients and never get any.
    trained = _trained([weight for group, _ in groups.values() for weight in group["params"]], on_gpu)
    everything = [weight for module in modules for weight in torch_model.parameters_of(module)]
    if not trained:
        return {}
    sparse = {id(weight) for module in modules if _is_sparse(module) for weight in torch_model.parameters_of(module)}
    dense = [_as_weight(weight) for weight in trained if id(weight) not in sparse]
    return {
        "trainable": sum(weight.size for weight in dense),
        "largest": max((weight.size for weight in dense), default=0),
        "tied": _tied_bytes(modules, on_gpu),
        "has_frozen": any(not field_of(weight, "requires_grad") for weight in everything),
        "has_batch_norm": any(is_a(module, _batch_norm()) for module in modules),
        "has_checkpointing_method": any(map(torch_model.can_checkpoint_itself, modules)),
        "parameter_groups": len(groups),
        **_of_optimizers(groups.values(), on_gpu),
    }


def _of_optimizers(groups: Iterable[tuple[Any, Any]], on_gpu: bool) -> dict[str, Any]:
    state, update, names, updated = 0, 0, set(), []
    for group, optimizer in groups:
        parameters = _trained(group["params"], on_gpu)
        if not parameters:
            continue
        weights, name = list(map(_as_weight, parameters)), optimizers.known_name(optimizer)
        updated += weights
        names.add(name or name_of(type(optimizer)))
        if not name:
            return {"optimizer": name_of(type(optimizer)), **_as_begun(optimizer, on_gpu)}
        state += optimizers.state_bytes(name, group, weights)
        # By default, PyTorch updates a GPU's parameters all at once.
        is_all_at_once = group.get("foreach") is True or (on_gpu and group.get("foreach", False) is None)
        if not group.get("fused"):
            update = max(update, optimizers.update_bytes(name, weights, is_all_at_once))
    found = {"optimizer": " and ".join(sorted(names)), "state": state, "update": update}
    if torch_model.has_adafactor() and "SparseAdam" not in names:
        found["adafactor_state"] = optimizers.state_bytes("Adafactor", {}, updated)
        found["adafactor_update"] = optimizers.update_bytes("Adafactor", updated)
    return found


def _as_begun(optimizer: Any, on_gpu: bool) -> dict[str, int]:
    """An unknown optimizer's state is taken to go on as it has begun."""
    attributes = attributes_of(optimizer)
    parameters = _trained([weight for group in attributes["param_groups"] for weight in group["params"]], on_gpu)
    states = {id(weight): state for weight, state in attributes.get("state", {}).items() if type(state) is dict}
    begun = [weight for weight in parameters if id(weight) in states]
    made = sum(torch_model.size_of_arguments(list(states[id(weight)].values())) for weight in begun)
    if not made:
        return {}
    return {"state": made * sum(map(torch_model.size_of, parameters)) // sum(map(torch_model.size_of, begun))}


def _trained(parameters: Iterable[Any], on_gpu: bool) -> list[Any]:
    """Return those that get a gradient and are in that memory, each once."""
    found = {}
    for weight in parameters:
        device = field_of(weight, "device").type
        if field_of(weight, "requires_grad") and device != "meta" and (device != "cpu") == on_gpu:
            found[id(weight)] = weight
    return list(found.values())


def _as_weight(parameter: Any) -> Weight:
    return Weight(tuple(field_of(local_shard(parameter), "shape")), torch_model.size_of(parameter))


def _tied_bytes(modules: Sequence[Any], on_gpu: bool) -> int:
    """Return the size of the largest parameter that several modules share."""
    seen, largest = set(), 0
    for module in modules:
        for weight in _trained(torch_model.parameters_of(module), on_gpu):
            if id(weight) in seen:
                largest = max(largest, torch_model.size_of(weight))
            seen.add(id(weight))
    return largest


def _is_sparse(module: Any) -> bool:
    return torch_model.is_embedding(module) and attributes_of(module).get("sparse") is True


def _batch_norm() -> Any:
    return torch_model.loaded_class("torch.nn.modules.batchnorm", "_BatchNorm")
