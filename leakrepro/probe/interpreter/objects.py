"""Read live objects without running any of their code: no property, __getattr__, __len__, __hash__ or __repr__."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import itertools
import types
from typing import Any, Iterator, Tuple

from .frames import variable_of, variables_of
from .references import is_filled, referents

# One move from an object to another: ("attr", name), ("key", key), ("entry", position), ("item", position),
# ("cell", name), ("local", name) of a generator, ("value", None) of a context variable, ("inner", type name) for a
# reference that has no name, or ("each", type name) for all of a collection's entries of that type.
Edge = Tuple[str, Any]

COLLECTIONS = (dict, list, tuple, set, frozenset, collections.deque)
MISSING = object()
LruCache: Any = type(functools.lru_cache(maxsize=1)(len))
Tee: Any = type(itertools.tee(())[0])
TEE_BLOCK: Edge = ("inner", "_tee_dataobject")  # from a tee to its first block of saved items, and on to each next one
_LONGEST_KEY = 60
_SHORT = 400  # A list or a tuple of up to this length is checked for empty slots all at once.
_BATCH = 32  # A longer one is checked this many slots at a time.

# These use the descriptors of `type` itself, which a metaclass cannot override.
_mro_of = type.__dict__["__mro__"].__get__
name_of = type.__dict__["__name__"].__get__
flags_of = type.__dict__["__flags__"].__get__
members_of = type.__dict__["__dict__"].__get__


def bases_of(kind: type) -> Any:
    """Return the method resolution order. It is empty if an extension never finished making the type."""
    return _mro_of(kind) or ()


def is_a(thing: Any, kind: Any) -> bool:
    """Like isinstance, which cannot be used since it would ask the object for its __class__."""
    return issubclass(type(thing), kind)


def module_of(kind: type) -> str:
    try:
        module = type.__dict__["__module__"].__get__(kind)
    except AttributeError:
        return ""
    return module if type(module) is str else ""


def collection_base(kind: type) -> Any:
    return next((base for base in COLLECTIONS if issubclass(kind, base)), None)


def length_of(thing: Any) -> int | None:
    base = collection_base(type(thing))
    return base.__len__(thing) if base else None


def entries_of(collection: Any, start: int = 0, stop: int | None = None, step: int = 1) -> Iterator[Any]:
    """Iterate over a slice of it. A dict gives its values, an empty slot gives None, and other objects give nothing."""
    base = collection_base(type(collection))
    if base is list or base is tuple:
        length = base.__len__(collection)
        positions = range(length)[start:stop:step]
        is_read_whole = type(collection) is base and len(positions) > 1 and length <= _SHORT
        if not (is_read_whole and len(referents(collection)) == length):
            # Reading by position leaves the other entries' pages alone, which matters since forked workers share them.
            # The batches are read lazily, by built-in iterators.
            batches = map(slice, range(0, len(positions), _BATCH), itertools.count(_BATCH, _BATCH))
            read = functools.partial(_entries_at, collection, base)
            return itertools.chain.from_iterable(map(read, map(positions.__getitem__, batches)))
    if base is None:
        return iter(())
    entries = dict.values(collection) if base is dict else base.__iter__(collection)
    return itertools.islice(entries, start, stop, step)


def _entries_at(sequence: Any, base: Any, positions: range) -> list[Any]:
    try:
        return [base.__getitem__(sequence, at) if is_filled(sequence, base, at) else None for at in positions]
    except IndexError:  # Another thread has shortened it.
        return []


def saved_by_tee(tee: Any) -> int:
    """About how many items itertools.tee keeps for this copy. The count rises by at least one with each."""
    count, blocks = 0, [tee]
    while blocks:
        inside = referents(blocks[-1])  # The next block is the last of them.
        count += len(inside)
        blocks = [thing for thing in inside[-1:] if name_of(type(thing)) == TEE_BLOCK[1]]
    return count


def attributes_of(thing: Any) -> Any:
    """Return the mapping that holds its attributes, or an empty one."""
    if is_a(thing, type):
        return members_of(thing)
    for base in bases_of(type(thing)):
        descriptor = members_of(base).get("__dict__")
        if type(descriptor) in (types.GetSetDescriptorType, types.MemberDescriptorType):
            with contextlib.suppress(AttributeError, TypeError):
                found = descriptor.__get__(thing)
                return found if is_a(found, dict) else {}
    return {}


def slots_of(thing: Any) -> dict[str, Any]:
    """Return the values of its slots, and of the similar fields that built-in types have."""
    fields = {}
    for base in bases_of(type(thing)):
        for name, descriptor in list(members_of(base).items()):
            if type(descriptor) is types.MemberDescriptorType and name not in ("__dict__", "__weakref__"):
                with contextlib.suppress(AttributeError, TypeError):
                    fields[name] = descriptor.__get__(thing)
    if type(thing) is types.FunctionType:
        fields.update(__defaults__=thing.__defaults__, __kwdefaults__=thing.__kwdefaults__)
    return fields


def closure_of(function: Any) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            variables[name] = cell.cell_contents
    return variables


def locals_of(thing: Any) -> dict[str, Any]:
    """Return a generator's variables. The collector shows them without names, and not at all while it runs."""
    frame = thing.gi_frame if type(thing) is types.GeneratorType else None
    return variables_of(frame) if frame else {}


