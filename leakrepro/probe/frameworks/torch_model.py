"""A PyTorch model's modules, parameters and graph, as the breakdown of a peak needs them."""

from __future__ import annotations

import collections
import sys
import weakref
from typing import Any, Iterable, Iterator, Mapping

from ..interpreter.objects import attributes_of, is_a, name_of
from .torch_tensors import TENSORS, field_of, local_shard

CODE = "/torch/"  # This is in the path of each of PyTorch's files.
MODULE_CALL = "_call_impl"
FOLLOWED_CODE = ("/torch/optim/", "/torch/nn/functional.py", "/torch/nn/modules/transformer.py")  # line by line
_FEWEST_BLOCKS = 2


def _class(module: str, name: str) -> Any:
    """Nothing is an instance of the empty tuple that this gives before the import."""
    return attributes_of(sys.modules.get(module)).get(name, ())


def is_module(thing: Any) -> bool:
    return is_a(thing, _class("torch.nn.modules.module", "Module"))


def is_optimizer(thing: Any) -> bool:
    return is_a(thing, _class("torch.optim.optimizer", "Optimizer"))


def _is_tensor(thing: Any) -> bool:
    return is_a(thing, _class("torch", "Tensor"))


def is_evaluating(module: Any) -> bool:
    return attributes_of(module).get("training") is False


def can_be_followed() -> bool:
    return hasattr(_class("torch._C", "_autograd"), "_get_sequence_nr")  # since 2.1


def count_nodes() -> int:
    """That this thread has made."""
    return int(sys.modules["torch._C"]._autograd._get_sequence_nr())


def _size(tensor: Any) -> int:
    tensor = local_shard(tensor)
    return int(field_of(tensor, "numel")() * field_of(tensor, "element_size")())


def size_of_arguments(arguments: Any) -> int:
    return sum(_size(each) for each in arguments if _is_tensor(each)) if type(arguments) in (tuple, list) else 0


def graphs_of(outputs: Any) -> list[Any]:
    tensors = outputs if type(outputs) in (tuple, list) else [outputs]
    return [node for node in (TENSORS.graph_of(each) for each in tensors if _is_tensor(each)) if node is not None]


def saved_activations(node: Any) -> Iterator[Any]:
    """Not the parameters that it has saved, nor views of them."""
    for tensor in TENSORS.saved_by(node):
        base = field_of(tensor, "_base")
        if not is_a(tensor if base is None else base, _class("torch.nn.parameter", "Parameter")):
            yield tensor


def new_gradient(node: Any) -> tuple[str, int] | None:
    """The device and the size of the gradient that this node will give a parameter that has none."""
    if name_of(type(node)) != "AccumulateGrad" or field_of(node.variable, "grad") is not None:
        return None
    return "cpu" if field_of(node.variable, "device").type == "cpu" else "gpu", _size(node.variable)


def dense_tables(modules: Iterable[Any]) -> int:
    """The bytes of embedding tables that get a dense gradient."""
    kinds = _class("torch.nn.modules.sparse", "Embedding"), _class("torch.nn.modules.sparse", "EmbeddingBag")
    dense = (attributes_of(each) for each in modules if is_a(each, kinds) and not attributes_of(each).get("sparse"))
    weights = {id(weight): weight for each in dense for weight in each["_parameters"].values() if weight is not None}
    return sum(_size(weight) for weight in weights.values() if field_of(weight, "requires_grad"))


def _children(module: Any) -> list[tuple[str, Any]]:
    children = attributes_of(module).get("_modules")
    return [each for each in list(dict.items(children)) if each[1] is not None] if is_a(children, dict) else []


class Model:
    """It keeps nothing alive, and has no weak reference to a tensor, which torch.utils.swap_tensors would refuse."""

    def __init__(self, modules: Mapping[int, tuple[Any, str]], optimizers: list[Any]) -> None:
        """`modules` has, by id, each one and the variable that led to it."""
        self._modules = [weakref.ref(module) for module, _ in modules.values()]
        self._optimizers = list(map(weakref.ref, optimizers))
        self.exists = bool(modules or optimizers)
        self.names: dict[int, str] = {}
        self.blocks: list[int] = []  # the outermost layers that are repeated
        inner = {id(child) for module, _ in modules.values() for _, child in _children(module)}
        pending = [(module, name, False) for key, (module, name) in modules.items() if key not in inner]
        for module, name, is_in_block in pending:
            if self.names.setdefault(id(module), name) != name:
                continue
            children = _children(module)
            kinds = collections.Counter(name_of(type(child)) for key, child in children if _children(child))
            for key, child in children:
                is_block = not is_in_block and kinds[name_of(type(child))] >= _FEWEST_BLOCKS and key.isdigit()
                self.blocks += [id(child)] * is_block
                pending.append((child, f"{name}[{key}]" if key.isdigit() else f"{name}.{key}", is_in_block or is_block))

    def sizes(self, on_gpu: bool) -> dict[str, int]:
        """Of the gradients and the optimizers' state, now."""
        optimizers = [attributes_of(each()) for each in self._optimizers]
        tables = [attributes_of(each()).get("_parameters", {}).values() for each in self._modules]
        tables += [group["params"] for each in optimizers for group in each.get("param_groups", ())]
        leaves = {
            id(each): each for table in tables for each in table if _is_tensor(each) and TENSORS.graph_of(each) is None
        }
        states = [
            each for optimizer in optimizers for each in optimizer.get("state", {}).values() if type(each) is dict
        ]
        tensors = {
            "gradients": [piece for each in leaves.values() for piece in TENSORS.gradient_of(each) or ()],
            "optimizer": [each for state in states for each in state.values() if _is_tensor(each)],
        }
        buffers = {part: [TENSORS.buffer_of(each) for each in found] for part, found in tensors.items()}
        return {
            part: sum({each.address: each.size for each in found if each.on_gpu == on_gpu}.values())
            for part, found in buffers.items()
        }
