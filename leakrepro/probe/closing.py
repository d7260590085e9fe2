"""The experiments at the end of a run: what does each way of freeing memory give back?

One is left out if the program could notice it.
"""

from __future__ import annotations

import gc
import itertools
import sys
import types
import weakref
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from .interpreter import cpython
from .interpreter.objects import attributes_of, bases_of, members_of
from .program.files import is_user_file, runs_user_code
from .sampler import BYTES_PER_OBJECT, Sampler

ACTIONS = ("gc", "caches", "malloc_trim")


class _Least(NamedTuple):
    """The growth that is worth explaining. It has to stay below what a verdict needs, in analysis/thresholds.py."""

    total: int
    each_step: int  # of the recent ones
    stopped: int  # for growth that may have stopped
    warms_up: bool = False  # the layer also grows while an allocator warms up


_IN_USE, _RESIDENT = _Least(64 << 10, 384, 2 << 20), _Least(1 << 19, 3 << 10, 64 << 20, warms_up=True)
_LEAST_GROWTH = {
    "live": _IN_USE, "objects": _IN_USE, "object_bytes": _IN_USE, "anon": _RESIDENT, "gpu_reserved": _RESIDENT,
    "gpu_allocated": _Least(16 << 10, 150, 2 << 20), "open descriptors": _Least(8, 0, 8), "threads": _Least(16, 0, 16),
}  # fmt: skip
_EARLIEST_JUMP, _LATEST_WARM_UP = 4, 8  # as numbers of bits in the step count
_SUSPENDED = {types.GeneratorType: "gi_frame", types.CoroutineType: "cr_frame", types.AsyncGeneratorType: "ag_frame"}


class GrowthCheck:
    """Whether there is anything to explain. A healthy run should not pay for experiments or searches."""

    def __init__(self) -> None:
        self._progress = 0
        self._lows: dict[str, dict[int, float]] = {}  # by layer, for each doubling of the steps
        self._latest: dict[str, tuple[float, ...]] = {}

    def note(self, progress: float, layers: Mapping[str, float]) -> None:
        self._progress = int(progress)
        doubling = self._progress.bit_length()
        for layer in _LEAST_GROWTH.keys() & layers.keys():
            size = layers[layer] * (BYTES_PER_OBJECT if layer == "objects" else 1)
            lows = self._lows.setdefault(layer, {})
            lows[doubling] = min(size, lows.get(doubling, size))
            self._latest[layer] = (*self._latest.get(layer, ())[-2:], size)

    @property
    def has_steps(self) -> bool:
        return self._progress > 0

    def has_grown(self, clearly: bool = False) -> bool:
        """True also if no steps were seen. With `clearly`, not for what an allocator may gain as it warms up."""
        return not self._lows or bool(self.growing(clearly))

    def growing(self, clearly: bool = False) -> list[str]:
        """The layers and counters that have grown."""
        doubling = self._progress.bit_length()
        recent_steps = self._progress - (1 << max(0, doubling - 2))

        def gain(layer: str, since: int) -> float:
            lows = self._lows[layer]
            return min(self._latest[layer]) - min(low for at, low in lows.items() if at >= min(since, max(lows)))

        def keeps_rising(layer: str, least: _Least, times: int) -> bool:
            lows = sorted(self._lows[layer].items())[-times - 1 :]
            rises = [later - low > least.each_step * 2 ** (at - 1) for (at, low), (_, later) in zip(lows, lows[1:])]
            return len(rises) == times and all(rises)

        def has_grown(layer: str, least: _Least) -> bool:
            is_growing = gain(layer, doubling - 1) >= max(least.total, least.each_step * recent_steps)
            since = min(_LATEST_WARM_UP, doubling - 3)
            if not clearly:
                return is_growing or gain(layer, since) >= least.stopped
            # A framework takes its pools in its first steps, and a little more at the first few epochs.
            has_jumped = doubling >= _EARLIEST_JUMP and gain(layer, max(_EARLIEST_JUMP, since)) >= least.stopped
            is_steady = keeps_rising(layer, least, 2 if gain(layer, doubling - 1) >= least.stopped else 3)
            return has_jumped or (is_growing and is_steady and not least.warms_up)

        return [layer for layer in self._lows if has_grown(layer, _LEAST_GROWTH[layer])]


