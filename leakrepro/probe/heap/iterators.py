"""Iterators that no variable reaches, as in `for batch in itertools.cycle(loader)`. Only the loop refers to them."""

from __future__ import annotations

import collections
import gc
import itertools
import types
import weakref
from typing import Any, Container, Iterator

from ..interpreter.objects import name_of
from ..program.files import is_probe_file
from ..program.roots import Root, Running, root_of

ROOT = Root("", "", -1)  # Its variables are these iterators.
_KEEPING = frozenset(map(id, (types.GeneratorType, itertools.cycle)))
_generators: dict[str, weakref.ref[Any]] = {}  # that a search has found


def known_generators() -> dict[str, Any]:
    found = {name: reference() for name, reference in list(_generators.items())}
    return {name: generator for name, generator in found.items() if generator is not None}


def add_known_generators(running: Running) -> None:
    """Each takes the place of its own frame, so that its variables have one path whether it runs or waits."""
    running[ROOT] = known_generators()
    for generator in running[ROOT].values():
        if generator.gi_running:
            running.pop(root_of(generator.gi_code), None)


def unnamed_iterators(seen: Container[int]) -> dict[str, Any]:
    """By a name such as `<cycle>`. A name that several have could not be followed from one snapshot to the next."""
    by_name = collections.defaultdict(list)
    for iterator in _live_iterators():
        is_generator = type(iterator) is types.GeneratorType
        if id(iterator) not in seen and not (is_generator and is_probe_file(iterator.gi_code.co_filename)):
            name = iterator.gi_code.co_name if is_generator else name_of(type(iterator))
            by_name[f"<{name.strip('<>')}>"].append(iterator)
    only = {name: found[0] for name, found in by_name.items() if len(found) == 1}
    _generators.update({name: weakref.ref(each) for name, each in only.items() if _is_waiting(each)})
    return only


def _is_waiting(iterator: Any) -> bool:
    """One that runs may be being freed, and Python would never clear a weak reference that was made then."""
    return type(iterator) is types.GeneratorType and not iterator.gi_running and iterator.gi_frame is not None


def _live_iterators() -> list[Any]:
    """It all happens in C, in the last call. A thread that ran meanwhile could not finish a tuple that is listed."""
    box: list[list[Any]] = []  # for the listing, which the lazy iterators below find there
    flatten = itertools.chain.from_iterable
    listing = map(box.append, itertools.starmap(gc.get_objects, [()]))
    is_wanted = map(_KEEPING.__contains__, map(id, map(type, flatten(box))))
    wanted = itertools.compress(flatten(box), is_wanted)
    # The listing refers to itself through the box. Emptying it also leaves malloc's threshold for mapping where it was.
    emptying = map(list.pop, flatten(map(itertools.repeat, box, map(len, box))))
    return list(itertools.chain(_for_its_effect(listing), wanted, _for_its_effect(emptying)))


def _for_its_effect(iterator: Iterator[Any]) -> Iterator[Any]:
    """It yields nothing."""
    return itertools.compress(iterator, itertools.repeat(False))
