"""Sort what no variable reaches: garbage, found without collecting it, and what native code keeps alive."""

from __future__ import annotations

import collections
import gc
import types
import weakref
from typing import Any

from ..channel import plain_text
from ..cpython import variables_of
from ..files import is_user_file
from ..objects import collection_base, edges_from, flags_of, module_of, name_of
from . import roots
from .arrays import family_of
from .census import Census
from .nodes import BYTES, GPU_BYTES, totals_of
from .references import trial_deletion

MAX_CANDIDATES = 200_000
_CYCLE_SEARCH = 2000
_KINDS, _WEIGHED, _SHAPES = 12, 100, 3
_HEAP_TYPE = 1 << 9  # the flag of a class whose instances count as references to it


def sort_unreached(census: Census, makers: dict[str, weakref.ref[Any]]) -> dict[str, Any]:
    """Call it once the census has been through every module. Empty if too much is left to sort through.

    `makers` gets the class, or the code, of each kind that is kept from outside, and of the commonest cycle.
    """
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
    for thing in cycle[:1]:
        _note_maker(thing, makers)
    totals = census.total(list(garbage.values()))
    return {
        "garbage": {"bytes": round(totals[BYTES] + totals[GPU_BYTES]), "objects": len(garbage), "cycle": _links(cycle)},
        "anchored": _by_kind([by_id[address] for address in alive], census, makers),
    }


def _by_kind(anchored: list[Any], census: Census, makers: dict[str, weakref.ref[Any]]) -> list[dict[str, Any]]:
    """The commonest kinds, each weighed by a sample."""
    groups, examples = collections.defaultdict(list), {}
    for thing in anchored:
        known_by = _known_by(thing)
        key = _file_of(known_by), _name_of(known_by)
        groups[key].append(thing)
        examples[key] = known_by
    kinds = []
    commonest = sorted(groups.items(), key=lambda item: -len(item[1]))[:_KINDS]
    # Arrays come last, so that they count for whatever keeps them.
    for (path, name), group in sorted(commonest, key=lambda item: family_of(type(item[1][0])) is not None):
        middle = max(0, len(group) - _WEIGHED) // 2  # neighbours, which share as much with each other as all do
        sample = group[middle : middle + _WEIGHED]
        shapes: collections.Counter[str] = collections.Counter()
        census.shapes = shapes
        totals = [total * len(group) / len(sample) for total in census.total(sample)]
        census.shapes = None
        kind = {"kind": plain_text(name, 100), "file": path if is_user_file(path) else ""}
        usual = [plain_text(shape, 100) for shape, _ in shapes.most_common(_SHAPES)]
        kinds.append({**kind, "contents": totals_of(totals, len(group)), "shapes": usual})
        _note_maker(examples[path, name], makers)
    return kinds


def _note_maker(thing: Any, makers: dict[str, weakref.ref[Any]]) -> None:
    maker = thing.__code__ if type(thing) is types.FunctionType else type(thing)
    if type(maker) is types.CodeType or flags_of(maker) & _HEAP_TYPE:
        makers[plain_text(_name_of(thing), 100)] = weakref.ref(maker)


def _known_by(thing: Any) -> Any:
    """A table with one callback in it, such as a tensor's hooks, goes by that callback."""
    if collection_base(type(thing)) is dict and dict.__len__(thing) == 1:
        thing = next((value for value in dict.values(thing) if callable(value)), thing)
    return thing.__func__ if type(thing) is types.MethodType else thing


def _file_of(thing: Any) -> str:
    if type(thing) is types.FunctionType:
        return thing.__code__.co_filename
    return thing.f_code.co_filename if type(thing) is types.FrameType else roots.file_of(module_of(type(thing)))


def _name_of(thing: Any) -> str:
    if type(thing) is types.FunctionType:
        return f"{thing.__name__}()"
    return f"{thing.f_code.co_name}()" if type(thing) is types.FrameType else str(name_of(type(thing)))


def _commonest_cycle(garbage: dict[int, Any]) -> list[Any]:
    """Through the user's own objects, if there is one."""
    groups = collections.defaultdict(list)
    for thing in garbage.values():
        groups[_file_of(thing), _name_of(thing)].append(thing)
    ranked = sorted(groups, key=lambda key: (not key[0], not (key[0] and is_user_file(key[0])), -len(groups[key])))
    for key in ranked[:8]:
        cycle = _cycle_through(groups[key][0], garbage)
        if cycle:
            return cycle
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
