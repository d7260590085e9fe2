"""What an autograd graph says about remedies. Only numbers are kept, since a node would keep its tensors alive."""

from __future__ import annotations

import bisect
import collections
import itertools
import re
from typing import Any, NamedTuple, Sequence

from ..interpreter.objects import name_of
from . import torch_model
from .torch_tensors import TENSORS, field_of

# Autocast casts the inputs of the first kind of operation to 16 bits, and those of the second to 32.
_IN_HALF = re.compile(r"(Addmm|Mm|Bmm|Baddbmm|Convolution|ScaledDotProduct\w+|MkldnnRnnLayer|CudnnRnn)Backward")
_IN_FULL = re.compile(r"LogSoftmax|Loss|CrossEntropy|Embedding|AccumulateGrad")
_IN_FULL_ON_A_GPU = re.compile(r"(Softmax|Native(Layer|Group)Norm|Pow|Exp|Log|Rsqrt|Sum)Backward")
_NORMALIZES = re.compile(r"Norm|Pow")
_PASSES_ON = ("TBackward0", "ToCopyBackward0", "ViewBackward0", "TransposeBackward0", "PermuteBackward0")


class Target(NamedTuple):
    """The parameter that a gradient is for."""

    key: int
    elements: int
    size: int
    device: str


def _before(node: Any) -> list[Any]:
    """Return the node that made each input. It is None for an input that needs no gradient."""
    return [earlier for earlier, _ in node.next_functions]


def targets_of(node: Any) -> list[Target | None]:
    """For each gradient that the node computes, return the parameter that it goes straight to, if there is one."""
    targets: list[Target | None] = []
    for later in _before(node):
        while name_of(type(later)) in _PASSES_ON:
            later = _before(later)[0]
        targets.append(target_of(later))
    return targets


def target_of(node: Any) -> Target | None:
    """Return the parameter whose gradient this node stores."""
    for weight in TENSORS.leaves_of(node):
        device = "cpu" if field_of(weight, "device").type == "cpu" else "gpu"
        return Target(id(weight), field_of(weight, "numel")(), torch_model.size_of(weight), device)
    return None


def is_for(gradient: Any, target: Target) -> bool:
    """Whether this is the parameter's own dense gradient, and not one that is still to be summed over the batch."""
    is_dense = gradient is not None and not field_of(gradient, "is_sparse")
    return is_dense and field_of(gradient, "numel")() == target.elements


def passes_on(node: Any) -> bool:
    return name_of(type(node)) in _PASSES_ON


def sparse_tables(nodes: Sequence[Any]) -> dict[int, int]:
    """Return, by the id of each table that only lookups use, what a sparse gradient of it would take."""
    rows: collections.Counter[int] = collections.Counter()
    excluded = set()
    for node in nodes:
        is_lookup = name_of(type(node)).startswith("Embedding")
        for table in (leaf for earlier in TENSORS.nodes_before(node) for leaf in TENSORS.leaves_of(earlier)):
            if not is_lookup or node._saved_sparse or node._saved_scale_grad_by_freq or _takes_the_maximum(node):
                excluded.add(id(table))
            else:
                indices = max((field_of(tensor, "numel")() for tensor in TENSORS.saved_by(node)), default=0)
                rows[id(table)] += indices * torch_model.size_of(table) // field_of(table, "shape")[0]
    return {key: size for key, size in rows.items() if key not in excluded}


def _takes_the_maximum(lookup: Any) -> bool:
    return getattr(lookup, "_saved_mode", 0) == 2


def _plain_attention(ordered: Sequence[Any]) -> set[int]:
    """Where attention has no fused kernel, it computes in float32 from its first matrix product to its second."""
    names = [name_of(type(node)) for node in ordered]
    found: set[int] = set()
    products = [index for index, name in enumerate(names) if name.startswith("Bmm")]
    for first, second in zip(products, products[1:]):
        if "SafeSoftmaxBackward0" in names[first:second]:
            found.update(map(TENSORS.number_of, ordered[first : second + 1]))
    return found


class Precision:
    """Follows autocast's rules through a graph that was made in float32."""

    def __init__(self, nodes: Sequence[Any]) -> None:
        ordered = sorted(nodes, key=TENSORS.number_of)
        self._in_attention = _plain_attention(ordered)
        self.in_half = self._nodes_in_half(ordered)
        # Each storage is freed with the first node that saved it. These have that node, its size, and its new sizes.
        storages: dict[int, tuple[int, int, set[bool], bool]] = {}
        self.applies = True
        for node in ordered:
            for tensor in TENSORS.saved_by(node):
                try:
                    kind, buffer = str(field_of(tensor, "dtype")), TENSORS.buffer_of(tensor)
                except RuntimeError:  # A sparse tensor has no one storage, and few operations take one in 16 bits.
                    self.applies = False
                    continue
                self.applies = self.applies and not kind.endswith("float16")
                first = TENSORS.number_of(node), buffer.size
                forms = storages.setdefault(buffer.address, (*first, set(), torch_model.is_parameter(tensor)))[2]
                forms.add(kind == "torch.float32" and self._is_saved_in_half(tensor, node))
        self._numbers = [number for number, *_ in storages.values()]
        saved, halved, casts = [], [], []
        for _, size, forms, is_parameter in storages.values():
            in_half, in_full = size // 2 * (True in forms), size * (False in forms)
            saved.append(0 if is_parameter else size)
            halved.append(0 if is_parameter else size - in_half - in_full)
            casts.append(in_half if is_parameter else 0)
        self._sums = [[0, *itertools.accumulate(sizes)] for sizes in (saved, halved, casts)]

    def before(self, number: int) -> tuple[int, int, int]:
        """Return what the earlier nodes saved, how much less that is under autocast, and their weights' copies."""
        index = bisect.bisect_left(self._numbers, number)
        return self._sums[0][index], self._sums[1][index], self._sums[2][index]

    def _nodes_in_half(self, ordered: Sequence[Any]) -> set[int]:
        on_gpu = any(target and target.device == "gpu" for target in map(target_of, ordered))
        found: set[int] = set()
        normalized = {
            earlier for node in ordered if _NORMALIZES.search(name_of(type(node))) for earlier in _before(node)
        }
        for node in ordered:
            name = name_of(type(node))
            if name.startswith("AddBackward") and node in normalized and None in _before(node):
                continue  # This adds to a residual stream that has no gradient yet, which is in float32.
            if _IN_FULL.search(name) or (on_gpu and _IN_FULL_ON_A_GPU.match(name)):
                continue
            # Any other operation follows its widest input. A normalization's own weights do not count.
            inputs = list(TENSORS.nodes_before(node))[: 1 if "Norm" in name else None]
            if _IN_HALF.match(name) or (inputs and all(TENSORS.number_of(earlier) in found for earlier in inputs)):
                found.add(TENSORS.number_of(node))
        return found

    def _is_saved_in_half(self, tensor: Any, node: Any) -> bool:
        if TENSORS.number_of(node) in self._in_attention:
            return False
        if _IN_HALF.match(name_of(type(node))):
            return True
        if torch_model.is_parameter(tensor) or TENSORS.number_of(node) in self.in_half:
            return not torch_model.is_parameter(tensor)
        maker = TENSORS.graph_of(tensor)
        return (
            maker is not None and TENSORS.number_of(maker) in self.in_half and not _IN_FULL.search(name_of(type(node)))
        )