def measure_releases(sampler: Sampler, actions: Sequence[str], still_to_run: str) -> None:
    """`still_to_run` is what is left of the program: "anything", only its "finalizers", or "nothing"."""
    has_threads = _has_working_threads()
    # Other threads set off collections at any time anyway, unless the collector is off.
    finalized = set() if has_threads or still_to_run == "nothing" else set(map(id, _with_finalizers()))
    may_collect = gc.isenabled() if has_threads else _are_reachable(finalized)
    if not may_collect:
        sampler.warn("gc.collect() was not tried at the end, since that could run the program's finalizers early.")
        actions = [action for action in actions if action == "malloc_trim"]
    frameworks = [] if has_threads else sampler.frameworks
    clearable = [each for each in frameworks if each.has_caches() and "caches" in actions]
    if finalized or still_to_run == "anything":  # that code may need its model
        clearable = [each for each in clearable if each.clears_harmlessly]

    def collect() -> bool:
        gc.collect()
        return True

    def clear_caches() -> bool:
        for framework in clearable:
            framework.clear_caches()
        return collect()  # evicted entries often sit in cycles

    attempts = {"gc": collect, "caches": clear_caches, "malloc_trim": sampler.malloc.trim}
    for action in actions:
        if action == "caches" and not clearable:
            continue
        if action == "caches" and "gc" not in actions:
            gc.collect()  # or what exit handlers let go of would be credited to the caches
        before, _ = sampler.read(everything=True)
        try:
            if not attempts[action]():
                continue
        except Exception as error:
            sampler.warn(f"The closing experiment `{action}` failed: {error!r}.")
            continue
        after, _ = sampler.read(everything=True)
        freed = {layer: before[layer] - after[layer] for layer in before if layer in after}
        partial = action == "caches" and not all(each.clears_everything and each in clearable for each in frameworks)
        sampler.channel.send("release", action=action, freed=freed, partial=partial)


def _has_working_threads() -> bool:
    cpython.pause_collector()
    try:
        return any(map(runs_user_code, cpython.other_stacks().values()))
    finally:
        cpython.resume_collector()


def _are_reachable(addresses: set[int]) -> bool:
    """Whether the user's variables reach all of those objects, so that a collection would not finalize one."""
    sought = set(addresses)
    namespaces = list(map(attributes_of, list(sys.modules.values())))
    level: list[Any] = [each for each in namespaces if is_user_file(str(each.get("__file__", "")))]
    level += [attributes_of(sys.modules.get("__main__")), *map(cpython.variables_of, _running_functions())]
    seen: set[int] = set()
    while level and sought:
        found = cpython.referents(*level)
        new = dict(zip(map(id, found), found))
        level = [new[address] for address in new.keys() - seen]
        seen.update(new)
        sought.difference_update(new)
    return not sought


def _running_functions() -> list[types.FrameType]:
    return [frame for frame in cpython.own_stack() if cpython.is_function(frame) and runs_user_code([frame])]


def _with_finalizers() -> Iterator[Any]:
    """Objects whose end runs the user's code: by __del__, a generator's `finally`, or a weak reference's callback."""
    things = gc.get_objects()
    kinds = list(map(type, things))
    by_id = dict(zip(map(id, kinds), kinds))  # hashing a class could run its metaclass's code
    own = {key for key, kind in by_id.items() if any(map(_defines_finalizer, bases_of(kind)))}
    wanted = {*own, *map(id, _SUSPENDED), id(weakref.ref)}
    for thing in itertools.compress(things, map(wanted.__contains__, map(id, kinds))):
        if id(type(thing)) in own:
            yield thing
        elif type(thing) is weakref.ref:
            if thing.__callback__ is not None and thing() is not None and _is_users_callback(thing.__callback__):
                yield thing()
        else:
            frame = getattr(thing, _SUSPENDED[type(thing)])
            if frame is not None and frame.f_back is None and runs_user_code([frame]):
                yield thing


def _defines_finalizer(kind: type) -> bool:
    finalizer = members_of(kind).get("__del__")
    return type(finalizer) is types.FunctionType and is_user_file(finalizer.__code__.co_filename)


def _is_users_callback(callback: Any) -> bool:
    if type(callback) is weakref.finalize:
        callback = (callback.peek() or [None] * 2)[1]
        if callback is print:
            return True
    function = callback.__func__ if type(callback) is types.MethodType else callback
    return type(function) is types.FunctionType and is_user_file(function.__code__.co_filename)
