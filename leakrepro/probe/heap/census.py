"""Walk the live objects, and total what lies under each path. An object counts once, for the first path to reach it."""

from __future__ import annotations

import collections
import contextvars
import gc
import mmap
import sys
import types
from typing import Any, Callable, Dict, NamedTuple, Sequence, Tuple

from .. import files
from ..channel import plain_text
from ..frameworks import torch
from ..frameworks.base import Buffer
from ..objects import (
    Edge,
    bases_of,
    closure_of,
    collection_base,
    edges_from,
    flags_of,
    is_a,
    length_of,
    members_of,
    module_of,
    name_of,
)
from . import arrays, roots
from .sampling import SAMPLE, find_unshared, sample, weighed

# `buffers` is the part of `bytes` that is arrays' data, and `shown` how much of that those arrays use.
# `opaque` counts objects of extension types, which may keep any amount out of sight.
TOTALS = (
    "bytes", "gpu_bytes", "objects", "arrays", "buffers", "shown", "graph_nodes", "graph_bytes", "opaque",
    "descriptors",
)  # fmt: skip
BYTES, GPU_BYTES, OBJECTS, ARRAYS, BUFFERS, SHOWN, GRAPH_NODES, GRAPH_BYTES, OPAQUE, DESCRIPTORS = range(len(TOTALS))

# Totals, length, type name, and the larger children. Plain tuples, so that marshal can store them.
Node = Tuple[Tuple[float, ...], int, str, Dict[Edge, Any]]

MAX_DEPTH = 16
MAX_NAMED_ITEMS = 32
MAX_GRAPH_NODES = 30_000
MAX_OBJECTS = 4_000_000
MAX_EXTENSIONS = 20
_VISITS_BETWEEN_CHECKS = 2000  # of the time
SMALLEST_OWN, SMALLEST_LIBRARY = 1024, 16 * 1024  # paths that hold less are not remembered

_HEADER_BYTES = 16
_COLLECTED = 1 << 14  # a type's flag
_ATOMS = (str, bytes, bytearray, int, float, complex, bool, range, object, type(None))
_NEVER_ENTERED = (types.ModuleType, types.CodeType, types.GetSetDescriptorType, types.MemberDescriptorType)
_NATIVE_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
# Their types keep nothing that __sizeof__ and the collector do not show.
_TRANSPARENT = {
    "_contextvars", "_thread", "array", "collections", "datetime", "decimal", "functools", "itertools", "numpy",
    "re", "time", "typing", "types", "weakref",
}  # fmt: skip


class TooLarge(Exception):
    pass


class Abandoned(Exception):
    """The walk was taking too long."""


class _Kind(NamedTuple):
    role: str  # "atom", "skip", "class", "function", "file", "plain", or an array's family
    size: Callable[[Any], int]
    collection: Any
    opaque: bool


class Seen:
    """A byte for each 32 of address space, in pages of its own: a set of ids would swell and scatter malloc's heap."""

    def __init__(self) -> None:
        self._regions: dict[int, mmap.mmap] = {}

    def claim(self, address: int) -> bool:
        """Whether it is new."""
        region = self._regions.get(address >> 22)
        if region is None:
            region = self._regions[address >> 22] = mmap.mmap(-1, 1 << 17, flags=mmap.MAP_PRIVATE)
        place = (address >> 5) & 0x1FFFF
        if region[place]:
            return False
        region[place] = 1
        return True

    def __contains__(self, address: Any) -> bool:
        region = self._regions.get(address >> 22)
        return region is not None and region[(address >> 5) & 0x1FFFF] == 1


