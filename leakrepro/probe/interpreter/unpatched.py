"""The probe's own copies of `_thread`, `gc`, `posix` and `time`.

gevent, eventlet, freezegun, mocks and the probe itself replace the functions of those modules, perhaps before this one
is loaded. So the copies are made from each module's table of C functions, which nothing replaces.
"""

from __future__ import annotations

import ctypes
import types
from typing import TYPE_CHECKING, Any

_WORD = ctypes.sizeof(ctypes.c_void_p)
_TABLE_OFFSET = object.__basicsize__ + 6 * _WORD  # This is PyModuleDef.m_methods, which is part of the stable ABI.
_ENTRY_SIZE = 4 * _WORD  # This is the size of a PyMethodDef.

_api: Any = ctypes.PyDLL(None)
_api.PyModule_GetDef.restype = ctypes.c_size_t
_api.PyCFunction_NewEx.restype = ctypes.py_object


def _copy_of(name: str) -> types.ModuleType:
    module, copy = ctypes.py_object(__import__(name)), types.ModuleType(name)
    definition = _api.PyModule_GetDef(module)
    if not definition:
        raise ImportError(f"the program has replaced the module {name}")
    entry = ctypes.c_size_t.from_address(definition + _TABLE_OFFSET).value
    while ctypes.c_char_p.from_address(entry).value:
        function = _api.PyCFunction_NewEx(ctypes.c_void_p(entry), module, None)
        setattr(copy, function.__name__, function)
        entry += _ENTRY_SIZE
    return copy


if TYPE_CHECKING:
    import _thread
    import gc
    import posix
    import time
else:
    _thread, gc, posix, time = map(_copy_of, ("_thread", "gc", "posix", "time"))

__all__ = ["_thread", "gc", "posix", "time"]
