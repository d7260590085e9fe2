"""Sort what no variable reaches: garbage, found without collecting it, and what native code keeps alive."""

from __future__ import annotations

import collections
import gc
import types
from typing import Any

from ..channel import plain_text
from ..cpython import variables_of
from ..files import is_user_file
from ..objects import edges_from, module_of, name_of
from . import roots
from .census import BYTES, GPU_BYTES, Census
from .holders import totals_of
from .references import trial_deletion

MAX_CANDIDATES = 200_000
_CYCLE_SEARCH = 2000
_KINDS, _WEIGHED = 12, 100


def sort_unreached(census: Census) -> dict[str, Any]:
    """Call it once the census has been through every module. Empty if too much is left to sort through."""
    everything = gc.get_objects()
    unreached: list[Any] = []
    while everything:  # shrinking it first leaves malloc's threshold for mapping where it was
        if id(everything[-1]) not in census.seen:
            unreached.append(everything[-1])
        everything.pop()
    if len(unreached) > MAX_CANDIDATES:
        return {}
    unreferenced, alive = trial_deletion(unreached)
    by_id = dict(zip(map(id, unreached), unreached))
    garbage = {address: thing for address, thing in by_id.items() if address in unreferenced}
    cycle = _commonest_cycle(garbage)
    totals = census.total(list(garbage.values()))
    return {
        "garbage": {"bytes": round(totals[BYTES] + totals[GPU_BYTES]), "objects": len(garbage), "cycle": cycle},
        "anchored": _by_kind([by_id[address] for address in alive], census),
    }


def _by_kind(anchored: list[Any], census: Census) -> list[dict[str, Any]]:
    """The commonest kinds, each weighed by a sample."""
    groups = collections.defaultdict(list)
    for thing in anchored:
        known_by = thing.__func__ if type(thing) is types.MethodType else thing
        groups[_file_of(known_by), _name_of(known_by)].append(thing)
    kinds = []
    for (path, name), group in sorted(groups.items(), key=lambda item: -len(item[1]))[:_KINDS]:
        sample = group[:: len(group) // _WEIGHED + 1]
        totals = [total * len(group) / len(sample) for total in census.total(sample)]
        contents = totals_of(totals, len(group))
        kinds.append({"kind": plain_text(name, 100), "file": path if is_user_file(path) else "", "contents": contents})
    return kinds


def _file_of(thing: Any) -> str:
    if type(thing) is types.FunctionType:
        return thing.__code__.co_filename
    return thing.f_code.co_filename if type(thing) is types.FrameType else roots.file_of(module_of(type(thing)))


def _name_of(thing: Any) -> str:
    if type(thing) is types.FunctionType:
        return f"{thing.__name__}()"
    return f"{thing.f_code.co_name}()" if type(thing) is types.FrameType else str(name_of(type(thing)))


def _commonest_cycle(garbage: dict[int, Any]) -> list[dict[str, str]]:
    """Through the user's own objects, if there is one."""
    groups = collections.defaultdict(list)
    for thing in garbage.values():
        groups[_file_of(thing), _name_of(thing)].append(thing)
    ranked = sorted(groups, key=lambda key: (not key[0], not (key[0] and is_user_file(key[0])), -len(groups[key])))
    for key in ranked[:8]:
        cycle = _cycle_through(groups[key][0], garbage)
        if cycle:
            return _links(cycle)
    return []


def _cycle_through(start: Any, garbage: dict[int, Any]) -> list[Any]:
    pending, seen = collections.deque([[start]]), {id(start)}
    while pending and len(seen) < _CYCLE_SEARCH:
        path = pending.popleft()
        for inner in gc.get_referents(path[-1]):
            if inner is start:
                return path
            if id(inner) in garbage and id(inner) not in seen:
                seen.add(id(inner))
                pending.append([*path, inner])
    return []


def _links(cycle: list[Any]) -> list[dict[str, str]]:
    """Each object that is not a bare container, and the attribute or variable by which it leads on."""
    links = []
    for index, thing in enumerate(cycle):
        path = _file_of(thing)
        if path:
            onward = [id(cycle[(index + ahead) % len(cycle)]) for ahead in (1, 2, 3)]
            if type(thing) is types.FrameType:
                names = {id(value): name for name, value in variables_of(thing).items()}
            else:
                names = {key: name for key, (how, name) in edges_from(thing).items() if how in ("attr", "cell")}
            name = next((names[address] for address in onward if address in names), "")
            links.append({"owner": _name_of(thing), "name": name, "file": path if is_user_file(path) else ""})
    return links[:8]
