"""Every reading of one or more runs, as CSV."""

import csv
import io
from collections.abc import Iterator, Sequence

from leakrepro.record import layers
from leakrepro.record.model import Curve
from leakrepro.views.content.result import Result
from leakrepro.views.export.base import Format, has_mark
from leakrepro.views.terminal.console import literal

_FIRST_COLUMNS = ("run", "name", "source", "step", "seconds", "step_seconds")


def render(result: Result) -> bytes:
    """Write the readings as CSV. A reading that was not taken is an empty cell."""
    curves = [
        ([number, _as_text(record.workload.label), source], _columns(curve))
        for number, record in enumerate(result.records, 1)
        for source, curve in (
            ("probe", record.samples),
            ("timer", record.timeline),
            *((f"process {process.pid}", process.timeline) for process in record.processes),
        )
    ]
    headings = list(dict.fromkeys([*_FIRST_COLUMNS, *(name for _, columns in curves for name in columns)]))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, headings))
    for labels, columns in curves:
        writer.writerows(_rows(labels, [columns.get(name) for name in headings[len(labels) :]]))
    return text.getvalue().encode()


def _columns(curve: Curve) -> dict[str, Sequence[float | None]]:
    def unit(layer: str) -> str:
        return "count" if layer == layers.OBJECTS else "bytes"

    return {
        "step": curve.step,
        "seconds": curve.seconds,
        "step_seconds": curve.step_seconds,
        **{f"{layer}_{unit(layer)}": column for layer, column in curve.layers.items()},
        **{f"{layer}_high_{unit(layer)}": column for layer, column in curve.highs.items()},
        **{f"counter: {name}": column for name, column in curve.counters.items()},
    }


def _rows(labels: Sequence[object], columns: list[Sequence[float | None] | None]) -> Iterator[list[object]]:
    for row in range(len(columns[0] or [])):
        yield [*labels, *(column[row] if column else None for column in columns)]


def _as_text(text: str) -> str:
    """Escape a cell's text, since a spreadsheet would run a cell that starts like a formula."""
    line = " ".join(literal(text).plain.split())
    return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line


CSV = Format(render, lambda path: has_mark(path, ",".join(_FIRST_COLUMNS).encode()))
