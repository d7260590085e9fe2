"""What an object refers to, and how many references it has."""

from __future__ import annotations

import ctypes
import gc
import sys
from types import ModuleType
from typing import Any, Callable

_api: Any = ctypes.PyDLL(None)
for _get_item in (_api.PyList_GetItem, _api.PyTuple_GetItem):
    _get_item.argtypes, _get_item.restype = (ctypes.c_void_p, ctypes.c_ssize_t), ctypes.c_void_p


def _referents_without_module_state(*things: Any) -> list[Any]:
    """In early releases of Python 3.12, `_asyncio` lists objects that it has freed. Touching one frees it again."""
    if ModuleType in map(type, things):
        namespaces = [vars(thing) for thing in things if type(thing) is ModuleType]
        return gc.get_referents(*(thing for thing in things if type(thing) is not ModuleType)) + namespaces
    return gc.get_referents(*things)


referents: Callable[..., list[Any]] = gc.get_referents
if sys.version_info[:2] == (3, 12):
    referents = _referents_without_module_state


def is_filled(sequence: Any, base: type, position: int) -> bool:
    """Whether that slot of a list or a tuple has an item.

    An extension may leave slots empty, as ElementTree's parser does. Reading an empty slot from Python crashes.
    """
    return (_api.PyList_GetItem if base is list else _api.PyTuple_GetItem)(id(sequence), position) is not None


def reference_counts(things: list[Any]) -> list[int]:
    """Return how many references each object has, besides the one from this list."""
    counts = list(map(sys.getrefcount, things))
    # An object that only a list refers to shows how many references the counting itself adds.
    unshared = [object()]
    own = next(map(sys.getrefcount, unshared))
    return [count - own for count in counts]
