"""Save what the program writes to files that it never closes.

At exit, a free-threaded Python finalizes objects in an order that depends on where they lie in the heap. It can close
a file before the buffer in front of it, or before a finalizer writes to it. The probe moves things in the heap, so it
could cause that.
"""

from __future__ import annotations

import contextlib
import gc
import io
import os
import stat
import sys
from typing import Any

CAN_LOSE_DATA = "t" in sys.abiflags
_BUFFERS = {id(io.BufferedWriter), id(io.BufferedRandom)}  # Hashing a class could run its metaclass's code.


def close_files_last() -> None:
    """Keep the open files alive in `sys`, which Python empties after the program's modules.

    Each file is then closed from the outside in: the text layer, the buffer, and the descriptor.
    """
    kinds = {id(io.TextIOWrapper), *_BUFFERS}
    vars(sys)["_leakrepro_files"] = [file for file in gc.get_objects() if id(type(file)) in kinds and _is_plain(file)]


def _is_plain(file: Any) -> bool:
    """Whether it is a regular file, with built-in classes only.

    Keeping a subclass would keep the program's modules alive, and a finalizer may wait for a pipe to close.
    """
    with contextlib.suppress(OSError, ValueError):  # A closed file raises.
        buffer = file.buffer if type(file) is io.TextIOWrapper else file
        if id(type(buffer)) in _BUFFERS and type(buffer.raw) is io.FileIO:
            return stat.S_ISREG(os.fstat(buffer.fileno()).st_mode)
    return False
