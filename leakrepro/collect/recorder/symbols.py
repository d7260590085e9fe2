"""Name the function at an offset in a shared library."""

import ctypes
import functools
import mmap
import re
import struct
from typing import Any

import numpy as np

# The layouts of a section header and of a symbol in a 64-bit ELF file.
_SECTION = np.dtype([
    ("name", "u4"), ("type", "u4"), ("flags", "u8"), ("address", "u8"), ("offset", "u8"), ("size", "u8"),
    ("link", "u4"), ("info", "u4"), ("alignment", "u8"), ("entry_size", "u8"),
])  # fmt: skip
_SYMBOL = np.dtype([("name", "u4"), ("info", "u1"), ("other", "u1"), ("section", "u2"), ("at", "u8"), ("size", "u8")])
_FULL_TABLE, _EXPORTED_TABLE, _FUNCTION = 2, 11, 2
_INNERMOST_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}\b.*")
_LONGEST_NAME = 120


@functools.lru_cache(maxsize=4096)
def function_at(library: str, offset: int) -> str | None:
    try:
        image, starts, symbols, names_at = _functions_of(library)
    except (OSError, ValueError, IndexError, struct.error):
        return None
    index = int(np.searchsorted(starts, offset, side="right")) - 1
    if index < 0 or offset >= symbols["at"][index] + symbols["size"][index]:
        return None
    start = names_at + int(symbols["name"][index])
    return _shortened(_demangled(image[start : image.find(b"\0", start)]))


@functools.lru_cache(maxsize=16)
def _functions_of(library: str) -> tuple[mmap.mmap, Any, Any, int]:
    """Return the mapped file, its functions' sorted addresses, their symbols, and the offset of their names.

    NumPy reads the symbol table, because PyTorch's has 400,000 entries, over which an ELF library takes many seconds.
    """
    with open(library, "rb") as file:
        image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    offset, count = struct.unpack_from("Q12xH", image, 40)  # the header's e_shoff and e_shnum
    sections = np.frombuffer(image, _SECTION, count, offset)
    tables = [*sections[sections["type"] == _FULL_TABLE], *sections[sections["type"] == _EXPORTED_TABLE]]
    table = tables[0]  # A stripped library has only its exported symbols.
    symbols = np.frombuffer(image, _SYMBOL, int(table["size"]) // _SYMBOL.itemsize, int(table["offset"]))
    functions = np.flatnonzero((symbols["info"] & 15 == _FUNCTION) & (symbols["size"] > 0))
    symbols = symbols.take(functions[np.argsort(symbols["at"][functions])])
    return image, symbols["at"].astype(np.int64), symbols, int(sections[table["link"]]["offset"])


@functools.cache
def _cpp_runtime() -> Any:
    return ctypes.CDLL("libstdc++.so.6")  # NumPy has loaded it.


def _demangled(name: bytes) -> str:
    demangle = _cpp_runtime()["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    address = demangle(name, None, None, None) if name.startswith(b"_Z") else None
    if address:
        name = ctypes.string_at(address)
        _cpp_runtime().free(ctypes.c_void_p(address))
    return name.decode(errors="replace")


def _shortened(name: str) -> str:
    """Return a function's name without its template arguments, parameters and return type."""
    name = _RUST_HASH.sub("", name).replace("(anonymous namespace)::", "").replace("new[]", "new")
    while (shorter := _INNERMOST_BRACKETS.sub("", name)) != name:
        name = shorter
    # The longest word is the name, and the others are its return type and qualifiers. "operator new" is one word.
    words = name.replace("operator ", "operator\0").split() or [name]
    return max(words, key=len).replace("\0", " ")[:_LONGEST_NAME]
