"""List the arrays that the program's variables reach, and tell what each is for."""

from __future__ import annotations

import collections
import functools
import itertools
import mmap
import re
import types
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from ..channel import plain_text
from ..frameworks import ARRAY_TYPES, ROLES, VARIABLE_TYPES, WITHOUT_ARRAYS, torch_model
from ..frameworks.base import Arrays
from ..heap import arrays
from ..heap.sampling import stride_for
from ..interpreter.frames import is_function, variables_of
from ..interpreter.objects import (
    attributes_of,
    bases_of,
    closure_of,
    collection_base,
    entries_of,
    is_a,
    members_of,
    module_of,
    name_of,
)
from ..interpreter.references import reference_counts, referents
from ..program import files, roots

# An array that is reached in two ways counts as the earlier of these.
PRECEDENCE = ("parameters", "gradients", "optimizer", "arrays", "activations")
MOST_OBJECTS = 60_000
VISITS_BETWEEN_CHECKS = 200
# In a collection with more entries than the first number, the second number stand for all.
MOST_ENTRIES, SAMPLE = 2000, 100
MOST_GRAPH_NODES = 3000
MOST_GROUPS, MOST_SHAPES, LONGEST_PATH = 16, 3, 3
SMALL_OBJECT = 512  # Python's own allocator has the objects of up to this many bytes.
_NO_DATA = (types.ModuleType, type, types.CodeType, types.FrameType, types.BuiltinFunctionType, int, float, type(None))
# JAX and TensorFlow have no type for these, so the name of the variable, attribute or key has to tell.
_BY_NAME = (
    ("gradients", re.compile(r"(^|_)grad(s|ients?)?(_|$)")),
    ("optimizer", re.compile(r"(^|_)opt(im|imizer)?(_|$)|^(momentum|velocity|moments)$")),
    ("parameters", re.compile(r"(^|_)(params|parameters|weights)$|^(trainable_)?variables$")),
)


class Variable(NamedTuple):
    name: str
    file: str  # empty for a library's
    function: str


class _Route(NamedTuple):
    """How the walk reached an object, and what that says about the arrays under it."""

    variable: Variable
    path: tuple[str, ...] = ()  # attributes
    role: str | None = None
    by_name: bool = False  # the role rests only on a name
    slot: str = ""  # This is the kind of optimizer state, such as `momentum`.
    weight: float = 1.0


class _Array(NamedTuple):
    part: str
    size: float
    untouched: float
    on_gpu: bool
    shape: str
    is_numpy: bool
    route: _Route


class Inventory(NamedTuple):
    """The arrays in one memory, the host's or the GPU's. It refers to none of the program's objects."""

    parts: dict[str, int] = {}  # noqa: RUF012 - never changed
    untouched: int = 0  # These bytes of the arrays were allocated but never written to. They are not in `parts`.
    groups: Sequence[dict[str, Any]] = ()
    traits: dict[str, Any] = {}  # noqa: RUF012
    activations: Sequence[float] = ()  # the sizes of the largest


class Findings(NamedTuple):
    """Drop this before the pause ends, since its modules, optimizers and nodes are the program's own."""

    host: Inventory
    gpu: Inventory
    model: torch_model.Model
    modules: list[Any]
    optimizers: list[Any]
    loader_batches: set[int]
    nodes: list[Any]  # of the autograd graphs that await a backward pass
    has_whole_graph: bool


def take_inventory(stack: Sequence[types.FrameType], is_late: Callable[[], bool]) -> Findings:
    """Raise TimeoutError once `is_late` returns True."""
    walk = _Walk(is_late)
    walk.run(_variables(stack))
    model = torch_model.Model(walk.modules, walk.optimizers)
    modules = [module for module, _ in walk.modules.values()]
    host, gpu = walk.inventory(on_gpu=False), walk.inventory(on_gpu=True)
    return Findings(host, gpu, model, modules, walk.optimizers, walk.loader_batches, walk.nodes, walk.has_whole_graph)


def _variables(stack: Sequence[types.FrameType]) -> Iterator[tuple[Variable, Any]]:
    """Yield the variables to walk from. The user's come first, so that an array is known by a name of theirs."""
    for root, variables in roots.modules():
        if root.name == "__main__" or files.is_user_file(root.file):
            named = list(dict.items(variables))
            yield from ((Variable(name, root.file, ""), value) for name, value in named if str(name)[:2] != "__")
    functions = [frame for frame in stack if is_function(frame)]
    for frame in sorted(functions, key=lambda frame: not files.is_user_file(frame.f_code.co_filename)):
        path, function = frame.f_code.co_filename, frame.f_code.co_name
        if not files.is_probe_file(path):
            file = path if files.is_user_file(path) else ""
            yield from ((Variable(name, file, function), value) for name, value in variables_of(frame).items())


