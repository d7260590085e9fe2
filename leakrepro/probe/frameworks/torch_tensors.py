"""PyTorch's tensors and their autograd graphs."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any, Iterator

from ..interpreter.objects import is_a, name_of
from .base import Arrays, Buffer


def local_shard(tensor: Any) -> Any:
    """A DTensor has the shape of the whole, but only this process's part of the data."""
    is_spread = name_of(type(tensor)) == "DTensor"
    return object.__getattribute__(tensor, "_local_tensor") if is_spread else tensor


def field_of(tensor: Any, name: str) -> Any:
    """Read the field through the base class, so that no override in a subclass runs."""
    return getattr(sys.modules["torch"].Tensor, name).__get__(tensor)


@functools.lru_cache(maxsize=1024)
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


class Tensors(Arrays):
    class_name = ("torch", "Tensor")
    is_told_by_name = False

    def field_of(self, array: Any, name: str) -> Any:
        return field_of(array, name)

    def buffer_of(self, array: Any) -> Buffer:
        torch, array = sys.modules["torch"], local_shard(array)
        storage = field_of(array, "untyped_storage" if hasattr(torch.Tensor, "untyped_storage") else "storage")()
        shown = field_of(array, "numel")() * field_of(array, "element_size")()
        size = storage.nbytes() if hasattr(storage, "nbytes") else storage.size() * storage.element_size()
        device = field_of(array, "device").type
        users = torch._C._storage_Use_Count(storage._cdata) if hasattr(torch._C, "_storage_Use_Count") else 2
        sharers = users - 1 - field_of(array, "_is_view")()  # Neither `storage` itself nor a view's base counts.
        in_file = device == "cpu" and storage.is_shared()
        # Unlike data_ptr(), this does not copy a storage that is shared lazily. One from a file is not resizable.
        is_own = device == "cpu" and hasattr(torch._C, "_data_address") and not in_file and storage.resizable()
        data = torch._C._data_address(array) if is_own else 0
        size = 0 if device == "meta" else size
        return Buffer(storage._cdata, size, shown, max(1, sharers), device != "cpu", in_file, data)

    def data_address(self, array: Any) -> int:
        core = sys.modules["torch._C"]
        try:
            return int(core._data_address(local_shard(array))) if hasattr(core, "_data_address") else 0
        except RuntimeError:
            return 0

    def version_of(self, array: Any) -> Any:
        return self.graph_of(array) is not None and field_of(array, "_version")

    def gradient_of(self, array: Any) -> list[Any] | None:
        if not (is_a(array, sys.modules["torch.nn.parameter"].Parameter) or field_of(array, "requires_grad")):
            return None
        gradient = field_of(array, "grad")
        if gradient is not None and field_of(gradient, "is_sparse"):
            return [field_of(gradient, "_values")(), field_of(gradient, "_indices")()]
        return [] if gradient is None else [gradient]

    def graph_of(self, array: Any) -> Any:
        with contextlib.suppress(RuntimeError, TypeError):  # A view that was changed in place raises.
            return field_of(array, "grad_fn")
        return None

    def nodes_before(self, node: Any) -> Iterator[Any]:
        return (earlier for earlier, _ in node.next_functions if earlier is not None)

    def saved_by(self, node: Any) -> Iterator[Any]:
        """Yield the raw saved tensors. Unpacking would run hooks, such as checkpointing's second forward pass."""
        kind: Any = type(node)
        for name in _saved_names(kind):
            with contextlib.suppress(Exception):  # backward() has freed it, or this release does not show it.
                saved = getattr(node, name)
                for slot in saved if isinstance(saved, tuple) else (saved,):
                    data = slot.data
                    if is_a(data, sys.modules["torch"].Tensor):
                        yield data

    def kept_gradient(self, array: Any) -> list[Any]:
        with contextlib.suppress(RuntimeError, TypeError):
            if field_of(array, "is_leaf"):  # Reading any other tensor's gradient prints a warning.
                return self.gradient_of(array) or []
        return []

    def leaves_of(self, node: Any) -> list[Any]:
        return [node.variable] if name_of(type(node)) == "AccumulateGrad" else []

    def number_of(self, node: Any) -> int:
        return int(node._sequence_nr()) if hasattr(node, "_sequence_nr") else 0


TENSORS = Tensors()
