"""What arrays and open files keep outside Python's sight."""

from __future__ import annotations

import _socket
import contextlib
import io
import math
import mmap
import sys
from typing import Any, Sequence

from .. import linux
from ..frameworks import ARRAY_TYPES, FRAMEWORKS
from ..frameworks.base import Arrays, Buffer
from ..interpreter.objects import bases_of, is_a, module_of, name_of

# What a framework allocates besides the data. Rough, but it is all that a scalar or an emptied graph costs.
TENSOR_BYTES = 400
GRAPH_NODE_BYTES = 650
SMALLEST_RESERVED = 1 << 20  # A smaller array is not checked for pages that were never written to.
FILES = (io.FileIO, _socket.socket)


def numpy_field(array: Any, name: str) -> Any:
    return getattr(sys.modules["numpy"].ndarray, name).__get__(array)


class _NumPy(Arrays):
    """It has no `buffer_of`, since the walks follow a NumPy view to its base themselves."""

    class_name = ("numpy", "ndarray")

    def field_of(self, array: Any, name: str) -> Any:
        return numpy_field(array, name)


class _Pillow(Arrays):
    class_name = ("", "ImagingCore")

    def buffer_of(self, array: Any) -> Buffer:
        width, height = array.size
        size = width * height * (1 if array.mode in ("1", "L", "P") else 4)
        return Buffer(0, size, size, 1, False)


NUMPY = _NumPy()
_FAMILIES = {family.class_name: family for family in (NUMPY, _Pillow(), *ARRAY_TYPES)}
_PACKAGES = {*FRAMEWORKS, *(package for package, _ in _FAMILIES if package)}


def family_of(kind: type, others: Sequence[Arrays] = ()) -> Arrays | None:
    """Return what is known of that type of array, or None if it is no array."""
    families = {**_FAMILIES, **{family.class_name: family for family in others}} if others else _FAMILIES
    for base in bases_of(kind):
        name = name_of(base)
        family = families.get((module_of(base).partition(".")[0], name)) or families.get(("", name))
        if family:
            return family
    return None


def buffer_of(array: Any, family: Arrays) -> Buffer | None:
    """Return None if the buffer cannot be told, as for a sparse array."""
    try:
        return family.buffer_of(array)
    except Exception:
        return None


def untouched(address: int, size: int) -> int:
    return linux.untouched_bytes(address, size) if address and size >= SMALLEST_RESERVED else 0


def untouched_in_numpy(array: Any, size: int) -> int:
    return untouched(numpy_field(array, "__array_interface__")["data"][0], size) if size >= SMALLEST_RESERVED else 0


def mapped_size(mapping: Any) -> int:
    return 0 if vars(mmap.mmap)["closed"].__get__(mapping) else mmap.mmap.__len__(mapping)


def shape_of(array: Any, family: Arrays) -> str:
    """Return text such as `float32[8, 64]`."""
    field = family.field_of
    try:
        dtype = field(array, "dtype")
        return f"{getattr(dtype, 'name', None) or str(dtype).rpartition('.')[2]}{list(map(int, field(array, 'shape')))}"
    except Exception:
        return str(name_of(type(array)))


def is_open(file: Any) -> bool:
    """`file` is an instance of one of FILES."""
    return not vars(io.FileIO)["closed"].__get__(file) if is_a(file, io.FileIO) else _socket.socket.fileno(file) >= 0


def describe_argument(value: Any) -> str:
    """Describe what a compiler's cache would use as its key: a plain value, or an array's type and shape."""
    kind = type(value)
    if value is None or any(kind is plain for plain in (bool, int, float, str)):
        return repr(value)[:40]
    if kind is tuple or kind is list or kind is dict:
        parts = list(value.values() if kind is dict else value)
        inside = ", ".join(describe_argument(part) if part is not value else "..." for part in parts[:8])
        more = f", ... {len(parts)} in all" if len(parts) > 8 else ""
        return f"({inside}{more})"
    if module_of(kind).partition(".")[0] in _PACKAGES:
        with contextlib.suppress(Exception):
            sizes = [math.nan if size is None else int(size) for size in value.shape]
            return f"{getattr(value.dtype, 'name', 'array')}{sizes}".replace("nan", "None")
    return name_of(kind)  # type: ignore[no-any-return]