class _Kind(NamedTuple):
    has_data: bool
    family: Arrays | None
    role: str | None
    collection: Any
    is_own: bool


def _kind_of(kind: type) -> _Kind:
    names = [(module_of(base).partition(".")[0], name_of(base)) for base in bases_of(kind)]
    family = arrays.family_of(kind, VARIABLE_TYPES)
    role = next(filter(None, (ROLES.get(name) or ROLES.get((name[0], "")) for name in names)), None)
    is_empty = issubclass(kind, _NO_DATA) or (module_of(kind).startswith(WITHOUT_ARRAYS) and not (family or role))
    return _Kind(not is_empty, family, role, collection_base(kind), roots.is_own_module(module_of(kind)))


@functools.lru_cache(maxsize=4096)
def _role_by_name(name: str) -> str | None:
    return next((role for role, pattern in _BY_NAME if pattern.search(name)), None)


def _through(route: _Route, name: Any, is_attribute: bool = False) -> _Route:
    """Return the route after one more step, through a variable, an attribute or a key of that name."""
    if type(name) is not str:
        return route
    if route.role is None:
        role = _role_by_name(name)
        route = route._replace(role=role, by_name=True) if role else route
    elif route.role == "optimizer" and not route.slot and "state" not in name and "variables" not in name:
        route = route._replace(slot=name)
    return route._replace(path=(*route.path, name)) if is_attribute and len(route.path) < LONGEST_PATH else route


