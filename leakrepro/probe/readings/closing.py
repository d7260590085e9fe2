"""The experiments at the end of a run: what does each way of freeing memory give back?

An experiment is left out if the program could notice it.
"""

from __future__ import annotations

import gc
import itertools
import sys
import types
import weakref
from typing import Any, Collection, Iterator, Sequence

from ..interpreter.collector import pause_collector, resume_collector
from ..interpreter.frames import is_function, variables_of
from ..interpreter.objects import attributes_of, bases_of, members_of
from ..interpreter.references import referents
from ..interpreter.stacks import other_stacks, own_stack
from ..program.files import is_user_file, runs_user_code
from .sampler import Sampler

ACTIONS = ("gc", "caches", "malloc_trim")
_SUSPENDED = {types.GeneratorType: "gi_frame", types.CoroutineType: "cr_frame", types.AsyncGeneratorType: "ag_frame"}


def measure_releases(sampler: Sampler, actions: Sequence[str], still_to_run: str, in_use: Collection[int] = ()) -> None:
    """Try each action, and send what it freed.

    `still_to_run` says what is left of the program: "anything", only its "finalizers", or "nothing". `in_use` has the
    addresses of objects that are alive although no variable has them, such as the iterator of a running loop.
    """
    has_threads = _has_working_threads()
    # Other threads set off collections at any time anyway, unless the collector is off.
    finalized = set() if has_threads or still_to_run == "nothing" else set(map(id, _with_finalizers()))
    may_collect = gc.isenabled() if has_threads else _are_reachable(finalized, in_use)
    if not may_collect:
        sampler.warn("gc.collect() was not tried at the end, since that could run the program's finalizers early.")
        actions = [action for action in actions if action == "malloc_trim"]
    frameworks = [] if has_threads else sampler.frameworks
    clearable = [framework for framework in frameworks if framework.has_caches() and "caches" in actions]
    if finalized or still_to_run == "anything":  # The code that is still to run may need its model.
        clearable = [framework for framework in clearable if framework.clears_harmlessly]

    def collect() -> bool:
        gc.collect()
        return True

    def clear_caches() -> bool:
        for framework in clearable:
            framework.clear_caches()
        return collect()  # Evicted entries are often in reference cycles.

    attempts = {"gc": collect, "caches": clear_caches, "malloc_trim": sampler.malloc.trim}
    for action in actions:
        if action == "caches" and not clearable:
            continue
        if action == "caches" and "gc" not in actions:
            gc.collect()  # Otherwise the caches would get the credit for what exit handlers have let go of.
        before, _ = sampler.read(everything=True)
        try:
            if not attempts[action]():
                continue
        except Exception as error:
            sampler.warn(f"The closing experiment `{action}` failed: {error!r}.")
            continue
        after, _ = sampler.read(everything=True)
        freed = {layer: before[layer] - after[layer] for layer in before if layer in after}
        has_cleared_all = all(framework.clears_everything and framework in clearable for framework in frameworks)
        partial = action == "caches" and not has_cleared_all
        sampler.channel.send("release", action=action, freed=freed, partial=partial)


def _has_working_threads() -> bool:
    pause_collector()
    try:
        return any(map(runs_user_code, other_stacks().values()))
    finally:
        resume_collector()


def _are_reachable(addresses: set[int], in_use: Collection[int]) -> bool:
    """Whether the user's variables reach all of those objects, so that a collection would not finalize one."""
    sought = set(addresses)
    namespaces = list(map(attributes_of, list(sys.modules.values())))
    level: list[Any] = [space for space in namespaces if is_user_file(str(space.get("__file__", "")))]
    level += [attributes_of(sys.modules.get("__main__")), *map(variables_of, _running_functions())]
    if sought and in_use:
        level.append([thing for thing in gc.get_objects() if id(thing) in in_use])
    seen: set[int] = set()
    while level and sought:
        found = referents(*level)
        new = dict(zip(map(id, found), found))
        level = [new[address] for address in new.keys() - seen]
        seen.update(new)
        sought.difference_update(new)
    return not sought


def _running_functions() -> list[types.FrameType]:
    return [frame for frame in own_stack() if is_function(frame) and runs_user_code([frame])]


def _with_finalizers() -> Iterator[Any]:
    """Yield the objects whose end runs the user's code: by __del__, a generator's `finally`, or a weakref callback."""
    things = gc.get_objects()
    kinds = list(map(type, things))
    by_id = dict(zip(map(id, kinds), kinds))  # Classes go by id, since hashing one could run its metaclass's code.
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
        pending = callback.peek()  # This is (object, function, args, kwargs), or None once it has run.
        callback = pending[1] if pending else None
        if callback is print:
            return True
    function = callback.__func__ if type(callback) is types.MethodType else callback
    return type(function) is types.FunctionType and is_user_file(function.__code__.co_filename)
