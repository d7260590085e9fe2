"""Write down the values that marked lines compute, as a few numbers each. No value is kept alive or changed."""

from __future__ import annotations

import itertools
import os
import sys
import zlib
from typing import Any, TypeVar

from ..interpreter.unpatched import posix

Value = TypeVar("Value")

ALWAYS_NOTED = 1000  # After this many values of one name, ever fewer are written, so the file stays small.
GAP = 1.01
MOST_ELEMENTS = 1024  # that are read of an array, evenly spaced
MOST_ENTRIES = 16  # that are read of a container
DEPTH = 3


class Notes:
    def __init__(self, path: str) -> None:
        self._file, self._pid = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), os.getpid()
        self._latest: dict[str, tuple[str, int, float]] = {}  # the value, the count so far, and the next to write
        self._ran: set[str] = set()

    def value(self, key: str, position: int | None, value: Value, _: object) -> Value:
        """`position` picks one element of a value that is being unpacked. The last argument only ends the mark."""
        try:
            numbers = summary(value if position is None else value[position], DEPTH)  # type: ignore[index]
        except Exception:  # It is a tracer, or some other stand-in that has no numbers yet.
            return value
        text = " ".join(map(repr, numbers))
        latest, count, due = self._latest.get(key, ("", 0, 0.0))
        # A repeat is passed over, so a value is noted alike whether it is computed once or in each pass.
        if numbers and text != latest:
            if count < ALWAYS_NOTED or count >= due:
                self._write(key, text)
                due = count * GAP
            self._latest[key] = text, count + 1, due
        return value

    def ran(self, place: str, value: object = None, _: object = None) -> object:
        if place not in self._ran:
            self._ran.add(place)
            self._write("ran", place)
        return value

    def _write(self, key: str, text: str) -> None:
        if posix.getpid() == self._pid:
            posix.write(self._file, f"{key}\t{text}\n".encode(errors="replace"))


def summary(value: Any, depth: int) -> list[float]:
    """A number gives the same summary as a tensor that holds it, so `.item()` and `.detach()` change nothing."""
    if value is None or isinstance(value, bool) or callable(value) or depth == 0:
        return []
    if isinstance(value, (int, float)):
        return [float(value)]
    if isinstance(value, (str, bytes)):
        return [float(zlib.crc32(value.encode(errors="replace") if isinstance(value, str) else value))]
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return _of_array(value)
    if isinstance(value, (list, tuple, dict)):
        entries = itertools.islice(value.values() if isinstance(value, dict) else value, MOST_ENTRIES)
    elif hasattr(value, "__dict__"):  # A fitted model or a history has its results in public attributes.
        public = (part for name, part in vars(value).items() if not name.startswith("_"))
        entries = itertools.islice(filter(_is_data, public), MOST_ENTRIES)
    else:
        return summary(value.__getstate__(), depth - 1) if "__getstate__" in vars(type(value)) else []
    return [number for entry in entries for number in summary(entry, depth - 1)]


def _is_data(value: object) -> bool:
    return isinstance(value, dict) or hasattr(value, "dtype")


def _of_array(array: Any) -> list[float]:
    # A tensor cannot be resized once NumPy has seen it, and JAX would compile each new slice.
    is_tensor = hasattr(array, "detach")
    flat = (array.detach() if is_tensor else sys.modules["numpy"].asarray(array)).reshape(-1)
    numbers = [float(number) for number in flat[:: len(flat) // MOST_ELEMENTS + 1].tolist()]
    if len(numbers) <= 1:
        return numbers
    # No terms cancel in these sums, so rounding moves them little. The last depends on the order and the signs.
    signed = sum(place * abs(number) * (2 if number < 0 else 1) for place, number in enumerate(numbers, 1))
    return [float(len(flat)), sum(map(abs, numbers)), signed]
