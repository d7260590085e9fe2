"""Find which variable keeps each of the recorder's blocks.

This is a census that remembers how it came to each object, where the usual one adds up sizes. It goes level by level,
so each block gets its shortest path. A *trail* describes that path, and refers to none of the program's objects.
"""

from __future__ import annotations

import array
import collections
import contextvars
import itertools
import types
import weakref
from typing import Any, Callable, NamedTuple, Sequence, Tuple

from ..channel import plain_text
from ..frameworks.base import Arrays, Buffer
from ..interpreter.objects import (
    Edge,
    LruCache,
    attributes_of,
    collection_base,
    edges_from,
    entries_of,
    is_a,
    length_of,
    module_of,
    name_of,
)
from ..interpreter.references import referents
from ..program import roots
from ..recorder.periods import Periods
from .census import MAX_NAMED_ITEMS, Census, TooLarge, Variables
from .kinds import Kind
from .sampling import stride_for

MOST_ENTRIES = 20_000  # Of a longer collection, about this many entries are walked.
MOST_STEPS = 14  # A longer path is cut off here.
_BATCH = 5000
_basic_size_of = type.__dict__["__basicsize__"].__get__
_maxlen_of = vars(collections.deque)["maxlen"].__get__
# A string is shorter than its type says, and a weak reference points to what it does not keep.
_WITHOUT_FIELDS: Any = (str, weakref.ref, *weakref.ProxyTypes)


class Step(NamedTuple):
    """One object on a path."""

    path: str  # as a person would write it
    name: str  # of the last variable or attribute in the path
    file: str  # where that variable is, or the class that has that attribute
    kind: str = "value"  # or, for what can grow, "dict", "sequence" or "lru_cache"
    entries: int = 0
    capacity: int | None = None
    hits: int = 0  # of an lru_cache
    is_method: bool = False  # The lru_cache is around a method, so it keeps each `self`.
    root: roots.Root | None = None  # where the path begins, if this is its first step


Trail = Tuple[Step, ...]


class _Place(NamedTuple):
    root: roots.Root
    edges: tuple[Edge, ...]
    things: tuple[Any, ...]
    trail: Trail
    is_namespace: bool = False  # The object is the __dict__ of the last of `things`.
    is_final: bool = False  # Whatever lies beyond it gets the same trail.


class TrailFinder(Census):
    """Call `of_script`, `of_root` or `of_libraries` to say where to begin, and then `walk`."""

    def __init__(self, periods: Periods, modules: list[tuple[roots.Root, dict[str, Any]]]) -> None:
        super().__init__(bool, modules, is_large=True)
        self._periods = periods
        self.has_stopped_early = False
        # Objects of those modules' classes are not entered, and nor are those variables.
        self.avoids_module: Callable[[str], bool] = lambda module: False
        self.avoids_variable: Callable[[roots.Root, str], bool] = lambda root, name: False
        self.avoided: list[Any] = []  # those that were met in the libraries, for a later walk to begin at
        self._avoided_kinds: set[int] = set()
        self._things: list[Any] = []
        self._parents = array.array("q")  # an index into `_things`, or -1 for a variable
        self._places: dict[int, _Place] = {}
        self._alike: dict[tuple[int, Edge, int], _Place] = {}
        self._edges: dict[int, dict[int, Edge]] = {}
        self._buffers: list[tuple[int, int]] = []
        self._index = 0

    def walk(self, wanted: set[int]) -> dict[int, Trail]:
        """Return the trail of each wanted block that is reached, by its address. Nothing is reached twice."""
        found: dict[int, int] = {}
        done, is_full = 0, False
        while done < len(self._things):
            batch = self._things[done : done + _BATCH]
            try:
                if not is_full:
                    self._open_all(batch, done)
            except TooLarge:
                is_full = self.has_stopped_early = True
            for index, block, is_field in self._periods.match(array.array("Q", map(id, batch)), _field_sizes(batch)):
                if block in wanted and not (is_field and block in found):
                    found[block] = done + index
            done += len(batch)
        for index, block in self._buffers:
            if block in wanted:
                found.setdefault(block, index)
        return {block: self._place_of(index).trail for block, index in found.items()}

    def release(self) -> None:
        """Drop the references to the program's objects, apart from `avoided`. Call it after every walk."""
        for kept in (self._things, self._places, self._alike, self._edges, self._buffers, self._kinds):
            kept.clear()
        self._graph_nodes.clear()
        self._avoided_kinds.clear()
        del self._parents[:]
        self._visits = self._next_check = 0

    def _open_all(self, batch: list[Any], first: int) -> None:
        """Queue the new objects that these lead to. Most edges lead to few objects, so repeats are dropped in bulk."""
        kinds = self._kinds
        inside: list[Any] = []
        parents: list[int] = []
        for index, thing in enumerate(batch, first):
            role, _, _, base, _, _ = kinds[id(type(thing))]
            if role == "atom":
                continue
            if base is not None and base.__len__(thing) > MOST_ENTRIES:
                found = _some_entries(thing, base)
            elif base is dict:
                found = [*referents(thing), *dict.keys(thing)]
            elif base or _is_ordinary(thing, role):
                found = referents(thing)
            else:
                self._index = index
                claimed = self._open(thing, 1.0)[0]
                self._things += claimed
                self._parents.extend([index] * len(claimed))
                continue
            inside += found
            parents += [index] * len(found)
        addresses = list(map(id, inside))
        first_parents = dict(zip(reversed(addresses), reversed(parents)))
        claimed = self._claimed(list(dict(zip(addresses, inside)).values()))
        self._things += claimed
        self._parents.extend(map(first_parents.__getitem__, map(id, claimed)))

    # ---- Where it differs from the usual census ----

    def _classify(self, kind: type) -> Kind:
        if not self.avoids_module(module_of(kind)):
            return super()._classify(kind)
        self._avoided_kinds.add(id(kind))
        return super()._classify(kind)._replace(role="skip")

    def _claimed(self, things: Sequence[Any]) -> list[Any]:
        claimed = super()._claimed(things)
        if self._in_libraries and self._avoided_kinds:
            self.avoided += itertools.compress(
                things, map(self._avoided_kinds.__contains__, map(id, map(type, things)))
            )
        return claimed

    def _claim_variables(self, root: roots.Root, variables: dict[str, Any], only_defined: bool = False) -> Variables:
        if not root.first_line and self.avoids_module(root.name):
            return []
        named = {name: value for name, value in list(variables.items()) if not self.avoids_variable(root, name)}
        return super()._claim_variables(root, named, only_defined)

    def _of_variables(self, root: roots.Root, named: Variables) -> None:
        for name, value in named:
            self._places[len(self._things)] = _Place(root, (("key", name),), (value,), ())
            self._things.append(value)
            self._parents.append(-1)

    def _count_array(self, array: Any, family: Arrays, weight: float) -> None:
        self._buffers.append((self._index, family.data_address(array)))
        super()._count_array(array, family, weight)

    def _count_buffer(self, buffer: Buffer | None, weight: float) -> float:
        """This also sees a tensor's gradient, and what its graph has saved."""
        if buffer is not None:
            self._buffers.append((self._index, buffer.data))
        return 0

    # ---- Paths ----

    def _place_of(self, index: int) -> _Place:
        below = []
        while index not in self._places:
            below.append(index)
            index = self._parents[index]
        place = self._places[index]
        if not place.trail:
            place = self._places[index] = _described(place)
        for index in reversed(below):
            place = self._places[index] = place if place.is_final else self._step_down(place, index)
        return place

    def _step_down(self, place: _Place, index: int) -> _Place:
        thing, parent = self._things[index], self._parents[index]
        owner, edge = self._things[parent], ("inner", name_of(type(thing)))
        if not place.is_namespace and (length_of(owner) or 0) > MAX_NAMED_ITEMS:
            if not is_a(owner, dict) or any(how == "each" for how, _ in place.edges):
                return place._replace(is_final=True)
            edge = ("each", edge[1])
        else:
            if parent not in self._edges:
                self._edges[parent] = edges_from(owner)
            edge = self._edges[parent].get(id(thing), edge)
        if edge[0] == "attrs":
            return place._replace(is_namespace=True)
        if place.is_namespace:
            edge = ("attr", edge[1])
        key = (id(place.trail), edge, id(type(thing)))
        if key not in self._alike:
            self._alike[key] = _described(_Place(place.root, (*place.edges, edge), (*place.things, thing), place.trail))
        return self._alike[key]


