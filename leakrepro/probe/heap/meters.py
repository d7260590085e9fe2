"""What the watcher reads after each line. No meter keeps an object of the program's alive."""

from __future__ import annotations

import collections
import functools
import gc
import sys
import types
from typing import Any, Callable, Container, Tuple

from .. import linux
from ..allocators import pooled_bytes
from ..frameworks import undisturbed
from ..frameworks.base import Framework
from ..interpreter.frames import variables_of
from ..interpreter.objects import (
    MISSING,
    Edge,
    LruCache,
    Tee,
    attributes_of,
    collection_base,
    entries_of,
    follow,
    is_a,
    length_of,
    saved_by_tee,
)
from ..interpreter.references import referents
from ..interpreter.stacks import own_stack, stack_of, with_awaiting
from ..interpreter.unpatched import _thread
from ..program import roots
from ..readings.sampler import Sampler
from . import arrays, iterators
from .growth import Grower
from .nearby import Nearby

# This many objects are read under a holder that has no length of its own, or whose entries are what grows.
MAX_WATCHED = 300
MOST_SIBLINGS = 4  # This many objects stand for all of a path with [*] in it.
_LEFT_ALONE = (type, types.ModuleType, types.FrameType, types.FunctionType)

# An amount, and something that changes when the thing is replaced or updated in place.
Reading = Tuple[float, Any]
GONE: Reading = (0, MISSING)  # The path leads nowhere for now, as before its variable is assigned.


class Meter:
    def __init__(self, name: str, count: Callable[[], float]) -> None:
        self.name, self._count = name, count

    def read(self) -> Reading | None:
        """Return None if it cannot be read just now."""
        return self._count(), None


def growing_counters(growing: Container[str]) -> list[str]:
    """Return the counters to trace because they grow. Otherwise they are too slow to read, or of no use.

    Resident memory is traced if malloc does not explain it, since it shows the lines that fill a private pool.
    """
    is_in_pool = "anon" in growing and "live" not in growing
    return [name for name in ("threads", "open descriptors") if name in growing] + (["anon"] if is_in_pool else [])


def counter_meters(sampler: Sampler, growing: Container[str]) -> list[Meter]:
    meters = [
        Meter(name, functools.partial(_count_of, framework, name))
        for framework in sampler.frameworks
        for name in framework.counters()
    ]
    if pooled_bytes():
        meters.append(Meter("pooled bytes", pooled_bytes))
    counts: dict[str, Callable[[], float]] = {
        "threads": linux.count_threads,
        "open descriptors": lambda: linux.read_descriptors()["open descriptors"],
        "anon": lambda: sampler.kernel.read().anon,
    }
    return [*meters, *(Meter(name, counts[name]) for name in growing_counters(growing))]


def _count_of(framework: Framework, counter: str) -> float:
    return framework.counters().get(counter, 0)


class HolderMeter(Meter):
    """One path that is suspected of growing."""

    def __init__(self, name: str, grower: Grower, thread: int) -> None:
        """If the path begins at a function's variable, that function runs in the reading thread or in `thread`."""
        self.name, self._thread = name, thread
        self._root, self._edges, self._lengthens = grower.root, grower.edges, grower.lengthens

    def _variables(self) -> Any:
        if self._root == iterators.ROOT:
            return iterators.known_generators()
        if not self._root.first_line:
            return attributes_of(sys.modules.get(self._root.name))
        frame = self._find_root(own_stack())
        if frame is None and _thread.get_ident() != self._thread:
            frame = self._find_root(stack_of(self._thread))
        return frame and variables_of(frame, only=self._edges[0][1])

    def _find_root(self, stack: list[types.FrameType]) -> types.FrameType | None:
        return next(filter(self._is_root, with_awaiting(stack)), None)

    def _is_root(self, frame: types.FrameType) -> bool:
        code = frame.f_code
        return (code.co_filename, code.co_name, code.co_firstlineno) == self._root

    def read(self) -> Reading | None:
        variables = self._variables()
        if variables is None:
            return None
        resolved = roots.resolve_path(variables, self._edges, MOST_SIBLINGS)
        readings = [self._measure(things[-1]) for things in resolved if things[-1] is not None]
        if not readings:
            return GONE
        return sum(amount for amount, _ in readings), [identity for _, identity in readings]

    def _measure(self, holder: Any) -> Reading:
        length = length_of(holder) if self._lengthens else None
        if length is not None:
            return length, id(holder)
        if type(holder) is LruCache:
            return LruCache.cache_info(holder).currsize, None
        if type(holder) is Tee:
            return saved_by_tee(holder), None
        family = arrays.family_of(type(holder))
        if family:
            with undisturbed():
                return 0, (id(holder), family.version_of(holder))
        if is_a(holder, (str, bytes, bytearray)):
            return next(base.__len__(holder) for base in (str, bytes, bytearray) if is_a(holder, base)), None
        return _entries_under(holder), id(holder)


class FieldMeter(HolderMeter):
    """The bytes in one field of a holder's newest entry, which a library may add first and fill later."""

    def __init__(self, name: str, grower: Grower, field: Edge, thread: int) -> None:
        super().__init__(name, grower, thread)
        self._field, self._nearby = field, Nearby()

    def _measure(self, holder: Any) -> Reading:
        value = follow(_newest_entry(holder), self._field)
        return 0 if value is MISSING else self._nearby.weigh(value), None


def _newest_entry(holder: Any) -> Any:
    base = collection_base(type(holder))
    if base is dict:
        last = collections.deque(dict.values(holder), maxlen=1)  # Python 3.7 cannot reverse a dict.
        return last[0] if last else None
    length = length_of(holder)
    if base is list and length:
        return next(entries_of(holder, length - 1), None)
    return base.__getitem__(holder, -1) if base is collections.deque and length else None


def _entries_under(holder: Any) -> int:
    entries, pending = 0, collections.deque([holder])
    seen: set[int] = set()
    while pending and len(seen) < MAX_WATCHED:
        thing = pending.popleft()
        if id(thing) in seen or is_a(thing, _LEFT_ALONE):
            continue
        seen.add(id(thing))
        length = length_of(thing)
        if length is None:
            length = len(referents(thing)) if thing is holder else 0
        entries += length
        if length <= MAX_WATCHED or thing is holder:
            # Lists are where entries pile up, so going into them would only use up the allowance.
            inside = referents(thing) if thing is holder or collection_base(type(thing)) is not list else []
            pending.extend(filter(gc.is_tracked, inside[:MAX_WATCHED]))
    return entries
