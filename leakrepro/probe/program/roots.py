"""Where paths to objects begin: the variables of modules and of running functions."""

from __future__ import annotations

import itertools
import os
import sys
import types
from typing import Any, Callable, Dict, Iterator, NamedTuple, Sequence

from ..interpreter.collector import end_turn, take_turn
from ..interpreter.frames import is_function, variable_of, variables_of
from ..interpreter.objects import MISSING, attributes_of, entries_named, follow, is_a, module_of, name_of, spell
from ..interpreter.stacks import THREADING, other_stacks, stack_of, with_awaiting
from ..interpreter.unpatched import _thread
from . import files, ipython
from .files import is_user_file

_FUTURES = os.path.join(os.path.dirname(os.__file__), "concurrent", "futures", "_base.py")
_MODULE_TABLES = ("._modules", "._buffers", "._parameters")  # where PyTorch keeps a module's attributes
_main: dict[str, str] = {}


class Root(NamedTuple):
    file: str
    name: str  # of the module or the function
    first_line: int  # 0 for a module


Running = Dict[Root, Dict[str, Any]]  # a copy of each running function's variables


def root_of(code: types.CodeType) -> Root:
    return Root(code.co_filename, code.co_name, code.co_firstlineno)


def file_of(module_name: str) -> str:
    variables = attributes_of(sys.modules.get(module_name))
    path = variables.get("__file__")
    if module_name == "__main__" and not ipython.is_notebook(variables):
        # Python deletes its __file__ before exit handlers run.
        return _main.setdefault("file", path) if type(path) is str else _main.get("file", "")
    return path if type(path) is str else ""


def is_own_module(name: str) -> bool:
    path = file_of(name)
    return is_user_file(path) if path else name == "__main__"


def modules() -> Iterator[tuple[Root, dict[str, Any]]]:
    for name, module in list(sys.modules.items()):
        if is_a(module, types.ModuleType):
            yield Root(file_of(name), name, 0), attributes_of(module)


def running_variables(
    thread: int,
    pinned: Sequence[types.FrameType],
    lasts: Callable[[types.CodeType], bool],
    in_other_threads: set[Root],
) -> Running:
    """Return the variables of the running functions in all threads, in the order in which they get the blame.

    The user's functions come first, and outer ones before inner ones. From `thread`, only those are taken for which
    `lasts` is true. `in_other_threads` has the functions that other threads ran at the last call, and is updated. A
    function that is new there may be only passing through, so it comes last.
    """
    stack = with_awaiting(stack_of(thread))
    own = _by_root([*pinned, *(frame for frame in stack if lasts(frame.f_code))])
    others = _by_root([frame for other, stack in other_stacks().items() if other != thread for frame in stack])
    passing = set(others) - set(own) - in_other_threads
    in_other_threads.clear()
    in_other_threads.update(others)
    frames = {**own, **{root: frame for root, frame in others.items() if root not in own}}
    ranked = sorted(frames, key=lambda root: (root in passing, not is_user_file(root.file)))
    return {root: variables_of(frames[root]) for root in ranked}


def _by_root(frames: list[types.FrameType]) -> dict[Root, types.FrameType]:
    found: dict[Root, types.FrameType] = {}
    for frame in frames:
        code = frame.f_code
        if is_function(frame) and not files.is_probe_file(code.co_filename):
            found.setdefault(root_of(code), frame)
    return found


def callers_in(thread: int) -> dict[Root, files.Line]:
    """Return, for each running function that is not the user's, the user's line that led to it."""
    callers, line = {}, None
    for frame in stack_of(thread):
        code = frame.f_code
        if is_user_file(code.co_filename):
            line = code.co_filename, frame.f_lineno or 0
        elif line:
            callers[root_of(code)] = line
    return callers


def has_user_threads(besides: int) -> bool:
    """Whether another thread is in the user's code. One that only waits to join a thread does not count."""
    stacks = (stack for thread, stack in other_stacks().items() if thread != besides)
    return any(files.runs_user_code(stack) and not _is_joining(stack) for stack in stacks)


def is_awaited_by(waiter: int) -> bool:
    """Whether `waiter` only waits for this thread to end or for a future, and no other runs the user's code."""
    take_turn()
    try:
        others = (stack for thread, stack in other_stacks().items() if thread != waiter)
        if any(map(files.runs_user_code, others)):
            return False
        for frame in stack_of(waiter)[-2:]:
            place = frame.f_code.co_filename, frame.f_code.co_name
            if place == (THREADING, "join"):
                return bool(attributes_of(variable_of(frame, "self")).get("_ident") == _thread.get_ident())
            if place in ((THREADING, "_shutdown"), (_FUTURES, "result")):
                return True
        return False
    finally:
        end_turn()


def _is_joining(stack: list[types.FrameType]) -> bool:
    return any((frame.f_code.co_filename, frame.f_code.co_name) == (THREADING, "join") for frame in stack[-2:])


def variables_at(root: Root, running: Running) -> Any:
    return running.get(root, {}) if root.first_line else attributes_of(sys.modules.get(root.name))


def resolve_path(variables: Any, edges: Sequence[Any], most: int) -> list[list[Any]]:
    """Return the objects along a path, whose first edge names a variable. A path with [*] gives several lists."""
    found = [[variables.get(edges[0][1], MISSING)]]
    for edge in edges[1:]:
        if edge[0] == "each":
            onward = ([*things, entry] for things in found for entry in entries_named(things[-1], edge[1]))
            found = list(itertools.islice(onward, most))
        else:
            for things in found:
                things.append(follow(things[-1], edge))
    return [things for things in found if things[-1] is not MISSING]


def spell_path(root: Root, edges: Sequence[Any], things: Sequence[Any]) -> str:
    """Return the path as a person would write it, such as `model.layers[0].cache`. `things` are its objects."""
    in_script = root.first_line or root.name in ("__main__", "__mp_main__") or root.file in files.scenarios
    text = str(edges[0][1]) if in_script else f"{root.name}.{edges[0][1]}"
    # The user would not know a library's own variables or private attributes, but knows the class behind them.
    is_foreign = bool(root.first_line) and not is_user_file(root.file)
    known = "" if is_foreign else text  # `known` is the start of the text that the user would recognise.
    for index, edge in enumerate(edges[1:]):
        owner = things[index] if things else None
        is_own = bool(things) and is_own_module(module_of(type(owner)))
        if is_own and (not known or "._" in text[len(known) :]):
            text = f"{known}.<{name_of(type(owner))}>".lstrip(".")
        if is_a(owner, type) and not is_own_module(module_of(owner)):  # type: ignore[arg-type]
            text = f"{module_of(owner)}.{name_of(owner)}"  # type: ignore[arg-type]
        if edge[0] in ("key", "each") and text.endswith(_MODULE_TABLES):
            name = "*" if edge[0] == "each" else edge[1]
            first = next(iter(dict.keys(owner)), "") if is_a(owner, dict) else ""  # type: ignore[arg-type]
            is_numbered = type(first) is str and first.isdigit()
            text = text.rpartition(".")[0] + (f"[{name}]" if is_numbered or str(name).isdigit() else f".{name}")
        elif edge == ("inner", "dict") and name_of(type(owner)) == "_lru_cache_wrapper":
            text += ".<cache>"
        else:
            text += spell(edge)
        known = text if is_own else known
    return text[: -len("._modules")] if text.endswith("._modules") else text
