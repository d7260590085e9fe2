"""A profile for `go tool pprof`. The numbers of the fields are those of profile.proto, in the pprof project."""

import gzip
from collections.abc import Hashable
from pathlib import Path
from typing import TypeVar

from leakrepro.errors import BadInputError
from leakrepro.record.allocations import AllocationStack
from leakrepro.views.content.result import Result
from leakrepro.views.export.base import Format

_MARK = "leakrepro"  # It is the first string of every export.
Item = TypeVar("Item", bound=Hashable)


def _varint(value: int) -> bytes:
    digits = [value >> shift & 127 for shift in range(0, max(1, value.bit_length()), 7)]
    return bytes([*(digit | 128 for digit in digits[:-1]), digits[-1]])


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


_START = _message((6, b""), (6, _MARK.encode()))


def is_own(path: Path) -> bool:
    try:
        with gzip.open(path) as file:
            return file.read(len(_START)) == _START
    except (OSError, EOFError):
        return False


def _index(table: dict[Item, int], item: Item) -> int:
    return table.setdefault(item, len(table))


def _lines(stack: AllocationStack) -> list[tuple[str, str, int]]:
    """Return each frame's function, file and line, the innermost first.

    A name such as `<module>` is rewritten, since pprof would drop its brackets.
    """
    lines = [(frame.function or frame.library, frame.library, 0) for frame in stack.native]
    for frame in stack.frames:
        is_named = not frame.function.startswith("<")
        lines.append(
            (frame.function if is_named else f"{Path(frame.file).name}:{frame.function[1:-1]}", frame.file, frame.line)
        )
    return lines or [("no Python stack", "", 0)]


def render(result: Result) -> bytes:
    from leakrepro.analysis.allocations import at_peak
    from leakrepro.views.content.allocations import device_to_show

    record = result.records[0]
    stacks = record.stacks_on(device_to_show(record))  # pprof would add up the two memories.
    if not stacks:
        reason = record.recorder_problem or "It was made by an earlier release, or from outside the process."
        raise BadInputError(f"This record has no allocations to export. {reason}")
    strings = {"": 0, _MARK: 1}
    functions: dict[tuple[str, str], int] = {}
    locations: dict[tuple[int, int], int] = {}
    fields: list[tuple[int, int | bytes]] = [
        (1, _message((1, _index(strings, name)), (2, _index(strings, "bytes")))) for name in ("growth", "peak")
    ]
    for stack in stacks:
        path = [_index(locations, (_index(functions, (name, file)), line)) for name, file, line in _lines(stack)]
        values = max(0, stack.growth_bytes or 0), at_peak(record, stack)
        kind = _message((1, _index(strings, "kind")), (2, _index(strings, stack.kind)))
        fields.append(
            (2, _message(*((1, number + 1) for number in path), *((2, value) for value in values), (3, kind)))
        )
    # A mapping that says it has names and lines keeps pprof from looking for a program to read them from.
    fields.append((3, _message((1, 1), (5, _index(strings, "python")), (7, 1), (8, 1), (9, 1))))
    for (function, line), number in locations.items():
        fields.append((4, _message((1, number + 1), (2, 1), (4, _message((1, function + 1), (2, line))))))
    for (name, file), number in functions.items():
        fields.append((5, _message((1, number + 1), (2, _index(strings, name)), (4, _index(strings, file)))))
    has_grown = record.verdict.growth_bytes and record.verdict.label != "oversized"
    fields.append((14, _index(strings, "growth" if has_grown else "peak")))
    return gzip.compress(_message(*((6, text.encode()) for text in strings), *fields), mtime=0)


PPROF = Format(render, is_own, needs_one_run=True)
