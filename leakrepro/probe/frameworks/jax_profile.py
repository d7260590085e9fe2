"""Read JAX's device memory profile. It is a pprof profile, and the numbers of the fields are those of profile.proto."""

from __future__ import annotations

import collections
from typing import Any

from .base import GpuStack

_SAMPLE, _LOCATION, _FUNCTION, _STRING = 2, 4, 5, 6


def stacks_in(profile: bytes) -> list[GpuStack]:
    """Return the stacks of the live buffers. The profile also has the compiled programs, which are left out."""
    fields = _fields(profile)
    strings = [text.decode(errors="replace") for text in fields[_STRING]]
    functions = {_number(function, 1): function for function in map(_fields, fields[_FUNCTION])}
    frames = {}
    for location in map(_fields, fields[_LOCATION]):
        line = _fields(location[4][0])
        function = functions[_number(line, 1)]
        frames[_number(location, 1)] = strings[_number(function, 4)], _number(line, 2), strings[_number(function, 2)]
    stacks = []
    for sample in map(_fields, fields[_SAMPLE]):
        labels = {strings[_number(label, 1)]: strings[_number(label, 2)] for label in map(_fields, sample[3])}
        if labels.get("kind") == "buffer":
            _, size = _numbers(sample[2])  # The first value counts the buffers.
            stacks.append(GpuStack(tuple(frames[location] for location in _numbers(sample[1])), size))
    return stacks


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Return the number, and the position after it."""
    value = shift = 0
    while data[at] & 128:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def _fields(message: bytes) -> dict[int, list[Any]]:
    """Return each field's values. A profile has only whole numbers, and strings of bytes."""
    fields: dict[int, list[Any]] = collections.defaultdict(list)
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        value, at = _varint(message, at)
        if key & 7 == 2:
            fields[key >> 3].append(message[at : at + value])
            at += value
        elif key & 7 == 0:
            fields[key >> 3].append(value)
        else:
            raise ValueError("the profile has a field of an unknown type")
    return fields


def _number(fields: dict[int, list[Any]], field: int) -> int:
    return int(fields[field][-1]) if fields[field] else 0  # A zero is left out.


def _numbers(values: list[Any]) -> list[int]:
    """A repeated number may come alone, or packed with others."""
    numbers = []
    for value in values:
        if isinstance(value, int):
            numbers.append(value)
            continue
        at = 0
        while at < len(value):
            number, at = _varint(value, at)
            numbers.append(number)
    return numbers
