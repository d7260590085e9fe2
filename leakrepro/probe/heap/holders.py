"""Put a growing holder into the words and totals that the record keeps."""

from __future__ import annotations

import collections
import itertools
import sys
import types
from typing import Any, Sequence

from ..channel import plain_text
from ..interpreter.objects import (
    Edge,
    LruCache,
    attributes_of,
    bases_of,
    entries_of,
    is_a,
    length_of,
    module_of,
    name_of,
)
from ..program import roots
from ..program.files import FOLDERS, installed, is_framework_file, is_library_file, is_user_file
from .arrays import family_of
from .growth import Grower, link_of
from .kinds import classify
from .nodes import totals_of

_maxlen_of = vars(collections.deque)["maxlen"].__get__
_QUEUES = {("queue", "Queue"): "maxsize", ("asyncio.queues", "Queue"): "_maxsize"}
MOST_SIBLINGS = 1000
MOST_KEEPERS = 24
_COMMON_BASE_MODULES = ("builtins", "abc", "collections.abc", "typing")  # Many classes have a base from these modules.
_WRAPPERS = ("functools", "itertools")  # Their objects are not to blame for what grows inside something that they wrap.


def describe(grower: Grower, running: roots.Running) -> dict[str, Any]:
    root, edges = grower.root, grower.edges
    resolved = roots.resolve_path(roots.variables_at(root, running), edges, MOST_SIBLINGS)
    things = resolved[0] if resolved else []
    named = [index for index, edge in enumerate(edges) if index == 0 or edge[0] in ("attr", "cell", "local")]
    owners = [_code_file(thing) or roots.file_of(module_of(type(thing))) for thing in things[:-1]]
    own = [index for index in named if index == 0 or (owners and is_user_file(owners[index - 1]))]
    files = [path for path in dict.fromkeys([*reversed(owners), root.file]) if is_user_file(path)]
    keepers, is_foreign = _keepers(root, edges, things), _is_foreign(root, edges, things)
    return {
        "path": plain_text(roots.spell_path(root, edges, things), 300),
        "names": [plain_text(edges[index][1], 100) for index in dict.fromkeys([named[-1], own[-1]])],
        "function": plain_text(root.name, 100) if root.first_line > 0 else None,
        "file": plain_text(root.file, 1000),
        "own_files": [plain_text(path, 1000) for path in files],
        "kind": plain_text(grower.after[2], 100),
        "entry_kind": plain_text(_entry_kind(things[-1]), 100) if things else "",
        "link": plain_text(link_of(grower), 100),
        "is_foreign": is_foreign,
        "in_extension": any(classify(type(thing)).opaque for thing in things[:-1]),
        "owner": plain_text(_owner(things, is_foreign), 200),
        "cached": plain_text(_cached_function(things), 100),
        "keepers": [plain_text(name, 200) for name in keepers[:MOST_KEEPERS]],
        "fill": _fill(resolved),
        "before": totals_of(*grower.before[:2]),
        "after": totals_of(*grower.after[:2]),
    }


def library_files_of(grower: Grower, running: roots.Running) -> list[str]:
    """Return the files where a library may add to the holder: its module, and those of the nearest classes."""
    resolved = roots.resolve_path(roots.variables_at(grower.root, running), grower.edges, 1)
    kinds = [_class_of(thing) for thing in (resolved[0] if resolved else []) if family_of(type(thing)) is None]
    homes = [[roots.file_of(module_of(base)) for base in bases_of(kind)] for kind in kinds]
    nearest = [paths for paths in [[grower.root.file], *homes] if any(map(is_library_file, paths))][-2:]
    return [path for paths in nearest for path in paths if is_library_file(path)]


def _cached_function(things: Sequence[Any]) -> str:
    """Return the function's name, if the holder is the cache around a function."""
    caches = [thing for thing in things if type(thing) is LruCache]
    name = attributes_of(caches[-1]).get("__name__") if caches else ""
    return name if type(name) is str else ""


def _entry_kind(holder: Any) -> str:
    for entry in entries_of(holder, stop=1):
        return str(name_of(type(entry)))
    return ""


def _code_file(thing: Any) -> str:
    return thing.gi_code.co_filename if type(thing) is types.GeneratorType else ""


