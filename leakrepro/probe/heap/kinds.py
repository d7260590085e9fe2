"""How a census treats the objects of one type."""

from __future__ import annotations

import mmap
import types
from typing import Any, Callable, NamedTuple

from ..frameworks.base import Arrays
from ..interpreter.objects import bases_of, collection_base, flags_of, is_a, members_of, module_of
from ..program import files, roots
from . import arrays

_MADE_AT_RUN_TIME, _COLLECTED = 1 << 9, 1 << 14  # a type's flags
_COLLECTOR_HEADER = 16
_ATOMS = (str, bytes, bytearray, int, float, complex, bool, range, object, type(None))
_NEVER_ENTERED = (types.ModuleType, types.CodeType, types.GetSetDescriptorType, types.MemberDescriptorType)
_NATIVE_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
# Their types keep nothing that __sizeof__ and the collector do not show.
_TRANSPARENT = {
    "_contextvars", "_thread", "array", "collections", "datetime", "decimal", "functools", "itertools", "numpy",
    "re", "time", "typing", "types", "weakref",
}  # fmt: skip


class Kind(NamedTuple):
    role: str  # "atom", "skip", "class", "function", "file", "mmap", "numpy", "array" or "plain"
    size: Callable[[Any], int]
    header: int  # the bytes that `size` leaves out
    collection: Any = None
    opaque: bool = False  # It may keep memory that the walk cannot see.
    family: Arrays | None = None


def classify(kind: type) -> Kind:
    if not bases_of(kind):
        return Kind("skip", object.__sizeof__, 0)
    sizers = (members_of(base).get("__sizeof__") for base in bases_of(kind))
    size = next(sizer for sizer in sizers if type(sizer) is types.MethodDescriptorType)
    header = _COLLECTOR_HEADER if flags_of(kind) & _COLLECTED else 0
    if any(kind is atom for atom in _ATOMS):
        return Kind("atom", size, header)
    if issubclass(kind, _NEVER_ENTERED) or files.is_probe_file(roots.file_of(module_of(kind))):
        return Kind("skip", size, header)
    if issubclass(kind, arrays.FILES):
        return Kind("file", size, header)
    if issubclass(kind, mmap.mmap):
        return Kind("mmap", size, header, opaque=True)
    family = arrays.family_of(kind)
    if family:
        return Kind("numpy" if family is arrays.NUMPY else "array", size, header, collection_base(kind), family=family)
    role = "class" if issubclass(kind, type) else "function" if kind is types.FunctionType else "plain"
    return Kind(role, size, header, collection_base(kind), role == "plain" and any(map(_hides_memory, bases_of(kind))))


def _hides_memory(kind: type) -> bool:
    package = module_of(kind).partition(".")[0]
    # Extension types that name no module also appear there. Python's own are never made at run time.
    if package == "builtins" and not flags_of(kind) & _MADE_AT_RUN_TIME:
        return not flags_of(kind) & _COLLECTED and not any(kind is atom for atom in _ATOMS) and kind is not type(...)
    members = members_of(kind)
    if type(members.get("__del__")) is types.FunctionType and _is_users_or_installed(kind):
        return True  # It has something to give back, such as the memory behind a pointer.
    native = type(members.get("__new__")) is types.BuiltinFunctionType or any(
        is_a(member, _NATIVE_METHODS) and member.__objclass__ is kind for member in list(members.values())
    )
    return native and package not in _TRANSPARENT


def _is_users_or_installed(kind: type) -> bool:
    """Whether the user or a library defines it. Python's own finalizers close files and warn."""
    path = roots.file_of(module_of(kind))
    return files.is_user_file(path) or files.is_library_file(path)
