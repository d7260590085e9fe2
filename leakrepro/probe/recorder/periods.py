"""Use the recorder from inside the process, to ask what each *period* has allocated and not freed.

A period is a numbered stretch of the program, such as one test. Period zero is nobody's.
"""

from __future__ import annotations

import array
import ctypes
import os
import struct
from typing import Any, Callable, Iterator, NamedTuple

from . import start_alone

_MAX_DEPTH = 96
_FIRST_ROOM = 4096
_dladdr = ctypes.PyDLL(None).dladdr
_ENCODINGS = {0: "utf-8", 1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}  # by the width of a name's characters


class Part(NamedTuple):
    """What one period has added to a sampled block. That is all of it, unless the block was resized."""

    address: int
    period: int
    stack: int
    size: int
    weight: int  # It stands for this many bytes.
    whole: int  # This is the size of the block, or zero if it is a mapping.
    caller: int  # This is the address of the code that called malloc, or zero.


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    site: int  # the recorder's number for this line


class Periods:
    def __init__(self) -> None:
        """Start the recorder, in period zero. Raises OSError, with the reason, if that cannot be done."""
        self._native, has_stacks = start_alone()
        if not has_stacks:
            self.stop()
            raise OSError("the recorder does not know this build of Python")
        for name in ("live_parts", "match_objects", "released"):
            getattr(self._native, f"recorder_{name}").restype = ctypes.c_int64
        self._frames: dict[int, Frame] = {}
        self.is_full = False  # A stack was read whose line had no room in the recorder's table.
        self.enter: Callable[[int], object] = self._native.recorder_set_period
        self.enter(0)

    def stop(self) -> None:
        self._native.recorder_stop()

    def live_parts(self) -> list[Part]:
        """Raises OSError if the recorder is off, as it is in a forked child."""
        return list(map(Part._make, _rows(self._native.recorder_live_parts, len(Part._fields))))

    def match(self, addresses: array.array[int], sizes: array.array[int]) -> Iterator[tuple[int, ...]]:
        """Find the sampled blocks that live objects lie in, or point to from their first `sizes` bytes.

        Each match is the object's index, the block's address, and whether the object only points to the block.
        """
        given = [ctypes.c_void_p(values.buffer_info()[0]) for values in (addresses, sizes)]
        return _rows(self._native.recorder_match_objects, 3, *given, ctypes.c_int64(len(addresses)))

    def released(self, period: int, frame: Frame) -> int:
        """Return how many bytes the period has freed that other periods allocated on that line."""
        return int(self._native.recorder_released(period, frame.site))

    def stack_of(self, part: Part) -> tuple[Frame, ...]:
        """The innermost frame comes first. Read it at once, since its slot is reused when its blocks are freed."""
        sites = (ctypes.c_uint32 * _MAX_DEPTH)()
        depth = self._native.recorder_read_stack(part.stack, sites)
        self.is_full |= depth > 0 and not sites[0]
        return tuple([self._frames.get(site) or self._read_frame(site) for site in sites[:depth] if site])

    def _read_frame(self, site: int) -> Frame:
        names = (ctypes.c_size_t * 2)()
        line = self._native.recorder_read_site(site, names)
        self._frames[site] = Frame(_name_at(names[0]), line, _name_at(names[1]), site)
        return self._frames[site]


def library_at(address: int) -> str:
    """Return the file of the shared library that has this code, or an empty string."""
    info = (ctypes.c_char_p * 4)()  # This is a Dl_info, which begins with the file's name.
    return os.fsdecode(info[0] or b"") if _dladdr(ctypes.c_void_p(address), info) else ""


def _name_at(address: int) -> str:
    size, width = struct.unpack("HB", ctypes.string_at(address, 3))
    return ctypes.string_at(address + 3, size).decode(_ENCODINGS[width], "surrogatepass" if width else "replace")


def _rows(fill: Any, width: int, *arguments: Any) -> Iterator[tuple[int, ...]]:
    """Call a function that fills a table of integers, and returns how many rows it needs."""
    room = _FIRST_ROOM
    while True:
        table = (ctypes.c_int64 * (width * room))()
        count = fill(*arguments, table, ctypes.c_int64(room))
        if count < 0:
            raise OSError("the recorder has stopped")
        if count <= room:
            return struct.iter_unpack(f"{width}q", bytes(table)[: 8 * width * count])
        room = 2 * count
