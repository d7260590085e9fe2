"""Sizes and durations, as people type and read them."""

import re

from leakrepro.errors import BadInputError

KIB = 2**10
MIB = 2**20
GIB = 2**30

_QUANTITY = re.compile(r"\s*(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*([a-z]*)\s*", re.ASCII)
_BYTES_PER_UNIT = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS_PER_UNIT = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def _split_quantity(text: str) -> tuple[float, str] | None:
    match = _QUANTITY.fullmatch(" ".join(text.lower().split()))
    return (float(match[1]), match[2]) if match else None


def parse_size(text: str, name: str) -> int:
    """Return the bytes in `4G`, `4 GiB` or `1.5GB`. `name` is the option or key, for the error."""
    quantity = _split_quantity(text)
    if quantity and not quantity[1]:
        raise BadInputError(f"{name}: {text!r} has no unit. Write it as {text.strip()}MiB or {text.strip()}GiB.")
    if not quantity or quantity[1] not in _BYTES_PER_UNIT:
        raise BadInputError(f"{name}: {text!r} is not a size. Write one like 512MiB, 4G or 1.5GB.")
    return round(quantity[0] * _BYTES_PER_UNIT[quantity[1]])


def parse_memory_limit(text: str, name: str) -> int:
    limit = parse_size(text, name)
    if not 16 * MIB <= limit < 2**60:
        raise BadInputError(f"{name}: {text!r} is out of range. Python itself needs 16MiB; try 2GiB.")
    return limit


def parse_duration(text: str, name: str) -> float:
    """Return the seconds in `90`, `90s`, `5m` or `2h`."""
    quantity = _split_quantity(text)
    if not quantity or quantity[1] not in _SECONDS_PER_UNIT or quantity[0] == 0:
        raise BadInputError(f"{name}: {text!r} is not a time above zero. Write one like 90, 90s, 5m or 2h.")
    return quantity[0] * _SECONDS_PER_UNIT[quantity[1]]


def format_number(value: float) -> str:
    """Format a number with about three significant digits, and never an exponent."""
    if abs(value) >= 100 or value == int(value):
        return f"{round(value):,}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def format_size(size: float) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if abs(size) >= unit:
            return f"{format_number(size / unit)} {name}"
    return f"{round(size)} B"


def format_duration(seconds: float) -> str:
    for unit, name, smallest in ((86400, "days", 2), (3600, "h", 2), (60, "min", 2), (1, "s", 1)):
        if seconds >= unit * smallest:
            return f"{seconds / unit:,.{int(seconds < 10 * unit)}f} {name}".replace(".0 ", " ")
    return f"{format_number(seconds * 1000)} ms"


def plural(count: float, noun: str) -> str:
    return f"{format_number(count)} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def how_often(pace: float, unit: str) -> str:
    """Put a count for each `unit` into words: "3 times a step", "every step" or "every 20 steps"."""
    if round(pace, 1) > 1:
        return f"{float(f'{pace:.2g}'):g} times a {unit}"
    return f"every {unit}" if round(1 / pace, 1) <= 1 else f"every {float(f'{1 / pace:.2g}'):g} {unit}s"
