"""Walk the live objects, and total what lies under each path.

An object counts once, for the first path that *claims* it. In a sample of a long collection, each object has a
*weight*: the number of objects that it stands for. The walk compares reference counts, so an extra variable that refers
to one of the program's objects can change the result.
"""

from __future__ import annotations

import collections
import contextvars
import gc
import sys
import types
from typing import Any, Callable, List, Sequence, Tuple

from .. import linux
from ..channel import plain_text
from ..frameworks.base import Arrays, Buffer
from ..interpreter.objects import (
    Edge,
    closure_of,
    edges_from,
    is_a,
    length_of,
    locals_of,
    members_of,
    module_of,
    name_of,
)
from ..interpreter.references import referents
from ..program import files, ipython, roots
from . import arrays
from .kinds import Kind, classify
from .nodes import (
    ARRAYS,
    BUFFERS,
    BYTES,
    DESCRIPTORS,
    GPU_BYTES,
    GRAPH_BYTES,
    GRAPH_NODES,
    MAPPED,
    OBJECTS,
    OPAQUE,
    SHOWN,
    TOTALS,
    UNTOUCHED,
    Node,
    summed,
)
from .sampling import SAMPLE, WIDEST, find_unshared, sample, thinned, with_weights

MAX_DEPTH = 48
MAX_NAMED_ITEMS = 32
MOST_UNSAMPLED = 2 * SAMPLE  # An object that is no collection may have this many references, all unlike each other.
MOST_EXAMINED = 8  # The parts of this many entries of a longer collection stand for those of all.
MAX_GRAPH_NODES = 30_000  # This is the limit behind one tensor. It falls as more nodes have been walked in all.
FEWEST_GRAPH_NODES = 1000
# The first limit is for the script, and the second includes the libraries.
MAX_OWN_OBJECTS, MAX_OBJECTS = 1_000_000, 4_000_000
WIDEST_VISIT = 500  # In a large heap, this many paths of one length are told apart.
LONGEST_CHAIN = 100_000  # In a large heap, this many links are followed, since a chain cannot be sampled.
MAX_EXTENSIONS = 20
VISITS_BETWEEN_CHECKS = 2000  # The deadline is checked this often.
SMALLEST_OWN, SMALLEST_LIBRARY = 1024, 16 * 1024  # Paths that hold fewer bytes are not remembered.
MOST_PATHS = 2000  # After each so many paths under one variable, a path has to hold twice as much to be remembered.
_ALIGNMENT = 16

Variables = List[Tuple[str, Any]]


class TooLarge(Exception):
    reason = "there are too many objects to go through"


class Abandoned(Exception):
    """The walk was taking too long."""


class Seen:
    """The addresses that have been claimed, as one byte for each 32 bytes of address space.

    It uses pages of its own, since a set of ids would swell and fragment malloc's heap.
    """

    def __init__(self) -> None:
        self._regions: dict[int, linux.Pages] = {}

    def claim(self, address: int) -> bool:
        """Mark the address, and return whether it is new."""
        region = self._regions.get(address >> 22)
        if region is None:
            region = self._regions[address >> 22] = linux.Pages(1 << 17)
        marks, place = region.view, (address >> 5) & 0x1FFFF
        if marks[place]:
            return False
        marks[place] = 1
        return True

    def __contains__(self, address: Any) -> bool:
        region = self._regions.get(address >> 22)
        return region is not None and region.view[(address >> 5) & 0x1FFFF] == 1


def _home_of(thing: Any) -> str:
    """Return the name of the module that defines a class or a function."""
    home = thing.__module__ if type(thing) is types.FunctionType else module_of(thing) if is_a(thing, type) else ""
    return home if type(home) is str else ""