class _Walk:
    def __init__(self, is_late: Callable[[], bool]) -> None:
        self._is_late, self._visits = is_late, 0
        self._kinds: dict[int, _Kind] = {}
        self._seen: dict[tuple[int, str | None], Any] = {}  # The objects are kept alive, so that no id is used twice.
        self._pending: collections.deque[tuple[Any, _Route]] = collections.deque()
        self._arrays: dict[int, _Array] = {}
        self._graphs: list[tuple[Any, Arrays, _Route]] = []
        self._unreached = {False: 0.0, True: 0.0}  # bytes of listed arrays, by whether they are on a GPU
        self._python = 0.0  # bytes in objects that are too large for Python's own allocator
        self.modules: dict[int, tuple[Any, str]] = {}  # PyTorch's, each with the variable that led to it
        self.optimizers: list[Any] = []
        self.loader_batches: set[int] = set()
        self.nodes: list[Any] = []
        self.has_whole_graph = True
        self._optimizer_class = ""
        self._donated: dict[int, _Array] = {}
        self._users_parts = {"arrays"}  # The user's own variables reach these parts.

    def run(self, variables: Iterator[tuple[Variable, Any]]) -> None:
        for _, of_scope in itertools.groupby(variables, key=lambda pair: bool(pair[0].file)):
            for variable, value in of_scope:
                self._add(value, _through(_Route(variable), variable.name))
            while self._pending:
                self._visits += 1
                if self._visits % VISITS_BETWEEN_CHECKS == 0 and self._is_late():
                    raise TimeoutError
                self._visit(*self._pending.popleft())
        walked: set[Any] = set()
        for newest, family, route in self._graphs:
            nodes = list(family.nodes_behind(newest, walked, MOST_GRAPH_NODES))
            saved = [array for node in nodes for array in family.saved_by(node)]
            for array in saved:
                self._count(array, family, "activations", route._replace(weight=1.0))
            if saved:  # Otherwise a backward pass has spent this graph.
                self.nodes += nodes
        self.has_whole_graph = len(walked) < MOST_GRAPH_NODES
        self._count_donated()
        # The program stands still just as a compiled step returns, when its results are in no variable yet.
        for buffer in (buffer for family in ARRAY_TYPES for buffer in family.live_buffers()):
            self._unreached[buffer.on_gpu] += buffer.size

    def _add(self, thing: Any, route: _Route) -> None:
        kind = self._kinds.get(id(type(thing))) or self._kinds.setdefault(id(type(thing)), _kind_of(type(thing)))
        if not kind.has_data:
            return
        if kind.role == "optimizer" or (kind.role and (route.role is None or route.role == kind.role)):
            route = route._replace(role=kind.role, by_name=False)
        key = id(thing), route.role
        if key not in self._seen and len(self._seen) < MOST_OBJECTS:
            self._seen[key] = thing
            self._pending.append((thing, route))

    def _visit(self, thing: Any, route: _Route) -> None:
        kind = self._kinds[id(type(thing))]
        if kind.family:
            self._visit_array(thing, kind.family, route)
            return
        base: Any = next((text for text in (bytes, str, bytearray) if type(thing) is text), kind.collection)
        if base is not None and (route.role is None or (id(thing), None) not in self._seen):
            size = base.__sizeof__(thing)
            if size > SMALL_OBJECT:
                self._python += size * route.weight
        if len(self._seen) >= MOST_OBJECTS:
            return
        if kind.collection:
            self._visit_entries(thing, kind.collection, route)
        if type(thing) is types.FunctionType:
            if files.is_user_file(thing.__code__.co_filename):
                for name, value in closure_of(thing).items():
                    self._add(value, _through(route, name))
        elif type(thing) is not base:
            self._visit_attributes(thing, kind, route)

    def _visit_entries(self, collection: Any, base: Any, route: _Route) -> None:
        length = base.__len__(collection)
        stride = stride_for(length, SAMPLE) if length > MOST_ENTRIES or (route.weight > 1 and length > SAMPLE) else 1
        values = list(entries_of(collection, step=stride))
        if stride > 1:
            # An entry that is there many times stands only for itself.
            for value, references in zip(values, reference_counts(values)):
                self._add(value, route._replace(weight=max(1.0, route.weight * stride / max(1, references))))
            return
        fields = members_of(type(collection)).get("_fields") if base is tuple else None  # a named tuple's
        names = list(dict.keys(collection)) if base is dict else fields if type(fields) is tuple else ()
        for value, name in itertools.zip_longest(values, names):
            self._add(value, _through(route, name))

    def _visit_attributes(self, thing: Any, kind: _Kind, route: _Route) -> None:
        attributes = dict(dict.items(attributes_of(thing)))
        if kind.role == "optimizer":
            self._optimizer_class = self._optimizer_class or name_of(type(thing))
            if torch_model.is_optimizer(thing):
                self.optimizers.append(thing)
        elif kind.role == "parameters" and route.role == "optimizer" and type(attributes.get("name")) is str:
            # Keras names it like dense_kernel_momentum.
            route = route._replace(slot=attributes["name"].rpartition("_")[2])
        elif torch_model.is_module(thing):
            self.modules.setdefault(id(thing), (thing, ".".join([route.variable.name, *route.path])))
        elif torch_model.batch_size_of(thing):
            self.loader_batches.add(attributes["batch_size"])
        for name, value in attributes.items():
            self._add(value, _through(route, name, is_attribute=kind.is_own and str(name)[:1] != "_"))
        if not attributes and not kind.collection:
            for value in referents(thing)[:MOST_ENTRIES]:
                self._add(value, route)

    def _visit_array(self, array: Any, family: Arrays, route: _Route) -> None:
        if family is arrays.NUMPY:
            self._visit_numpy(array, route)
            return
        node = family.graph_of(array)
        gradient = family.gradient_of(array) if node is None else None
        if node is not None:
            self._graphs.append((node, family, route))
            self._count(array, family, "activations", route)
        elif gradient is not None:
            self._count(array, family, "parameters", route)
            for piece in gradient:
                self._count(piece, family, "gradients", route)
        else:
            role = None if route.by_name and not family.is_told_by_name else route.role
            self._visit_plain_array(array, family, role or family.part, route)

    def _visit_plain_array(self, array: Any, family: Arrays, part: str, route: _Route) -> None:
        if route.variable.file:
            self._users_parts.add(part)
        donated = family.donated_buffer(array)
        if donated:
            size, shape = donated.size * route.weight, arrays.shape_of(array, family)
            self._donated.setdefault(id(array), _Array(part, size, 0, donated.on_gpu, shape, False, route))
        # A step's new parameters and state pass through library calls before they replace the user's.
        elif not family.is_listed or route.variable.file or part not in self._users_parts:
            self._count(array, family, part, route)

    def _count_donated(self) -> None:
        """If all of a part has been donated to the running step, its memory is that step's results."""
        present = {"arrays", *(array.part for array in self._arrays.values())}
        for key, array in self._donated.items():
            if array.part not in present:
                self._unreached[array.on_gpu] -= array.size
                self._arrays[key] = array

    def _visit_numpy(self, array: Any, route: _Route) -> None:
        base = arrays.numpy_field(array, "base")
        size, address = arrays.numpy_field(array, "nbytes"), arrays.numpy_field(array, "__array_interface__")["data"][0]
        owns = base is not None and (
            is_a(base, (bytes, bytearray, mmap.mmap, memoryview)) or arrays.family_of(type(base))
        )
        is_reshaped = (
            owns is arrays.NUMPY
            and arrays.numpy_field(base, "base") is None
            and arrays.numpy_field(base, "nbytes") == size
        )
        if owns and not (is_reshaped and route.weight == 1):
            references = reference_counts([base])[0] - 1
            self._add(base, route._replace(weight=max(1.0, route.weight / max(1, references))))
            return
        untouched, shape = arrays.untouched(address, size), arrays.shape_of(array, arrays.NUMPY)
        weight = route.weight
        self._keep(address, _Array("arrays", size * weight, untouched * weight, False, shape, True, route))

    def _count(self, array: Any, family: Arrays, part: str, route: _Route) -> None:
        buffer = arrays.buffer_of(array, family)
        if buffer is None or buffer.keeps_file_open:  # Shared memory is not malloc's.
            return
        key = family.data_address(array) or buffer.address or id(array)
        copies = max(1.0, route.weight / buffer.sharers)
        untouched = arrays.untouched(buffer.data, buffer.size) * copies if part == "arrays" else 0
        shape = arrays.shape_of(array, family)
        if family.is_listed and key not in self._arrays:
            self._unreached[buffer.on_gpu] -= buffer.size * copies
        self._keep(key, _Array(part, buffer.size * copies, untouched, buffer.on_gpu, shape, False, route))

    def _keep(self, key: int, array: _Array) -> None:
        known = self._arrays.get(key)
        if known is None or _rank(array) < _rank(known):
            self._arrays[key] = array

    def inventory(self, on_gpu: bool) -> Inventory:
        found = [array for array in self._arrays.values() if array.on_gpu == on_gpu]
        parts = dict.fromkeys(PRECEDENCE, 0.0)
        by_group = collections.defaultdict(list)
        for array in found:
            parts[array.part] += array.size - array.untouched
            path = array.route.path if array.part == "arrays" else ()
            by_group[array.part, array.route.variable, path].append(array)
        groups = sorted((_group(*key, members) for key, members in by_group.items()), key=lambda group: -group["bytes"])
        traits: dict[str, Any] = {"optimizer": self._optimizer_class}
        largest = max(
            (array for array in found if array.part == "parameters"), key=lambda array: array.size, default=None
        )
        if largest:
            traits.update(largest_parameter=round(largest.size), largest_shape=largest.shape)
        saved = [array.size for array in found if array.part == "activations"]
        traits.update(builds_graph=int(bool(saved)), largest_activation=round(max(saved, default=0)))
        parts["activations"] += max(0, self._unreached[on_gpu])
        sizes = {part: round(size) for part, size in parts.items()}
        sizes["python"] = 0 if on_gpu else round(self._python)
        untouched = round(sum(array.untouched for array in found))
        return Inventory(sizes, untouched, groups[:MOST_GROUPS], traits, sorted(saved)[-MOST_GROUPS:])


def _rank(array: _Array) -> tuple[int, bool]:
    """An optimizer refers to the parameters too, but they are known by the model's name."""
    return PRECEDENCE.index(array.part), array.route.role == "optimizer"


def _group(part: str, variable: Variable, path: tuple[str, ...], members: list[_Array]) -> dict[str, Any]:
    shapes: collections.Counter[str] = collections.Counter()
    slots: collections.Counter[str] = collections.Counter()
    for array in members:
        shapes[array.shape] += round(array.size - array.untouched)
        if part == "optimizer":
            slots[plain_text(array.route.slot, 60)] += round(array.size)
    return {
        "part": part,
        "bytes": sum(shapes.values()),
        "count": round(sum(array.route.weight for array in members)),
        "name": plain_text(".".join([str(variable.name), *path]), 200),
        "file": plain_text(variable.file, 1000),
        "function": plain_text(variable.function, 200),
        "shapes": dict(shapes.most_common()[:MOST_SHAPES]),
        "slots": dict(slots.most_common()[:MOST_SHAPES]),
        "is_numpy": all(array.is_numpy for array in members),
    }
