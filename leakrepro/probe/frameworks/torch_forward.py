"""How far a forward pass of PyTorch has got. If the job is killed in it, that tells how much more it would have needed.

The rest of the pass is never run, not even on fake tensors, since it is the user's code.
"""

from __future__ import annotations

import collections
from types import FrameType
from typing import Any, Iterable, NamedTuple, Sequence

from ..interpreter.frames import variable_of
from ..interpreter.objects import attributes_of, name_of
from . import torch_model
from .optimizers import product
from .torch_tensors import TENSORS, field_of

HEAD_WIDTH = 2  # A layer is the model's head if its output is this many times as wide as any other's.
MOST_USES = 2  # A tied weight is used twice. One that is used more often is in a loop, whose length is not known.


class _Layer(NamedTuple):
    """A module that multiplies its input by a weight."""

    weight: Any
    inputs: int  # These two are the numbers of features. They are zero for a convolution.
    outputs: int
    has_run: bool
    is_in_block: bool
    positions: float  # of a convolution's output, as a share of the image's


class _Image:
    """Follows an image's size through the strides of convolutions and pools, in the order of their definition."""

    def __init__(self) -> None:
        self.positions, self._channels = 1.0, 0
        self._by_channels: dict[int, float] = {}  # A side branch starts from the last output with its channels.

    def pass_through(self, module: Any) -> None:
        attributes = attributes_of(module)
        stride = attributes.get("stride")
        if type(stride) is int and name_of(type(module))[-2:] == "2d":
            stride = stride, stride
        if type(stride) is not tuple or attributes.get("transposed"):
            return
        before = self._by_channels.get(attributes.get("in_channels", self._channels), self.positions)
        self._channels = attributes.get("out_channels", self._channels)
        self.positions = self._by_channels[self._channels] = before / product(stride)


def progress_of(
    model: torch_model.Model, stack: Sequence[FrameType], nodes: Iterable[Any], is_whole_graph: bool
) -> dict[str, Any]:
    """Return the fields of the record's `Forward`, from the running modules and the nodes of the autograd graph."""
    calls = [frame for frame in stack if _is_module_call(frame)]
    running = [variable_of(frame, "self") for frame in calls]
    inputs = [torch_model.tensors_given(frame) for frame in calls]
    uses = _uses_of_parameters(nodes)
    layers = _layers_of(model, running, uses if is_whole_graph else {})
    if not layers or not (running or uses):
        return {}
    head = _head_of(layers)
    body = [layer for layer in layers if layer is not head] or layers
    is_looping = max(uses.values(), default=0) > MOST_USES
    found: dict[str, Any] = {"share": 0.0 if is_looping and running else _share_done(body, layers[-1])}
    if head:
        rows = _rows_into(head, [tensor for tensors in inputs for tensor in tensors])
        found["head"] = rows * head.outputs * field_of(head.weight, "element_size")()
        found["has_head_run"] = head.has_run and head.outputs > head.inputs
    is_checkpointed = any(frame.f_code.co_filename.endswith("/torch/utils/checkpoint.py") for frame in stack)
    if not is_checkpointed:
        found["blocks"] = len(model.blocks)
        found["share_in_blocks"] = sum(layer.is_in_block for layer in body) / len(body)
    for module, tensors in zip(running, inputs):
        if id(module) in model.blocks:
            found["block_input"] = torch_model.size_of_arguments(tensors)
    return found


def _is_module_call(frame: FrameType) -> bool:
    return frame.f_code.co_name == torch_model.MODULE_CALL and torch_model.CODE in frame.f_code.co_filename


def input_shape(stack: Sequence[FrameType]) -> tuple[int, ...]:
    """Return the shape of the first tensor that the outermost running module was given."""
    for frame in filter(_is_module_call, stack):
        for tensor in torch_model.tensors_given(frame):
            return tuple(field_of(tensor, "shape"))
    return ()


def _uses_of_parameters(nodes: Iterable[Any]) -> dict[int, int]:
    """Count the operations that have used each parameter, by its id."""
    edges = (earlier for node in nodes for earlier in TENSORS.nodes_before(node))
    return collections.Counter(id(leaf) for node in edges for leaf in TENSORS.leaves_of(node))


def _layers_of(model: torch_model.Model, running: list[Any], uses: dict[int, int]) -> list[_Layer]:
    """The graph shows which trained layers have run. The others are taken to run in the order of their definition."""
    layers, has_passed, image = [], False, _Image()
    for root in model.roots():
        modules = list(torch_model.modules_in(root))
        is_running = any(module is inner for module in running[-1:] for inner, _ in modules)
        is_trained = any(field_of(weight, "requires_grad") for weight in _weights(modules))
        if not (is_running or is_trained):
            continue
        for module, ancestors in modules:
            has_passed = has_passed or (is_running and module is running[-1])
            image.pass_through(module)
            for weight in _weights([(module, ancestors)]):
                has_run = bool(running) and not has_passed
                if uses and field_of(weight, "requires_grad"):
                    has_run = id(weight) in uses
                is_in_block = any(id(outer) in model.blocks for outer in (*ancestors, module))
                layers.append(_Layer(weight, *_features(module, weight), has_run, is_in_block, image.positions))
    return layers


def _weights(modules: Iterable[tuple[Any, Any]]) -> Iterable[Any]:
    for module, _ in modules:
        if not torch_model.is_embedding(module):
            yield from (weight for weight in torch_model.parameters_of(module) if len(field_of(weight, "shape")) > 1)


def _features(module: Any, weight: Any) -> tuple[int, int]:
    shape = tuple(field_of(weight, "shape"))
    if len(shape) > 2:
        return 0, 0
    is_transposed = name_of(type(module)) == "Conv1D"  # In transformers, that is a linear layer.
    return (shape[0], shape[1]) if is_transposed else (shape[1], shape[0])


def _head_of(layers: list[_Layer]) -> _Layer | None:
    """A language model's last layer makes an output that can be larger than all the others together."""
    *others, widest = sorted(layers, key=lambda layer: layer.outputs)
    is_head = widest.outputs > HEAD_WIDTH * max((layer.outputs for layer in others), default=0)
    is_last = not widest.is_in_block and all(layer.inputs != widest.outputs for layer in others)
    return widest if is_head and is_last else None


def _share_done(layers: list[_Layer], last: _Layer) -> float:
    """Activations go with the number of layers, or with their widths. The lower share is the safer one.

    In a convolutional classifier they go with the size of the image. Any other net may enlarge its image again unseen.
    """
    convolutions = [layer for layer in layers if not layer.outputs]
    if last.outputs and 2 * len(convolutions) > len(layers):
        sizes = [(layer.positions * field_of(layer.weight, "shape")[0], layer.has_run) for layer in convolutions]
        return float(sum(size for size, has_run in sizes if has_run) / sum(size for size, _ in sizes))
    share = sum(layer.has_run for layer in layers) / len(layers)
    width_done = sum(layer.outputs for layer in layers if layer.has_run)
    return min(share, width_done / sum(layer.outputs for layer in layers)) if width_done else share


def _rows_into(head: _Layer, tensors: list[Any]) -> int:
    """The head gets a row for each position of the hidden state. If there is no such state, it gets one a sample."""
    shapes = [tuple(field_of(tensor, "shape")) for tensor in tensors]
    for shape, tensor in zip(shapes, tensors):
        if shape[-1:] == (head.inputs,) and field_of(tensor, "is_floating_point")():
            return int(field_of(tensor, "numel")() // head.inputs)
    return next((shape[0] for shape in shapes if shape), 0)