def _is_ordinary(thing: Any, role: str) -> bool:
    """Whether the collector shows all that it refers to, in a form that can be named."""
    if role == "function":
        return not thing.__closure__
    return role == "plain" and type(thing) is not types.GeneratorType and type(thing) is not contextvars.ContextVar


def _some_entries(collection: Any, base: Any) -> list[Any]:
    stride = stride_for(base.__len__(collection), MOST_ENTRIES)
    if base is dict:
        return [*list(dict.values(collection))[::stride], *list(dict.keys(collection))[::stride]]
    return list(entries_of(collection, step=stride))


def _field_sizes(things: list[Any]) -> array.array[int]:
    kinds = list(map(type, things))
    numbers = list(map(id, kinds))  # Hashing a class could run its metaclass's code.
    sizes = {
        number: 0 if issubclass(kind, _WITHOUT_FIELDS) else _basic_size_of(kind)
        for number, kind in dict(zip(numbers, kinds)).items()
    }
    return array.array("I", map(sizes.__getitem__, numbers))


def _described(place: _Place) -> _Place:
    """Add a step for the place's last object to its trail."""
    thing, (how, key) = place.things[-1], place.edges[-1]
    path = plain_text(roots.spell_path(place.root, place.edges, place.things), 300)
    if not place.trail:
        step = Step(path, str(key), place.root.file, root=place.root)
    elif how == "attr":
        owner = place.things[-2]
        home = roots.file_of(module_of(owner if is_a(owner, type) else type(owner)))
        step = Step(path, str(key), home or place.trail[-1].file)
    else:
        step = Step(path, str(key) if how in ("cell", "local") else place.trail[-1].name, place.trail[-1].file)
    step = _with_contents(step, thing)
    is_final = step.kind == "lru_cache" or len(place.edges) >= MOST_STEPS
    return place._replace(trail=(*place.trail, step), is_final=is_final)


def _with_contents(step: Step, thing: Any) -> Step:
    if type(thing) is LruCache:
        state, function = LruCache.cache_info(thing), attributes_of(thing).get("__wrapped__")
        is_method = type(function) is types.FunctionType and function.__code__.co_varnames[:1] == ("self",)
        step = step._replace(kind="lru_cache", entries=state.currsize, capacity=state.maxsize)
        return step._replace(hits=state.hits, is_method=is_method)
    base = collection_base(type(thing))
    if base in (None, tuple, frozenset):
        return step
    capacity = _maxlen_of(thing) if base is collections.deque else None
    return step._replace(kind="dict" if base is dict else "sequence", entries=base.__len__(thing), capacity=capacity)