def _classify(kind: type) -> _Kind:
    if bases_of(kind) is None:  # an extension that never finished making its type
        return _Kind("skip", object.__sizeof__, None, False)
    sizers = (members_of(base).get("__sizeof__") for base in bases_of(kind))
    size = next(sizer for sizer in sizers if type(sizer) is types.MethodDescriptorType)
    if any(kind is atom for atom in _ATOMS):
        return _Kind("atom", size, None, False)
    if issubclass(kind, _NEVER_ENTERED) or files.is_probe_file(roots.file_of(module_of(kind))):
        return _Kind("skip", size, None, False)
    if issubclass(kind, arrays.FILES):
        return _Kind("file", size, None, False)
    role = "class" if issubclass(kind, type) else "function" if kind is types.FunctionType else arrays.family_of(kind)
    return _Kind(role or "plain", size, collection_base(kind), not role and any(map(_hides_memory, bases_of(kind))))


def _hides_memory(kind: type) -> bool:
    package = module_of(kind).partition(".")[0]
    if package == "builtins":  # also where extension types that name no module appear
        return not flags_of(kind) & _COLLECTED and not any(kind is atom for atom in _ATOMS) and kind is not type(...)
    members = members_of(kind)
    native = type(members.get("__new__")) is types.BuiltinFunctionType or any(
        is_a(member, _NATIVE_METHODS) and member.__objclass__ is kind for member in list(members.values())
    )
    return native and package not in _TRANSPARENT


