"""Python's own allocator of small objects, whose pools malloc does not count."""

from __future__ import annotations

import ctypes
import re
import sys
from typing import Any

from ..interpreter.gil import can_read_other_threads, has_subinterpreters
from ..recorder import print_object_statistics

BYTES_PER_OBJECT = 64  # This estimate is used where the real sizes cannot be read.

_REPORT_BYTES = 8192
_Report = ctypes.c_char * _REPORT_BYTES
_BLOCK_BYTES = re.compile(rb"# bytes in allocated blocks *= *([\d,]+)")
_api: Any = ctypes.PyDLL(None)
_api.fmemopen.restype = ctypes.c_void_p


def count_objects() -> int:
    """Return the number of small objects. Zero means unknown, as under PYTHONMALLOC=malloc."""
    return 0 if has_subinterpreters() else sys.getallocatedblocks()


def object_bytes() -> int:
    """Return the bytes in small objects, from the report that sys._debugmallocstats() prints. Zero means unknown."""
    if not (hasattr(_api, "_PyObject_DebugMallocStats") and can_read_other_threads()):
        return 0
    report = _Report()
    stream = ctypes.c_void_p(_api.fmemopen(report, ctypes.c_size_t(_REPORT_BYTES - 1), b"w"))
    if not stream:
        return 0
    try:
        print_object_statistics(_api._PyObject_DebugMallocStats, stream)
    finally:
        _api.fclose(stream)
    found = _BLOCK_BYTES.search(report.value)
    return int(found.group(1).replace(b",", b"")) if found else 0
