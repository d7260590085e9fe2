"""Read a running function's variables.

Before Python 3.13, `f_locals` writes a copy of the variables to the frame. The copy keeps them alive, and under a
profiler or a debugger Python writes it back over them. So there they are read from the frame's own memory.
"""

from __future__ import annotations

import ctypes
import itertools
import operator
import sys
from types import CodeType, FrameType
from typing import Any

_WORD = ctypes.sizeof(ctypes.c_void_p)
_OPTIMIZED = 0x1  # the code flag of a function, whose variables are not kept in a dict
_TAG_BITS = 3  # Since Python 3.14, a frame keeps flags in the low bits of its references.
_HAS_LOCALS_PROXY = sys.version_info >= (3, 13)
_HAS_INNER_FRAME = sys.version_info >= (3, 11)
# Python 3.7 has no types.CellType.
CellType = type((lambda value: lambda: value)(0).__closure__[0])  # type: ignore[index]
# This many words of a _PyInterpreterFrame come before its variables.
_INNER_FRAME_WORDS = 10 if sys.version_info >= (3, 14) else 9


def _slots(frame: FrameType, kind: Any) -> tuple[Any, int]:
    """Return the frame's memory as an array, and the index of the first variable in it.

    Indexing the array is one C call, so it is safe in any thread.
    """
    if _HAS_INNER_FRAME:  # PyFrameObject.f_frame, then _PyInterpreterFrame.localsplus
        return ctypes.POINTER(kind).from_address(id(frame) + object.__basicsize__ + _WORD), _INNER_FRAME_WORDS
    return ctypes.cast(id(frame), ctypes.POINTER(kind)), FrameType.__basicsize__ // _WORD - 1  # f_localsplus


def _has_known_layout(first: object, second: object) -> bool:
    """Test the layout on this function's own frame, whose first two variables are its arguments."""
    if sys.implementation.name != "cpython" or _WORD != 8:
        return False
    addresses, start = _slots(sys._getframe(), ctypes.c_size_t)
    return [addresses[start], addresses[start + 1]] == [id(first), id(second)]


CAN_READ_VARIABLES = _HAS_LOCALS_PROXY or _has_known_layout(object(), object())


def is_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & _OPTIMIZED)


def variables_of(frame: FrameType, only: str | None = None) -> dict[str, Any]:
    """Return a copy of a function's variables, or of the one that `only` names."""
    if _HAS_LOCALS_PROXY:
        variables = frame.f_locals
        return dict(variables.items()) if only is None else {only: variables.get(only)}
    if not CAN_READ_VARIABLES:
        return {}
    code, found = frame.f_code, {}
    slots, start = _slots(frame, ctypes.py_object)
    for index, name in enumerate(_slot_names(code), start):
        if only is None or name == only:
            try:
                value = slots[index]
                is_cell = type(value) is CellType and (name in code.co_cellvars or name in code.co_freevars)
                found[name] = value.cell_contents if is_cell else value
            except ValueError:  # The variable is not assigned.
                continue
    return found


def _slot_names(code: CodeType) -> list[str]:
    own_cells = [name for name in code.co_cellvars if not (_HAS_INNER_FRAME and name in code.co_varnames)]
    return [*code.co_varnames, *own_cells, *code.co_freevars]


def address_on_stack(frame: FrameType, depth: int) -> int:
    """Return the address at that depth of the frame's stack of values. It may be left over from earlier."""
    if not 0 <= depth < frame.f_code.co_stacksize:
        return 0
    slots, start = _slots(frame, ctypes.c_size_t)
    return int(slots[start + len(_slot_names(frame.f_code)) + depth]) & ~_TAG_BITS


def variable_ids(frame: FrameType) -> list[int]:
    """Return the ids of a frame's variables. No other thread can see a reference that this takes to one."""
    if _HAS_LOCALS_PROXY:
        return _ids_of_values(frame.f_locals)
    slots, start = _slots(frame, ctypes.c_size_t)
    ids: list[int] = slots[start : start + frame.f_code.co_nlocals]
    return ids if is_function(frame) else ids + _ids_of_values(frame.f_globals)


def _ids_of_values(variables: Any) -> list[int]:
    """This is one C call, so it keeps the GIL. A namespace of another class could run the program's code."""
    if type(variables).__module__ != "builtins":
        return []
    return list(map(id, itertools.chain.from_iterable(map(operator.methodcaller("values"), [variables]))))


def variable_of(frame: FrameType, name: str) -> Any:
    """Return the local or global variable of that name, or None."""
    code = frame.f_code
    if is_function(frame) and (name in code.co_varnames or name in code.co_cellvars):
        return variables_of(frame, name).get(name)
    return dict.get(frame.f_globals, name)
