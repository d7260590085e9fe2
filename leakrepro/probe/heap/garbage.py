"""Sort what no variable reaches: garbage, found without collecting it, and what native code keeps alive."""

from __future__ import annotations

import collections
import functools
import gc
import types
from typing import Any

from ..channel import plain_text
from ..interpreter.frames import CellType, variables_of
from ..interpreter.objects import collection_base, edges_from, module_of, name_of
from ..program import roots
from ..program.files import is_user_file
from .arrays import family_of
from .census import Census
from .cycles import main_cycle
from .nodes import BYTES, GPU_BYTES, totals_of
from .references import trial_deletion

MAX_CANDIDATES = 200_000
_KINDS, _WEIGHED, _SHAPES = 16, 100, 3


class Unreached:
    """Sorts the objects that no variable reaches. It remembers how many of each kind the last search found."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], int] = {}

    def sort(self, census: Census) -> dict[str, Any]:
        """Call this once the census has been through every module. The result is empty if too much is left."""
        everything = gc.get_objects()
        unreached: list[Any] = []
        # Freeing the list at its full size would move malloc's mmap threshold, so it is shrunk first.
        while everything:
            if id(everything[-1]) not in census.seen:
                unreached.append(everything[-1])
            everything.pop()
        return {} if len(unreached) > MAX_CANDIDATES else self._describe(unreached, census)

    def _describe(self, unreached: list[Any], census: Census) -> dict[str, Any]:
        """This is a method of its own because it has closure cells.

        If they existed during the listing, they would be in the list, and would keep all of it in a cycle.
        """
        unreferenced, alive = trial_deletion(unreached)
        by_id = dict(zip(map(id, unreached), unreached))
        garbage = {address: thing for address, thing in by_id.items() if address in unreferenced}
        described = _describe_garbage(garbage, census)
        # A cell is weighed with its function. One that has none is a variable of a running frame.
        anchored = [by_id[address] for address in alive if type(by_id[address]) is not CellType]
        kinds = self._by_kind(anchored, census)
        return {"garbage": described, "anchored": kinds}

    def _by_kind(self, anchored: list[Any], census: Census) -> list[dict[str, Any]]:
        """Describe the kinds whose numbers have risen most. Each is weighed by a sample."""
        groups = collections.defaultdict(list)
        for thing in anchored:
            known_by = _known_by(thing)
            groups[_file_of(known_by), _name_of(known_by)].append(thing)
        more = {key: len(group) - self._counts.get(key, 0) for key, group in groups.items()}
        self._counts = {key: len(group) for key, group in groups.items()}
        kinds = []
        # A callback keeps whatever it works on, so it is weighed first, and arrays last.
        ranked = sorted(groups, key=lambda key: -more[key])
        callbacks = [key for key in ranked if _is_callback(groups[key][0])][: _KINDS // 2]
        others = [key for key in ranked if key not in callbacks][: _KINDS - len(callbacks)]
        for key in (*callbacks, *sorted(others, key=lambda key: family_of(type(groups[key][0])) is not None)):
            group, (path, name) = groups[key], key
            middle = max(0, len(group) - _WEIGHED) // 2
            sample = group[middle : middle + _WEIGHED]  # Neighbours share as much with each other as all do.
            shapes: collections.Counter[str] = collections.Counter()
            census.shapes = shapes
            totals = [total * len(group) / len(sample) for total in census.total(sample)]
            census.shapes = None
            kinds.append(
                {
                    "kind": plain_text(name, 100),
                    "file": path if is_user_file(path) else "",
                    "contents": totals_of(totals, len(group)),
                    "length_before": len(group) - more[key],
                    "shapes": [plain_text(shape, 100) for shape, _ in shapes.most_common()[:_SHAPES]],
                }
            )
        return kinds


def _is_callback(thing: Any) -> bool:
    return _known_by(thing) is not thing or type(thing) in (types.FunctionType, functools.partial)


def _known_by(thing: Any) -> Any:
    """Return what to name it after. A dict with one callback in it, such as a tensor's hooks, goes by that callback."""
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


def _describe_garbage(garbage: dict[int, Any], census: Census) -> dict[str, Any]:
    def weigh(*things: Any) -> float:
        totals = census.total(list(things))
        return totals[BYTES] + totals[GPU_BYTES]

    before = census.totals[BYTES] + census.totals[GPU_BYTES]
    main = main_cycle(garbage, weigh, _rank_of)
    weigh(*garbage.values())
    size = census.totals[BYTES] + census.totals[GPU_BYTES] - before
    described = {"bytes": round(size), "objects": len(garbage), "cycle": _links(main.objects) if main else []}
    if main:
        centre, path = main.objects[0], _file_of(main.objects[0])
        described["main"] = {
            "kind": plain_text(_name_of(centre), 100),
            "is_own": bool(path) and is_user_file(path),
            "count": main.copies,
            "bytes": round(main.bytes),
        }
    return described


def _rank_of(thing: Any) -> int:
    """The user's objects say most about a cycle, and then a library's."""
    path = _file_of(thing)
    if not path:
        return 0
    return 2 if is_user_file(path) else 1


def _links(cycle: list[Any]) -> list[dict[str, str]]:
    """Describe each object that is not a bare container, and the attribute or variable by which it leads on."""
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