def _class_of(thing: Any) -> type:
    return thing if is_a(thing, type) else type(thing)


def _full_name(kind: type) -> str:
    return f"{module_of(kind)}.{name_of(kind)}"


def _is_foreign(root: roots.Root, edges: Sequence[Edge], things: Sequence[Any]) -> bool:
    """Whether the holder belongs to a library, so that the user cannot simply stop adding to it."""
    owners = [thing for thing, edge in zip(things, edges[1:]) if edge[0] in ("attr", "inner", "local")]
    homes = [_code_file(owner) or roots.file_of(module_of(_class_of(owner))) for owner in owners]
    home = next(filter(None, reversed(homes)), root.file)
    return is_library_file(home) or (bool(home) and not is_user_file(home) and not is_user_file(root.file))


def _owner(things: Sequence[Any], is_foreign: bool) -> str:
    """Name the innermost class on the path that is the user's or a library's, or else a framework's or Python's."""
    kinds = [_class_of(thing) for thing in reversed(things) if family_of(type(thing)) is None]
    homes = [(kind, roots.file_of(module_of(kind))) for kind in kinds if not module_of(kind).startswith("collections")]
    if is_foreign:
        homes = list(itertools.takewhile(lambda pair: not is_user_file(pair[1]), homes))
    best = [
        kind for kind, home in homes if is_user_file(home) or (is_library_file(home) and not is_framework_file(home))
    ]
    return next(map(_full_name, (*best, *(kind for kind, home in homes if home))), "")


def _keepers(root: roots.Root, edges: Sequence[Edge], things: Sequence[Any]) -> list[str]:
    """Return the names that advice is looked up by, innermost first: `module.Class.attribute` or `module.Class`."""
    names = []
    for index in reversed(range(len(things))):
        attribute = f".{edges[index + 1][1]}" if index + 1 < len(edges) and edges[index + 1][0] == "attr" else ""
        names += _makers_of(things[index])
        is_far_from_holder = index < len(things) - 2
        if is_far_from_holder and module_of(type(things[index])) in _WRAPPERS:
            continue
        for base in bases_of(_class_of(things[index])):
            if module_of(base) not in _COMMON_BASE_MODULES and not roots.is_own_module(module_of(base)):
                names.append(_full_name(base) + attribute)
    if root.name and not is_user_file(root.file):
        names.append(f"{_module_at(root.file) if root.first_line else root.name}.{edges[0][1]}")
    return list(dict.fromkeys(names))


def _makers_of(thing: Any) -> list[str]:
    """For a generator that is not the user's, name the function that returned it, such as `Executor.map`."""
    path = _code_file(thing)
    if not path or is_user_file(path):
        return []
    return [f"{_module_at(path)}.{thing.__qualname__.partition('.<locals>')[0]}"]


def _module_at(path: str) -> str:
    place = installed.place_of(path)
    inside = place.inside if place else path.replace(FOLDERS.standard_library, "")
    return inside[: -len(".py")].replace("/", ".")


def _fill(resolved: Sequence[Sequence[Any]]) -> dict[str, int] | None:
    """Return how many entries the holder has and can have, if its type enforces a limit."""
    fills = [_fill_of(things) for things in resolved]
    if not fills or None in fills:
        return None
    entries, capacity = map(sum, zip(*filter(None, fills)))
    return {"entries": entries, "capacity": capacity}


def _fill_of(things: Sequence[Any]) -> tuple[int, int] | None:
    holder = things[-1]
    if is_a(holder, collections.deque) and (_maxlen_of(holder) or 0) > 0:
        return length_of(holder) or 0, _maxlen_of(holder)
    for owner in things[-2:]:
        if type(owner) is LruCache:
            state = LruCache.cache_info(owner)
            return (state.currsize, state.maxsize) if state.maxsize else None
    for (module, name), attribute in _QUEUES.items():
        queue = attributes_of(sys.modules.get(module)).get(name)
        if queue and len(things) > 1 and is_a(things[-2], queue):
            capacity = attributes_of(things[-2]).get(attribute)
            return (length_of(holder) or 0, capacity) if type(capacity) is int and capacity > 0 else None
    return None