def _entries(mapping: Any) -> list[tuple[Any, Any]]:
    return list(dict.items(mapping) if is_a(mapping, dict) else mapping.items())


def edges_from(owner: Any) -> dict[int, Edge]:
    """Return its named edges, by the id of the object that each leads to. Its own __dict__ is ("attrs", None)."""
    edges: dict[int, Edge] = {}
    base = collection_base(type(owner))
    if base is dict:
        for position, (key, value) in enumerate(_entries(owner)):
            named = (type(key) is str and len(key) <= _LONGEST_KEY) or type(key) is int
            edges.setdefault(id(value), ("key", key) if named else ("entry", position))
    elif base in (list, tuple, collections.deque):
        edges = {id(item): ("item", position) for position, item in enumerate(list(entries_of(owner)))}
    if type(owner) is types.FunctionType:
        edges.update({id(value): ("cell", name) for name, value in closure_of(owner).items()})
    edges.update({id(value): ("local", name) for name, value in locals_of(owner).items()})
    if type(owner) is contextvars.ContextVar:
        edges[id(owner.get(MISSING))] = ("value", None)
    if type(owner) is not base:
        attributes = attributes_of(owner)
        named_values = [*slots_of(owner).items(), *_entries(attributes)]
        edges.update({id(value): ("attr", name) for name, value in named_values if type(name) is str})
        if attributes:
            edges[id(attributes)] = ("attrs", None)
    return edges


def follow(owner: Any, edge: Edge) -> Any:
    """Return the object that the edge leads to, or MISSING if the edge is gone."""
    kind, key = edge
    base = collection_base(type(owner))
    if kind == "attr":
        attributes = attributes_of(owner)
        found = dict.get(attributes, key, MISSING) if is_a(attributes, dict) else attributes.get(key, MISSING)
        return slots_of(owner).get(key, MISSING) if found is MISSING else found
    if kind == "key" and base is dict:
        return dict.get(owner, key, MISSING)
    if kind in ("entry", "item"):
        return next(entries_of(owner, key, key + 1), MISSING)
    if kind == "each":
        return next(entries_named(owner, key), MISSING)
    if kind == "cell" and type(owner) is types.FunctionType:
        return closure_of(owner).get(key, MISSING)
    if kind == "local":
        return locals_of(owner).get(key, MISSING)
    if kind == "value" and type(owner) is contextvars.ContextVar:
        return owner.get(MISSING)
    if kind == "inner":
        named = edges_from(owner)
        unnamed = (inner for inner in referents(owner) if id(inner) not in named)
        return next((inner for inner in unnamed if name_of(type(inner)) == key), MISSING)
    return MISSING


def value_of(frame: types.FrameType, names: tuple[str, ...]) -> Any:
    """Return what a name such as `args.steps` stands for in that frame."""
    value = variable_of(frame, names[0])
    for name in names[1:]:
        value = follow(value, ("attr", name))
    return value


def entries_named(collection: Any, type_name: str) -> Iterator[Any]:
    return (entry for entry in entries_of(collection) if name_of(type(entry)) == type_name)


def spell(edge: Edge) -> str:
    """Return the edge as it is written in a path, such as `.name` or `[3]`."""
    kind, key = edge
    if kind in ("key", "item"):
        return f"[{key!r}]"
    if kind == "value":
        return ".get()"
    if kind in ("entry", "each"):
        return "[*]" if kind == "each" else "[...]"
    return {"attr": f".{key}", "cell": f".<closure>.{key}", "local": f".<locals>.{key}", "inner": f".<{key}>"}[kind]
