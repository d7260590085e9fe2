"""A PyTorch model's modules, parameters and graph, as the breakdown of a peak needs them."""

from __future__ import annotations

import collections
import sys
import weakref
from types import FrameType
from typing import Any, Iterator, Mapping

from ..interpreter.frames import variable_of
from ..interpreter.objects import attributes_of, bases_of, is_a, members_of, name_of
from .torch_tensors import TENSORS, field_of, local_shard

CODE = "/torch/"  # This is in the path of each of PyTorch's files.
MODULE_CALL = "_call_impl"
FOLLOWED_CODE = ("/torch/optim/", "/torch/nn/functional.py", "/torch/nn/modules/transformer.py")  # line by line
CLIPPING_CODE = "/torch/nn/utils/clip_grad.py"
_FEWEST_BLOCKS = 2


def loaded_class(module: str, name: str) -> Any:
    """Before the module is imported, this returns an empty tuple, of which nothing is an instance."""
    return attributes_of(sys.modules.get(module)).get(name, ())


def is_module(thing: Any) -> bool:
    return is_a(thing, loaded_class("torch.nn.modules.module", "Module"))


def is_optimizer(thing: Any) -> bool:
    return is_a(thing, loaded_class("torch.optim.optimizer", "Optimizer"))


def _is_tensor(thing: Any) -> bool:
    return is_a(thing, loaded_class("torch", "Tensor"))


def is_evaluating(module: Any) -> bool:
    return attributes_of(module).get("training") is False


def can_be_followed() -> bool:
    return hasattr(loaded_class("torch._C", "_autograd"), "_get_sequence_nr")  # since 2.1


def count_nodes() -> int:
    """Return how many autograd nodes this thread has made."""
    return int(sys.modules["torch._C"]._autograd._get_sequence_nr())


def size_of(tensor: Any) -> int:
    tensor = local_shard(tensor)
    return int(field_of(tensor, "numel")() * field_of(tensor, "element_size")())


def size_of_arguments(arguments: Any) -> int:
    if type(arguments) not in (tuple, list):
        return 0
    return sum(size_of(argument) for argument in arguments if _is_tensor(argument))


def graphs_of(outputs: Any) -> list[Any]:
    tensors = outputs if type(outputs) in (tuple, list) else [outputs]
    nodes = [TENSORS.graph_of(tensor) for tensor in tensors if _is_tensor(tensor)]
    return [node for node in nodes if node is not None]


def is_parameter(tensor: Any) -> bool:
    """A view of a parameter counts too."""
    base = field_of(tensor, "_base")
    return is_a(tensor if base is None else base, loaded_class("torch.nn.parameter", "Parameter"))


def saved_activations(node: Any) -> Iterator[Any]:
    return (tensor for tensor in TENSORS.saved_by(node) if not is_parameter(tensor))


def new_gradient(node: Any) -> tuple[str, int] | None:
    """Return the device and size of the gradient that this node will give a parameter that has none."""
    if name_of(type(node)) != "AccumulateGrad" or field_of(node.variable, "grad") is not None:
        return None
    return "cpu" if field_of(node.variable, "device").type == "cpu" else "gpu", size_of(node.variable)


def has_adafactor() -> bool:
    return bool(loaded_class("torch.optim", "Adafactor"))  # since 2.5


def is_embedding(module: Any) -> bool:
    return is_a(module, tuple(loaded_class("torch.nn.modules.sparse", name) for name in ("Embedding", "EmbeddingBag")))


def can_checkpoint_itself(module: Any) -> bool:
    """Whether it is a model of the transformers library that has `gradient_checkpointing_enable`."""
    flags = (members_of(base).get("supports_gradient_checkpointing") for base in bases_of(type(module)))
    return next((flag for flag in flags if flag is not None), False) is True


def batch_size_of(thing: Any) -> int | None:
    """Return the batch size of a DataLoader, and None for anything else."""
    is_loader = is_a(thing, loaded_class("torch.utils.data.dataloader", "DataLoader"))
    size = attributes_of(thing).get("batch_size") if is_loader else None
    return size if type(size) is int else None


