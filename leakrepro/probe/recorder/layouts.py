"""Where each release of CPython keeps a frame's code and line, on 64-bit machines.

The offsets are those of each release's headers. The recorder tries a layout on a known stack before it uses it.
"""

from __future__ import annotations

import sys
from typing import NamedTuple

_NONE = -1
_LINES_3_7, _LINES_3_10, _LINES_3_11 = range(3)  # the formats of a code object's table of lines


class Layout(NamedTuple):
    """This is `struct layout` in recorder/recorder.h."""

    thread_frame: int = 24
    cframe_frame: int = _NONE  # Python 3.11 and 3.12 reach the frame through one more struct.
    frame_previous: int = 24
    frame_code: int = 32
    frame_instruction: int = 104
    frame_owner: int = _NONE
    frame_copy: int = _NONE  # Without the GIL, this says which copy of the bytecode the frame runs.
    entry_owner: int = 3  # From this value of `owner`, a frame is the interpreter's own.
    code_file: int = 96
    code_name: int = 104
    code_first_line: int = 36
    code_lines: int = 112
    code_instructions: int = _NONE
    code_copies: int = _NONE
    line_format: int = _LINES_3_7
    object_header: int = 16
    text_kind_shift: int = 2
    ascii_data: int = 48
    text_data: int = 72


_3_7 = Layout()
_3_8 = _3_7._replace(code_file=104, code_name=112, code_first_line=40, code_lines=120)
_3_10 = _3_8._replace(frame_instruction=96, line_format=_LINES_3_10)
_3_11 = _3_10._replace(
    thread_frame=56, cframe_frame=8, frame_previous=48, frame_instruction=56, line_format=_LINES_3_11,
    code_file=112, code_name=120, code_first_line=72, code_lines=136, code_instructions=184,
)  # fmt: skip
_3_12 = _3_11._replace(
    cframe_frame=0, frame_previous=8, frame_code=0, frame_owner=70, code_first_line=68, code_instructions=192,
    ascii_data=40, text_data=56,
)  # fmt: skip
_3_13 = _3_12._replace(thread_frame=72, cframe_frame=_NONE, code_instructions=200)
_3_14 = _3_13._replace(frame_owner=74, code_instructions=208)
_3_13T = _3_13._replace(
    code_file=128, code_name=136, code_first_line=84, code_lines=152, code_instructions=216,
    object_header=32, ascii_data=56, text_data=72,
)  # fmt: skip
_3_14T = _3_13T._replace(frame_owner=78, frame_copy=72, code_instructions=232, code_copies=224, text_kind_shift=8)

_LAYOUTS = {
    "3.7": _3_7, "3.8": _3_8, "3.9": _3_8, "3.10": _3_10, "3.11": _3_11, "3.12": _3_12, "3.13": _3_13, "3.14": _3_14,
    "3.13t": _3_13T, "3.14t": _3_14T,
}  # fmt: skip


def own_layout() -> Layout | None:
    layout = _LAYOUTS.get(f"{sys.version_info[0]}.{sys.version_info[1]}{'t' if 't' in sys.abiflags else ''}")
    is_usual = sys.implementation.name == "cpython" and layout and layout.object_header == object.__basicsize__
    return layout if is_usual else None
