"""Find the instruction by which a loop asks its iterator for an item."""

from __future__ import annotations

import dis
from types import CodeType
from typing import Iterator, NamedTuple

_LOADS_OF_A_NAME = ("LOAD_GLOBAL", "LOAD_NAME")
_CALLS = ("CALL", "CALL_FUNCTION")


class Operation(NamedTuple):
    name: str
    argument: object
    line: int
    first: int  # the offset of its first prefix, where some releases leave the frame while it runs
    last: int  # its own offset


def operations_of(code: CodeType) -> Iterator[Operation]:
    line, first, starts = 0, None, dict(dis.findlinestarts(code))
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        first = instruction.offset if first is None else first
        if instruction.opname not in ("EXTENDED_ARG", "PRECALL"):  # In Python 3.11, PRECALL may make the call itself.
            yield Operation(instruction.opname, instruction.argval, line, first, instruction.offset)
            first = None


def find_for(code: CodeType, lines: range, is_async: bool) -> Operation | None:
    """Find the `for` whose header is on those lines. From Python 3.12, a comprehension's loops are in the same code."""
    is_comprehension, comprehension_end = False, -1
    for operation in operations_of(code):
        if operation.last < comprehension_end:
            continue
        if operation.name == "LOAD_FAST_AND_CLEAR":
            is_comprehension = True
        elif is_comprehension and operation.name in ("FOR_ITER", "GET_ANEXT"):
            is_comprehension = False
            comprehension_end = operation.argument if isinstance(operation.argument, int) else -1
        elif operation.name == ("GET_ANEXT" if is_async else "FOR_ITER") and operation.line in lines:
            return operation
    return None


def find_next(code: CodeType, lines: range) -> Operation | None:
    """Find the last call of `next` on those lines. A `while` may have two copies of its test, and repeats the last."""
    found, is_loaded = None, False
    for operation in operations_of(code):
        if operation.name in _LOADS_OF_A_NAME and operation.argument == "next" and operation.line in lines:
            is_loaded = True
        elif is_loaded and operation.name in _CALLS:
            found, is_loaded = operation, False
    return found
