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
_generators: dict[str, weakref.ref[Any]] = {}  # A search has found these.


def known_generators() -> dict[str, Any]:
    found = {name: reference() for name, reference in list(_generators.items())}
    return {name: generator for name, generator in found.items() if generator is not None}


def add_known_generators(running: Running) -> None:
    """Put each generator in place of its own frame, so that its variables have one path whether it runs or waits."""
    running[ROOT] = known_generators()
    for generator in running[ROOT].values():
        if generator.gi_running:
            running.pop(root_of(generator.gi_code), None)


def unnamed_iterators(seen: Container[int]) -> dict[str, Any]:
    """Return them by a name such as `<cycle>`.

    Iterators that share a name are left out, since they could not be told apart in the next snapshot.
    """
    by_name = collections.defaultdict(list)
    for iterator in _live_iterators():
        is_generator = type(iterator) is types.GeneratorType
        if id(iterator) not in seen and not (is_generator and is_probe_file(iterator.gi_code.co_filename)):
            name = iterator.gi_code.co_name if is_generator else name_of(type(iterator))
            by_name[f"<{name.strip('<>')}>"].append(iterator)
    only = {name: found[0] for name, found in by_name.items() if len(found) == 1}
    _generators.update({name: weakref.ref(iterator) for name, iterator in only.items() if _is_waiting(iterator)})
    return only


def _is_waiting(iterator: Any) -> bool:
    """A running generator may be being freed, and Python would never clear a weak reference that was made then."""
    return type(iterator) is types.GeneratorType and not iterator.gi_running and iterator.gi_frame is not None


def _live_iterators() -> list[Any]:
    """List all objects, pick the iterators, and empty the listing, all in the one C call on the last line.

    No other thread may run while the listing exists. A tuple that such a thread is still building would have one
    reference too many, and could not be finished.
    """
    box: list[list[Any]] = []  # The listing is put in here, where the lazy iterators below find it.
    flatten = itertools.chain.from_iterable
    listing = map(box.append, itertools.starmap(gc.get_objects, [()]))
    is_wanted = map(_KEEPING.__contains__, map(id, map(type, flatten(box))))
    wanted = itertools.compress(flatten(box), is_wanted)
    # The listing refers to itself through the box. Emptying it also leaves malloc's threshold for mapping where it was.
    emptying = map(list.pop, flatten(map(itertools.repeat, box, map(len, box))))
    return list(itertools.chain(_for_its_effect(listing), wanted, _for_its_effect(emptying)))


def _for_its_effect(iterator: Iterator[Any]) -> Iterator[Any]:
    """Return an iterator that runs through this one, and yields nothing."""
    return itertools.compress(iterator, itertools.repeat(False))