class Census:
    def __init__(self, is_late: Callable[[], bool], modules: list[tuple[roots.Root, dict[str, Any]]]) -> None:
        self._is_late = is_late
        self.seen = Seen()
        self.extensions: dict[str, str] = {}  # the user's variables that are of an extension type, and that type
        self.totals = [0.0] * len(TOTALS)
        self._kinds: dict[int, _Kind] = {}
        self._own_classes: dict[str, bool] = {}
        self._graph_nodes: set[Any] = set()  # their wrappers are made on demand, so ids alone would repeat
        self._unshared: set[int] = set()
        self._visits = self._next_check = 0
        self._smallest = SMALLEST_OWN
        self._in_libraries = False
        self._modules = modules
        for _, variables in self._modules:
            self.seen.claim(id(variables))
        self.seen.claim(id(sys.modules))

    def fresh(self) -> Census:
        """One that has seen nothing yet."""
        return Census(self._is_late, self._modules)

    def of_script(self, running: roots.Running) -> dict[Any, Node]:
        """What the user's modules and the running functions reach. Older variables come first, and get the blame."""
        own = [(root, variables) for root, variables in self._modules if roots.is_own_module(root.name)]
        own.sort(key=lambda module: module[0].name != "__main__")
        return self._of_roots([*own, *running.items()])

    def of_libraries(self) -> dict[Any, Node]:
        """Whatever else modules reach. Call it after `of_script`."""
        self._in_libraries, self._smallest = True, SMALLEST_LIBRARY
        return self._of_roots([module for module in self._modules if not files.is_probe_file(module[0].file)])

    def total(self, things: list[Any]) -> tuple[float, ...]:
        before = tuple(self.totals)
        self._sweep([(thing, 1.0) for thing in self._claimed(things)])
        return self._since(before)

    def total_under(self, holder: Any) -> tuple[float, ...]:
        """For one that has been claimed already."""
        before = tuple(self.totals)
        self.role_of(holder)
        self._sweep([(holder, 1.0)])
        return self._since(before)

    def role_of(self, thing: Any) -> str:
        if id(type(thing)) not in self._kinds:
            self._kinds[id(type(thing))] = _classify(type(thing))
        return self._kinds[id(type(thing))].role

    def _note_extensions(self, named: list[tuple[str, Any]]) -> None:
        for name, value in named:
            is_io = module_of(type(value)) == "_io"  # which passes on what it is given
            if self._kinds[id(type(value))].opaque and not is_io and len(self.extensions) < MAX_EXTENSIONS:
                self.extensions[plain_text(name, 100)] = plain_text(name_of(type(value)), 100)

    def _of_roots(self, namespaces: Sequence[tuple[roots.Root, dict[str, Any]]]) -> dict[Any, Node]:
        found: dict[Any, Node] = {}
        for root, variables in namespaces:
            before = tuple(self.totals)
            named = [(name, value) for name, value in list(variables.items()) if self._claimed([value])]
            if not self._in_libraries and files.is_user_file(root.file):
                self._note_extensions(named)
            nodes = {("key", name): self._visit(value, 1) for name, value in named if type(name) is str}
            children = {edge: node for edge, node in nodes.items() if node}
            if children:
                found[tuple(root)] = self._since(before), 0, "", children
        return found

    def _since(self, before: Sequence[float]) -> tuple[float, ...]:
        return tuple([now - then for now, then in zip(self.totals, before)])

    def _claimed(self, things: Sequence[Any]) -> list[Any]:
        claimed, kinds, claim = [], self._kinds, self.seen.claim
        for thing in things:
            kind = kinds.get(id(type(thing)))
            if kind is None:
                kind = kinds[id(type(thing))] = _classify(type(thing))
            role = kind[0]
            if role != "skip" and (role != "class" or self._enters_class(thing)) and claim(id(thing)):
                claimed.append(thing)
        self._visits += len(things)
        if self._visits > self._next_check:
            self._next_check = self._visits + _VISITS_BETWEEN_CHECKS
            if self._visits > MAX_OBJECTS:
                raise TooLarge
            if self._is_late():
                raise Abandoned
        return claimed

    def _enters_class(self, kind: type) -> bool:
        if self._in_libraries:
            return True
        module = module_of(kind)
        if module not in self._own_classes:
            self._own_classes[module] = roots.is_own_module(module)
        return self._own_classes[module]

    def _visit(self, thing: Any, depth: int) -> Node | None:
        """None if too little lies under it to remember."""
        totals = self.totals
        before = tuple(totals)
        inside, stride = self._open(thing, 1.0)
        nodes = []
        if inside:
            kind = self._kinds[id(type(thing))]
            most = 0 if kind.role == "numpy" else 2 * SAMPLE if kind.collection in (None, dict) else MAX_NAMED_ITEMS
            if stride > 1 or len(inside) > most or depth >= MAX_DEPTH:
                self._sweep(weighed(inside, stride, self._unshared))
            else:
                for child in inside:
                    node = self._visit(child, depth + 1)
                    if node:
                        nodes.append((child, node))
        if totals[BYTES] + totals[GPU_BYTES] - before[BYTES] - before[GPU_BYTES] < self._smallest:
            return None
        children: dict[Edge, Node] = {}
        edges = edges_from(thing) if nodes else {}
        for child, node in nodes:
            edge = edges.get(id(child)) or ("inner", node[2])
            if edge[0] == "attrs":
                children.update({("attr", key): each for (how, key), each in node[3].items() if how == "key"})
            else:
                children.setdefault(edge, node)
        return self._since(before), length_of(thing) or 0, name_of(type(thing)), children

    def _sweep(self, pending: list[tuple[Any, float]]) -> None:
        while pending:
            thing, weight = pending.pop()
            inside, stride = self._open(thing, weight)
            if inside:
                pending += weighed(inside, weight * stride, self._unshared)

    def _open(self, thing: Any, weight: float) -> tuple[list[Any], float]:
        """Count it. Returns what it newly leads to, and how many each of those stands for."""
        role, size, collection, opaque = self._kinds[id(type(thing))]
        totals = self.totals
        totals[OBJECTS] += weight
        totals[BYTES] += weight * (size(thing) + _HEADER_BYTES)
        if role == "atom":
            return [], 1
        totals[OPAQUE] += weight * opaque
        if collection is not None and collection.__len__(thing) > SAMPLE:
            inside, stride = sample(thing, collection)
            inside = self._claimed(inside)
            self._unshared |= find_unshared(inside, self.seen)
            return inside, stride
        if role == "function":
            inside = [*closure_of(thing).values(), *gc.get_referents(thing)]
        elif role == "numpy":
            return self._open_numpy(thing, weight)
        else:
            inside = gc.get_referents(thing)
            if collection is dict:
                inside += dict.keys(thing)  # the collector skips keys that are strings
            elif type(thing) is contextvars.ContextVar:  # the thread keeps its value
                inside.append(thing.get(None))
            elif role == "class":
                inside = list((members_of(thing) or {}).values())  # an extension may never have finished making it
            elif role == "file":
                totals[DESCRIPTORS] += weight * arrays.is_open(thing)
            elif role != "plain":
                self._count_array(thing, role, weight)
        return self._claimed(inside), 1

    def _open_numpy(self, array: Any, weight: float) -> tuple[list[Any], float]:
        totals, base, size = self.totals, arrays.numpy_field(array, "base"), arrays.numpy_field(array, "nbytes")
        totals[ARRAYS] += weight
        totals[SHOWN] += weight * size
        if base is not None:
            inside = self._claimed([base])
            if inside and self._kinds[id(type(base))].role == "numpy":  # reached only through this view
                del base
                share = weighed(inside, weight, self._unshared)[0][1]
                totals[ARRAYS] -= share
                totals[SHOWN] -= share * arrays.numpy_field(inside[0], "nbytes")
            return inside, 1
        totals[BUFFERS] += weight * size
        if arrays.numpy_field(array, "dtype").kind != "O":
            return [], 1
        stride = arrays.numpy_field(array, "size") // SAMPLE | 1
        return self._claimed(
            list(arrays.numpy_field(array, "flat")[::stride].view(sys.modules["numpy"].ndarray))
        ), stride

    def _count_array(self, array: Any, family: str, weight: float) -> None:
        totals, buffer = self.totals, arrays.buffer_of(array, family)
        totals[ARRAYS] += weight
        totals[BYTES] += weight * arrays.TENSOR_BYTES
        if buffer is None:
            totals[OPAQUE] += weight
        else:
            totals[SHOWN] += weight * buffer.shown
            totals[BUFFERS] += self._count_buffer(buffer, weight)
        node = torch.graph_of(array) if family == "torch" else None
        if node is not None:
            self._count_graph(node, weight)

    def _count_buffer(self, buffer: Buffer | None, weight: float) -> float:
        if buffer is None or (buffer.address and not self.seen.claim(buffer.address)):
            return 0
        copies = max(1.0, weight / buffer.sharers)
        size = buffer.size * copies
        self.totals[DESCRIPTORS] += copies * buffer.keeps_file_open
        self.totals[GPU_BYTES if buffer.on_gpu else BYTES] += size
        return size

    def _count_graph(self, newest: Any, weight: float) -> None:
        before, pending, count = tuple(self.totals), collections.deque([newest]), 0
        while pending and count < MAX_GRAPH_NODES:
            node = pending.popleft()
            if node in self._graph_nodes:
                continue
            self._graph_nodes.add(node)
            count += 1
            for tensor in torch.saved_tensors(node):
                self._count_buffer(arrays.buffer_of(tensor, "torch"), weight)
            pending.extend(earlier for earlier, _ in node.next_functions if earlier is not None)
        self._visits += 10 * count
        self.totals[GRAPH_NODES] += weight * count
        self.totals[BYTES] += weight * count * arrays.GRAPH_NODE_BYTES
        walked = self._since(before)
        self.totals[GRAPH_BYTES] += walked[BYTES] + walked[GPU_BYTES]
        if pending and hasattr(newest, "_sequence_nr"):
            # Nodes are numbered as they are made, so the rest is taken to go back to the start at the same density.
            reached = min(node._sequence_nr() for node in pending)
            rest = reached / max(1, newest._sequence_nr() - reached) if reached < newest._sequence_nr() else 0
            for index, amount in enumerate(self._since(before)):
                self.totals[index] += rest * amount
