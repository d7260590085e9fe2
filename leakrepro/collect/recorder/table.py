"""Read one process's table. Its format is in recorder/table.h. The process may be writing to it meanwhile."""

import os
from typing import Any

import numpy as np

_MAGIC = 0x316F727065726B6C
_MAX_SITES, _NAME_BYTES, _MAX_DEPTH, _NATIVE_DEPTH, _CELLS = 65536, 2 << 20, 96, 8, 96
_MAX_STACKS = 16384
HEAP, UNTOUCHED, MAPPED, POOL = range(4)
_ENCODINGS = {0: "utf-8", 1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}  # by the width of a name's characters

_HEADER = np.dtype([
    ("magic", "u8"), ("pid", "u4"), ("stack_count", "u4"), ("site_count", "u4"), ("name_bytes", "u4"), ("cell", "u4"),
    ("newest_stack", "u4"), ("moment_count", "u4"), ("peak_bytes", "i8"), ("peak_number", "u8"), ("peak_time", "f8"),
    ("cell_times", "f8", _CELLS),
], align=True)  # fmt: skip
_SITE = np.dtype([("file", "u4"), ("function", "u4"), ("line", "u4")])
_STACK = np.dtype([
    ("key", "u8"), ("bytes", "i8"), ("bytes_at_peak", "i8"), ("peak_number", "u8"), ("variance", "f8"),
    ("sampled_time", "f8"), ("dispersion", "f4"), ("kind", "u1"), ("in_native_thread", "u1"), ("depth", "u2"),
    ("sites", "u4", _MAX_DEPTH),
    ("lows", "f4", _CELLS), ("latest", "u4", (_NATIVE_DEPTH, 2)), ("lasting", "u4", (_NATIVE_DEPTH, 2)),
], align=True)  # fmt: skip
_MOMENT = np.dtype([("stack", "i8"), ("size", "i8"), ("own", "i8"), ("crest", "i8", 3)])
_NAMES_AT = _HEADER.itemsize + _MAX_SITES * _SITE.itemsize
_MOMENTS_AT = _NAMES_AT + _NAME_BYTES + _MAX_STACKS * _STACK.itemsize


class Table:
    """A copy of the table's contents. `stacks`, `at_peak`, `is_newest` and `lows` have a row for each stack."""

    def __init__(self, descriptor: int) -> None:
        def read(kind: np.dtype[Any], count: int, offset: int) -> Any:
            return np.frombuffer(os.pread(descriptor, int(count) * kind.itemsize, offset), kind)

        (header,) = read(_HEADER, 1, 0)
        if header["magic"] != _MAGIC:
            raise ValueError("it is not a table of this release's recorder")
        cells = int(header["cell"]) + 1
        self.times, self.peak_time = header["cell_times"][:cells], float(header["peak_time"])
        stacks = read(_STACK, header["stack_count"], _NAMES_AT + _NAME_BYTES)
        moments = read(_MOMENT, header["moment_count"], _MOMENTS_AT)
        self.moments = moments[moments["stack"] < len(stacks)]
        self._numbered_stacks = stacks
        # A stack that has not changed since the latest peak has an older peak number, and still has its bytes of then.
        at_peak = np.where(stacks["peak_number"] == header["peak_number"], stacks["bytes_at_peak"], stacks["bytes"])
        # This marks the stack that holds the untouched part of the newest large block.
        is_newest = (np.arange(len(stacks)) == header["newest_stack"]) & (stacks["kind"] == UNTOUCHED)
        is_used = (stacks["key"] != 0) | (np.arange(len(stacks)) == 0)
        kept = is_used & ((at_peak > 0) | stacks["lows"][:, :cells].any(axis=1) | is_newest)
        self._all_stacks = stacks[is_used]
        self.stacks, self.at_peak, self.is_newest = stacks[kept], at_peak[kept], is_newest[kept]
        self.lows = self.stacks["lows"][:, :cells].clip(0)

        # Sites and names are only ever appended. So counts that are read after the stacks cover all that they refer to.
        (header,) = read(_HEADER, 1, 0)
        self.sites = read(_SITE, header["site_count"], _HEADER.itemsize)
        self._names = os.pread(descriptor, int(header["name_bytes"]), _NAMES_AT)

    def sampled_times(self) -> Any:
        """Return, for each site, when a stack through it last allocated. That shows which code still runs."""
        stacks, times = self._all_stacks, np.zeros(len(self.sites))
        rows, columns = np.nonzero(np.arange(_MAX_DEPTH) < stacks["depth"][:, None])
        np.maximum.at(times, np.minimum(stacks["sites"][rows, columns], len(times) - 1), stacks["sampled_time"][rows])
        return times

    def sites_of(self, number: int) -> list[int]:
        """Return the sites of the stack that a moment refers to, the innermost first."""
        stack = self._numbered_stacks[number]
        return [min(site, len(self.sites) - 1) for site in stack["sites"][: stack["depth"]].tolist()]

    def name(self, offset: int) -> str:
        """A name is stored as its size in bytes (2 bytes), the width of its characters (1 byte), and its text."""
        size, width = int.from_bytes(self._names[offset : offset + 2], "little"), self._names[offset + 2]
        return self._names[offset + 3 : offset + 3 + size].decode(_ENCODINGS[width], "replace")
