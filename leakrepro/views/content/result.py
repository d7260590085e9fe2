"""Any result, of one run or of several, reduced to what every format can draw."""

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
    counts: bool = False  # The values are counts, not bytes.


class Result(NamedTuple):
    """What a format draws. All its text is plain, and each format escapes it."""

    document: object  # what is saved: a record, a comparison, a sweep, a bisection or a fix
    title: str
    conclusion: str
    figures: Sequence[Figure]
    records: Sequence[Record]  # the runs behind it, the most telling first
    command: Sequence[str] = ()  # the arguments to `leakrepro` that make this result again
    # A result of several runs has a table of them, and facts about them all.
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    facts: Sequence[tuple[str, str]] = ()

    @property
    def only_run(self) -> Record | None:
        """Return the record if the result is a single run. Formats then show its details in place of a table."""
        return self.records[0] if self.records and not self.headings else None