def parameters_of(module: Any) -> list[Any]:
    """Return its own parameters, without those of the modules inside it."""
    return [weight for weight in attributes_of(module).get("_parameters", {}).values() if _is_tensor(weight)]


def tensors_given(call: FrameType) -> list[Any]:
    """Return the tensors among the arguments of a running module."""
    arguments, keywords = variable_of(call, "args"), variable_of(call, "kwargs")
    given = [*(arguments if type(arguments) is tuple else ()), *(keywords.values() if type(keywords) is dict else ())]
    return [argument for argument in given if _is_tensor(argument)]


def modules_in(module: Any, ancestors: tuple[Any, ...] = ()) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Yield the module and all inside it in the order of their definition, each with those around it."""
    yield module, ancestors
    for _, child in _children(module):
        if not any(child is outer for outer in (*ancestors, module)):
            yield from modules_in(child, (*ancestors, module))


def _children(module: Any) -> list[tuple[str, Any]]:
    children = attributes_of(module).get("_modules")
    if not is_a(children, dict):
        return []
    return [(name, child) for name, child in list(dict.items(children)) if child is not None]


class Model:
    """The modules and optimizers that an inventory found. It keeps none of them alive.

    It has no weak reference to a tensor, since torch.utils.swap_tensors would refuse such a tensor.
    """

    def __init__(self, modules: Mapping[int, tuple[Any, str]], optimizers: list[Any]) -> None:
        """`modules` maps each module's id to the module and the name of the variable that led to it."""
        self._modules = [weakref.ref(module) for module, _ in modules.values()]
        self._optimizers = list(map(weakref.ref, optimizers))
        self.exists = bool(modules or optimizers)
        self.names: dict[int, str] = {}
        self.blocks: list[int] = []  # the outermost layers that are repeated
        inner = {id(child) for module, _ in modules.values() for _, child in _children(module)}
        pending = [(module, name, False) for key, (module, name) in modules.items() if key not in inner]
        self._roots = [weakref.ref(module) for module, _, _ in pending]
        for module, name, is_in_block in pending:
            if self.names.setdefault(id(module), name) != name:
                continue
            children = _children(module)
            kinds = collections.Counter(name_of(type(child)) for key, child in children if _children(child))
            for key, child in children:
                is_block = not is_in_block and kinds[name_of(type(child))] >= _FEWEST_BLOCKS and key.isdigit()
                if is_block:
                    self.blocks.append(id(child))
                pending.append((child, f"{name}[{key}]" if key.isdigit() else f"{name}.{key}", is_in_block or is_block))

    def roots(self) -> list[Any]:
        """Return the modules that are inside no other."""
        return [module for module in (reference() for reference in self._roots) if module is not None]

    def sizes(self, on_gpu: bool) -> dict[str, int]:
        """Return the current bytes of the gradients and of the optimizers' state."""
        optimizers = [attributes_of(reference()) for reference in self._optimizers]
        tables = [attributes_of(reference()).get("_parameters", {}).values() for reference in self._modules]
        states = []
        for optimizer in optimizers:
            tables += [group["params"] for group in optimizer.get("param_groups", ())]
            states += [state for state in optimizer.get("state", {}).values() if type(state) is dict]
        parameters = {id(tensor): tensor for table in tables for tensor in table if _is_tensor(tensor)}
        leaves = [tensor for tensor in parameters.values() if TENSORS.graph_of(tensor) is None]
        gradients = [piece for leaf in leaves for piece in TENSORS.gradient_of(leaf) or ()]
        state_tensors = [value for state in states for value in state.values() if _is_tensor(value)]
        return {"gradients": _storage_bytes(gradients, on_gpu), "optimizer": _storage_bytes(state_tensors, on_gpu)}


def _storage_bytes(tensors: list[Any], on_gpu: bool) -> int:
    """A storage that several tensors share counts once."""
    buffers = [TENSORS.buffer_of(tensor) for tensor in tensors]
    return sum({buffer.address: buffer.size for buffer in buffers if buffer.on_gpu == on_gpu}.values())
