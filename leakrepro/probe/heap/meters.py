"""What a trace reads after each line. No meter keeps an object of the program's alive."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import sys
import types
import weakref
from typing import Any, Callable, Container, Sequence, Tuple

from .. import cpython, linux, roots
from ..frameworks import torch
from ..frameworks.base import Framework
from ..objects import MISSING, attributes_of, collection_base, follow, is_a, length_of
from ..sampler import Sampler
from . import arrays

MAX_WATCHED = 300  # objects under a holder that has no length of its own, or whose entries are what grows
MOST_SIBLINGS = 4  # that stand for all of a path with [*] in it
_LEFT_ALONE = (type, types.ModuleType, types.FrameType, types.FunctionType)

# An amount, and something that changes when the thing is replaced or updated in place.
Reading = Tuple[float, Any]


class Meter:
    """A layer or a counter."""

    is_holder = False

    def __init__(self, name: str, read: Callable[[], float], in_bytes: bool = False, may_descend: bool = True) -> None:
        self.name, self._read, self.in_bytes, self.may_descend = name, read, in_bytes, may_descend

    def read(self) -> Reading | None:
        """None if it cannot be read just now."""
        return self._read(), None

    def shortcut(self) -> Callable[[], Reading | None]:
        """A quicker `read`, that holds for one line of the user's."""
        return self.read


def instance_meter(name: str, maker: weakref.ref[Any]) -> Meter:
    """Each instance refers to its class, and each function to its code, so references to that count them."""
    return Meter(name, lambda: sys.getrefcount(maker()))


def counter_meters(sampler: Sampler, growing: Container[str], is_unexplained: bool) -> list[Meter]:
    """The frameworks' counters, and the layers. Those that are slow to read are taken only if they are `growing`."""
    meters = [
        Meter(name, functools.partial(_count_of, framework, name), may_descend=False)
        for framework in sampler.frameworks
        for name in framework.counters()
    ]
    if "threads" in growing:
        meters.append(Meter("threads", linux.count_threads))
    if "open descriptors" in growing:
        meters.append(Meter("open descriptors", lambda: linux.read_descriptors()["open descriptors"]))
    layers: dict[str, Callable[[], float]] = {"mapped": lambda: sampler.kernel.read().mapped}
    if not sampler.malloc.problem:
        layers = {"live": lambda: sampler.malloc.read()["live"], **layers}
    if "anon" in growing and "live" not in growing:
        layers["anon"] = lambda: sampler.kernel.read().anon
    if "object_bytes" in growing:
        layers["objects"] = cpython.object_bytes
    # The probe's own objects come and go between two lines of a library, which would drown what those allocate.
    sharpest = next(
        (name for name in ("live", "anon") if name in layers and (name in growing or not growing) and is_unexplained),
        None,
    )
    return [*meters, *(Meter(name, read, True, name == sharpest) for name, read in layers.items())]


def _count_of(framework: Framework, counter: str) -> float:
    return framework.counters().get(counter, 0)


class HolderMeter(Meter):
    """One path that is suspected of growing."""

    is_holder, in_bytes = True, False

    def __init__(self, name: str, root: roots.Root, edges: Sequence[Any], lengthens: bool, may_descend: bool) -> None:
        self.name, self.may_descend = name, may_descend
        self._root, self._edges, self._lengthens = root, edges, lengthens
        self.frame: types.FrameType | None = None  # the root's, for other threads; the tracer clears it as that returns

    def _variables(self) -> Any:
        if not self._root.first_line:
            return attributes_of(sys.modules.get(self._root.name))
        frame = self.frame or self.find_root(cpython.own_stack())
        return {} if frame is None else cpython.variables_of(frame, only=self._edges[0][1])

    def find_root(self, stack: list[types.FrameType]) -> types.FrameType | None:
        self.frame = frame = next(filter(self._is_root, cpython.with_awaiting(stack)), None)
        return frame

    def _is_root(self, frame: types.FrameType) -> bool:
        code = frame.f_code
        return (code.co_filename, code.co_name, code.co_firstlineno) == self._root

    def read(self) -> Reading | None:
        variables = self._variables()
        if self._root.first_line and self.frame is None:
            return None
        readings = [self._measure(things[-1]) for things in roots.trails(variables, self._edges, MOST_SIBLINGS)]
        return sum(amount for amount, _ in readings), [identity for _, identity in readings]

    def shortcut(self) -> Callable[[], Reading | None]:
        """From the holder's nearest owner that can be referred to weakly."""
        things = roots.trail(self._variables(), self._edges)
        for index in reversed(range(len(things) - 1)):
            if self._edges[index + 1][0] == "each":
                break
            if arrays.family_of(type(things[index])) is None:  # PyTorch refuses some work on such a tensor
                with contextlib.suppress(TypeError):
                    return self._from_owner(weakref.ref(things[index]), self._edges[index + 1 :])
        return self.read

    def _from_owner(self, owner: weakref.ref[Any], edges: Sequence[Any]) -> Callable[[], Reading | None]:
        def read() -> Reading | None:
            thing = owner()
            for edge in edges:
                thing = follow(thing, edge)
            return None if thing is MISSING else self._measure(thing)

        return read

    def _measure(self, holder: Any) -> Reading:
        length = length_of(holder) if self._lengthens else None
        if length is not None:
            return length, id(holder)
        if arrays.family_of(type(holder)) == "torch":
            with torch.undisturbed():
                return 0, (id(holder), torch.graph_of(holder) is not None and torch.field_of(holder, "_version"))
        if is_a(holder, (str, bytes, bytearray)):
            return next(base.__len__(holder) for base in (str, bytes, bytearray) if is_a(holder, base)), None
        return _entries_under(holder), id(holder)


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
            length = len(cpython.referents(thing)) if thing is holder else 0  # as in a bounded lru_cache
        entries += length
        if length <= MAX_WATCHED or thing is holder:
            # Lists are where entries pile up, so going into them would only use up the allowance.
            inside = cpython.referents(thing) if thing is holder or collection_base(type(thing)) is not list else []
            pending.extend(filter(gc.is_tracked, inside[:MAX_WATCHED]))
    return entries
