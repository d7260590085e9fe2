"""A result of several runs, reduced to what any format can draw: a chart, a table and a conclusion."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from leakrepro.record.model import Record


class Series(NamedTuple):
    name: str
    x: Sequence[float]
    y: Sequence[float]  # bytes
    kind: Literal["line", "points"] = "line"
    ranges: Sequence[tuple[float, float]] = ()  # the low and high of each point, for formats that can show them


class Figure(NamedTuple):
    title: str
    x_name: str
    series: Sequence[Series]
    counts: bool = False  # in place of bytes


class Digest(NamedTuple):
    """All text is plain; each format escapes it."""

    title: str
    figures: Sequence[Figure]
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    facts: Sequence[tuple[str, str]]
    conclusion: str
    command: Sequence[str] = ()  # the arguments to `leakrepro` that make this result again
    records: Sequence[Record] = ()  # the runs behind it, the most telling first