class Census:
    def __init__(
        self, is_late: Callable[[], bool], modules: list[tuple[roots.Root, dict[str, Any]]], is_large: bool
    ) -> None:
        """In a heap that `is_large`, wide structures are sampled too, and not only long collections."""
        self._is_late, self.is_large = is_late, is_large
        self.has_cut_chain = False
        # If this is set, it counts the shapes of the arrays that are met.
        self.shapes: collections.Counter[str] | None = None
        self.seen = Seen()
        self.extensions: dict[str, str] = {}  # the user's variables that are of an extension type, and that type
        self.totals = [0.0] * len(TOTALS)
        self._kinds: dict[int, Kind] = {}
        self._own_classes: dict[str, bool] = {}
        # Their wrappers are made on demand, so they are kept, or their ids would repeat.
        self._graph_nodes: set[Any] = set()
        self._unshared: set[int] = set()
        self._visits = self._next_check = 0
        self._smallest = SMALLEST_OWN
        self._paths = 0  # This many are remembered under the current variable.
        self._in_libraries = False
        self._modules = modules
        for _, variables in self._modules:
            self.seen.claim(id(variables))
        for thing in (sys.modules, *ipython.machinery()):
            self.seen.claim(id(thing))

    def fresh(self) -> Census:
        """Return a census with the same settings that has seen nothing yet."""
        return Census(self._is_late, self._modules, self.is_large)

    def of_script(self, running: roots.Running) -> dict[Any, Node]:
        """Walk from the user's modules and the running functions. Older variables come first, and get the blame."""
        own = [(root, variables) for root, variables in self._modules if roots.is_own_module(root.name)]
        own.sort(key=lambda module: module[0].name != "__main__")
        found = {}
        for root, variables in [*own, *running.items()]:
            found.update(self.of_root(root, variables))
        return found

    def of_libraries(self) -> dict[Any, Node]:
        """Walk whatever else the modules reach. Call it after `of_script`."""
        self._in_libraries, self._smallest = True, SMALLEST_LIBRARY
        modules = [module for module in self._modules if not files.is_probe_file(module[0].file)]
        # Every variable is claimed before any is entered, so that a path begins at the nearest one. A class or a
        # function belongs to the module that defines it.
        at_home = [self._claim_variables(root, variables, only_defined=True) for root, variables in modules]
        others = [self._claim_variables(root, variables) for root, variables in modules]
        found = (self._of_variables(root, [*own, *rest]) for (root, _), own, rest in zip(modules, at_home, others))
        return dict(filter(None, found))

    def of_root(self, root: roots.Root, variables: dict[str, Any]) -> dict[Any, Node]:
        """Walk what these variables reach and nothing has claimed yet."""
        found = self._of_variables(root, self._claim_variables(root, variables))
        return dict([found]) if found else {}

    def total(self, things: list[Any]) -> tuple[float, ...]:
        before = tuple(self.totals)
        self._sweep([(thing, 1.0) for thing in self._claimed(things)])
        return self._since(before)

    def total_under(self, holder: Any) -> tuple[float, ...]:
        """Like `total`, for one object that has been claimed already."""
        before = tuple(self.totals)
        self.kind_of(holder)
        self._sweep([(holder, 1.0)])
        return self._since(before)

    def kind_of(self, thing: Any) -> Kind:
        if id(type(thing)) not in self._kinds:
            self._kinds[id(type(thing))] = self._classify(type(thing))
        return self._kinds[id(type(thing))]

    def _classify(self, kind: type) -> Kind:
        return classify(kind)

    def _note_extensions(self, named: Variables) -> None:
        for name, value in named:
            is_io = module_of(type(value)) == "_io"  # A file passes on what it is given, and keeps little.
            if self._kinds[id(type(value))].opaque and not is_io and len(self.extensions) < MAX_EXTENSIONS:
                self.extensions[plain_text(name, 100)] = plain_text(name_of(type(value)), 100)

    def _claim_variables(self, root: roots.Root, variables: dict[str, Any], only_defined: bool = False) -> Variables:
        named = list(ipython.as_the_user_sees(variables).items())
        if only_defined:
            named = [(name, value) for name, value in named if _home_of(value) == root.name]
        first_names = {id(value): name for name, value in reversed(named)}
        return [(first_names[id(value)], value) for value in self._claimed([value for _, value in named])]

    def _of_variables(self, root: roots.Root, named: Variables) -> tuple[Any, Node] | None:
        before = tuple(self.totals)
        if not self._in_libraries and files.is_user_file(root.file):
            self._note_extensions(named)
        nodes = {("key", name): self._visit_variable(value) for name, value in named if type(name) is str}
        children = {edge: node for edge, node in nodes.items() if node}
        return (tuple(root), (self._since(before), 0, "", children)) if children else None

    def _since(self, before: Sequence[float]) -> tuple[float, ...]:
        return tuple([now - then for now, then in zip(self.totals, before)])

    def _claimed(self, things: Sequence[Any]) -> list[Any]:
        """Claim and return those that are new and worth entering. Every object passes here, so it is kept fast."""
        claimed, kinds, claim = [], self._kinds, self.seen.claim
        for thing in things:
            kind = kinds.get(id(type(thing)))
            if kind is None:
                kind = kinds[id(type(thing))] = self._classify(type(thing))
            role = kind[0]
            if role != "skip" and (role != "class" or self._enters_class(thing)) and claim(id(thing)):
                claimed.append(thing)
        self._visits += len(things)
        if self._visits > self._next_check:
            self._next_check = self._visits + VISITS_BETWEEN_CHECKS
            if self._visits > (MAX_OBJECTS if self._in_libraries or self.is_large else MAX_OWN_OBJECTS):
                raise TooLarge
            self.check_time()
        return claimed

    def check_time(self) -> None:
        if self._is_late():
            raise Abandoned

    def _enters_class(self, kind: type) -> bool:
        if self._in_libraries:
            return True
        module = module_of(kind)
        if module not in self._own_classes:
            self._own_classes[module] = roots.is_own_module(module)
        return self._own_classes[module]

    def _visit_variable(self, value: Any) -> Node | None:
        self._paths = 0
        return self._visit(value, 1, 1)

    def _least_to_remember(self) -> int:
        """A path for each node of a large tree would take several times the memory of the tree itself."""
        return self._smallest << (self._paths // MOST_PATHS)

    def _visit(self, thing: Any, depth: int, breadth: int) -> Node | None:
        """Return its node, or None if too little lies under it. `breadth` is about how many paths are this long."""
        totals = self.totals
        before = tuple(totals)
        inside, stride = self._open(thing, 1.0)
        nodes = []
        children: dict[Edge, Node] = {}
        if inside:
            kind = self._kinds[id(type(thing))]
            most = MOST_UNSAMPLED if kind.collection in (None, dict) else MAX_NAMED_ITEMS  # Only so many get a path.
            wider = breadth * (length_of(thing) or 1) if self.is_large else breadth
            if depth >= MAX_DEPTH or kind.role == "numpy" or (kind.collection is None and stride * len(inside) > most):
                self._sweep(with_weights(inside, stride, self._unshared), breadth)
            elif stride > 1 or len(inside) > most or wider > max(breadth, WIDEST_VISIT):
                children = self._visit_many(with_weights(inside, stride, self._unshared), depth, breadth)
            else:
                for child in inside:
                    node = self._visit(child, depth + 1, wider)
                    if node:
                        nodes.append((child, node))
        if totals[BYTES] + totals[GPU_BYTES] - before[BYTES] - before[GPU_BYTES] < self._least_to_remember():
            return None
        self._paths += 1
        edges = edges_from(thing) if nodes else {}
        for child, node in nodes:
            edge = edges.get(id(child)) or ("inner", node[2])
            if edge[0] == "attrs":
                children.update({("attr", key): value for (how, key), value in node[3].items() if how == "key"})
            else:
                children.setdefault(edge, node)
        return self._since(before), length_of(thing) or 0, name_of(type(thing)), children

    def _visit_many(self, entries: list[tuple[Any, float]], depth: int, breadth: int) -> dict[Edge, Node]:
        """The entries of a long collection share one path, whose parts are told from the last few of them."""
        kind = type(entries[-1][0])
        alike = [index for index, (entry, _) in enumerate(entries) if type(entry) is kind]
        if self._kinds[id(kind)].role != "plain" or len(alike) < 2 * MOST_EXAMINED or breadth > MAX_NAMED_ITEMS:
            self._sweep(entries, breadth)
            return {}
        whole = sum(entries[index][1] for index in alike)
        examined = [entries.pop(index)[0] for index in reversed(alike[-MOST_EXAMINED:])]
        nodes = [node for node in (self._visit(entry, depth + 1, breadth * len(alike)) for entry in examined) if node]
        # Each of those was counted once, so the others stand for the rest.
        others = sum(weight for entry, weight in entries if type(entry) is kind)
        scale = (whole - MOST_EXAMINED) / others
        self._sweep([(entry, weight * scale if type(entry) is kind else weight) for entry, weight in entries], breadth)
        return {("each", name_of(kind)): summed(nodes, whole / MOST_EXAMINED)} if nodes else {}

    def _sweep(self, pending: list[tuple[Any, float]], breadth: int = 1) -> None:
        """Count all that these reach, without keeping paths. It goes level by level, so that a level can be sampled."""
        levels = 0
        while pending:
            level, pending = thinned(pending, WIDEST // breadth) if self.is_large else pending, []
            for thing, weight in level:
                inside, stride = self._open(thing, weight)
                if inside:
                    pending += with_weights(inside, weight * stride, self._unshared)
            levels += 1
            if self.is_large and levels > LONGEST_CHAIN:
                self.has_cut_chain = True
                return

    def _open(self, thing: Any, weight: float) -> tuple[list[Any], float]:
        """Count the object. Return the new objects that it leads to, and how many each of those stands for."""
        role, size, header, collection, opaque, family = self._kinds[id(type(thing))]
        totals = self.totals
        totals[OBJECTS] += weight
        totals[BYTES] += weight * ((size(thing) + header + _ALIGNMENT - 1) & -_ALIGNMENT)
        if role == "atom":
            return [], 1
        totals[OPAQUE] += weight * opaque
        if collection is not None and collection.__len__(thing) > SAMPLE:
            inside, stride = sample(thing, collection)
            inside = self._claimed(inside)
            self._unshared |= find_unshared(inside, self.seen)
            return inside, stride
        if role == "function":
            inside = [*closure_of(thing).values(), *filter(gc.is_tracked, referents(thing))]
            inside += [thing.__defaults__, thing.__kwdefaults__]
        elif role == "numpy":
            return self._open_numpy(thing, weight)
        else:
            inside = referents(thing)
            if collection is dict:
                # The collector skips keys that are strings. In a library's short dict they are mostly names.
                if not self._in_libraries or len(inside) >= MAX_NAMED_ITEMS:
                    inside += dict.keys(thing)
            # The thread keeps its value, so the collector does not show that here.
            elif type(thing) is contextvars.ContextVar:
                inside.append(thing.get(None))
            elif type(thing) is types.GeneratorType:
                inside[:0] = locals_of(thing).values()
            elif role == "class":
                # An extension may never have finished making the class.
                inside = list((members_of(thing) or {}).values())
            elif role == "file":
                totals[DESCRIPTORS] += weight * arrays.is_open(thing)
            elif role == "mmap":
                totals[MAPPED] += weight * arrays.mapped_size(thing)
            elif family:
                self._count_array(thing, family, weight)
            # This is an extension's own collection, such as an XML element.
            elif opaque and len(inside) > MOST_UNSAMPLED:
                picked, stride = sample(inside, list)
                del inside  # It would count as a referrer of each.
                return self._claimed(picked), stride
        return self._claimed(inside), 1

    def _open_numpy(self, array: Any, weight: float) -> tuple[list[Any], float]:
        totals, base, size = self.totals, arrays.numpy_field(array, "base"), arrays.numpy_field(array, "nbytes")
        totals[ARRAYS] += weight
        totals[SHOWN] += weight * size
        if self.shapes is not None:
            self.shapes[arrays.shape_of(array, arrays.NUMPY)] += 1
        if base is not None:
            inside = self._claimed([base])
            if inside and self._kinds[id(type(base))].role == "numpy":  # The base is reached only through this view.
                del base  # The variable would count as a reference to it.
                share = with_weights(inside, weight, self._unshared)[0][1]
                totals[ARRAYS] -= share
                totals[SHOWN] -= share * arrays.numpy_field(inside[0], "nbytes")
            return inside, 1
        totals[BUFFERS] += weight * size
        totals[UNTOUCHED] += weight * arrays.untouched_in_numpy(array, size)
        if arrays.numpy_field(array, "dtype").kind != "O":
            return [], 1
        stride = arrays.numpy_field(array, "size") // SAMPLE | 1
        return self._claimed(
            list(arrays.numpy_field(array, "flat")[::stride].view(sys.modules["numpy"].ndarray))
        ), stride

    def _count_array(self, array: Any, family: Arrays, weight: float) -> None:
        totals, buffer = self.totals, arrays.buffer_of(array, family)
        totals[ARRAYS] += weight
        totals[BYTES] += weight * arrays.TENSOR_BYTES
        if self.shapes is not None:
            self.shapes[arrays.shape_of(array, family)] += 1
        if buffer is None:
            totals[OPAQUE] += weight
        else:
            totals[SHOWN] += weight * buffer.shown
            totals[BUFFERS] += self._count_buffer(buffer, weight)
        for gradient in family.kept_gradient(array):
            size = self._count_buffer(arrays.buffer_of(gradient, family), weight)
            totals[BUFFERS] += size
            totals[SHOWN] += size
        node = family.graph_of(array)
        if node is not None:
            self._count_graph(node, family, weight)

    def _count_buffer(self, buffer: Buffer | None, weight: float) -> float:
        if buffer is None or (buffer.address and not self.seen.claim(buffer.address)):
            return 0
        copies = max(1.0, weight / buffer.sharers)
        size = buffer.size * copies
        self.totals[DESCRIPTORS] += copies * buffer.keeps_file_open
        self.totals[UNTOUCHED] += copies * arrays.untouched(buffer.data, buffer.size)
        self.totals[GPU_BYTES if buffer.on_gpu else BYTES] += size
        return size

    def _count_graph(self, newest: Any, family: Arrays, weight: float) -> None:
        before, pending, count = tuple(self.totals), collections.deque([newest]), 0
        most = max(FEWEST_GRAPH_NODES, MAX_GRAPH_NODES - len(self._graph_nodes) // 2)
        while pending and count < most:
            node = pending.popleft()
            if node in self._graph_nodes:
                continue
            self._graph_nodes.add(node)
            count += 1
            for saved in (*family.saved_by(node), *family.leaves_of(node)):
                self._count_buffer(arrays.buffer_of(saved, family), weight)
            pending.extend(family.nodes_before(node))
        self._visits += count
        self.totals[GRAPH_NODES] += weight * count
        self.totals[BYTES] += weight * count * arrays.GRAPH_NODE_BYTES
        walked = self._since(before)
        self.totals[GRAPH_BYTES] += walked[BYTES] + walked[GPU_BYTES]
        if pending:
            # The rest is taken to go back to the first node that was made, at the same density.
            reached, number = min(map(family.number_of, pending)), family.number_of(newest)
            rest = reached / (number - reached) if reached < number else 0
            for index, amount in enumerate(self._since(before)):
                self.totals[index] += rest * amount
