"""A line chart of bytes, in braille dots or plain ASCII."""

from collections.abc import Sequence
from typing import NamedTuple

from plotille import Canvas
from rich.text import Text

from leakrepro.units import GIB, MIB, format_number

_BRAILLE = 0x2800
_UPPER_DOTS = 0b00011011
_LOWER_DOTS = 0b11100100
_AXIS_WIDTH = 12


class Line(NamedTuple):
    x: Sequence[float]
    y: Sequence[float]
    style: str = "cyan"
    joined: bool = True
    marker: str = ""  # drawn in place of dots, to tell lines apart without colour


def draw_chart(
    lines: Sequence[Line],
    *,
    width: int,
    height: int,
    unicode: bool,
    x_name: str = "step",
    x_end: float = 0,
    marks: Sequence[float] = (),
    counts: bool = False,
) -> Text:
    """Draw the lines. `x_end` keeps room for steps still to come. `marks` are flagged on the horizontal axis.

    With `counts`, the values are not bytes.
    """
    lines = [line for line in lines if line.x]
    if not lines:
        return Text("(no readings)")
    cells = max(10, width - _AXIS_WIDTH)
    left = min(min(line.x) for line in lines)
    right = max(x_end, *(max(line.x) for line in lines))
    bottom, top = (0, max(1, *(max(line.y) for line in lines))) if counts else _value_range(lines)

    def column_of(x: float, resolution: int) -> int:
        return min(cells * resolution - 1, max(0, round((x - left) / (right - left or 1) * (cells * resolution - 1))))

    grid: list[list[list[tuple[str, Line]]]] = [[[] for _ in range(cells)] for _ in range(height)]
    for line in lines:
        canvas = Canvas(cells, height, xmin=0, ymin=0, xmax=cells * 2, ymax=height * 4)
        dots = [
            (column_of(x, 2), round((y - bottom) / (top - bottom) * (height * 4 - 1)))
            for x, y in zip(line.x, line.y, strict=True)
        ]
        # Each dot is joined to the next. A dot that stands alone is drawn as a line to itself.
        ends = dots[1:] if line.joined and len(dots) > 1 else dots
        for start, end in set(zip(dots, ends, strict=False)):
            canvas.line(*start, *end)
        for row, characters in zip(grid, canvas.plot("\n").split("\n"), strict=True):
            for index, character in enumerate(characters):
                if ord(character) > _BRAILLE:
                    row[index].append((line.marker or (character if unicode else _to_ascii(character)), line))

    tick, wall, corner, floor = "┤│└─" if unicode else "+|+-"
    chart = Text(no_wrap=True, overflow="crop")
    for index, row in enumerate(grid):
        labelled = index in (0, height - 1) or (height % 2 and index == height // 2)
        value = top - (top - bottom) * index / (height - 1)
        label = ""
        if labelled:
            label = f"{round(value):,}" if counts else _axis_label(value, bottom, top)
        chart.append(f"{label:>{_AXIS_WIDTH - 2}} {tick if labelled else wall}", "dim")
        for column, claims in enumerate(row):
            chart.append(*_share_cell(claims, column))
        chart.append("\n")
    marked = {column_of(x, 1) for x in marks}
    axis = "".join("^" if index in marked else floor for index in range(cells))
    first, last = f"{x_name} {format_number(round(left, 1))}", format_number(round(right, 1))
    chart.append(f"{corner:>{_AXIS_WIDTH}}{axis}\n{'':{_AXIS_WIDTH}}{first}{last:>{max(1, cells - len(first))}}", "dim")
    return chart


def _share_cell(claims: Sequence[tuple[str, Line]], column: int) -> tuple[str, str]:
    """Choose the character and style of a cell that several lines cross.

    Points stay on top. Lettered lines that run together take turns, or all but one would vanish.
    """
    if not claims:
        return " ", ""
    points = [claim for claim in claims if not claim[1].joined]
    if points:
        character, line = points[-1]
    elif claims[-1][1].marker:
        character, line = claims[-1 - column % len(claims)]
    else:
        character, line = claims[-1]
    return character, line.style


def _value_range(lines: Sequence[Line]) -> tuple[float, float]:
    """Return the bottom and top of the vertical axis.

    They are at least 2% of the level apart, or a flat curve's noise would fill the chart like a leak.
    """
    low, high = min(min(line.y) for line in lines), max(max(line.y) for line in lines)
    padding = max(0.0, max(0.02 * high, MIB) - (high - low)) / 2
    bottom = max(0.0, low - padding)
    return bottom, bottom + (high - low) + 2 * padding


def _axis_label(value: float, bottom: float, top: float) -> str:
    unit, name = (GIB, "GiB") if top >= 9 * GIB else (MIB, "MiB")
    decimals = 0 if top - bottom >= 10 * unit else 1
    return f"{value / unit:.{decimals}f} {name}"


def _to_ascii(braille: str) -> str:
    dots = ord(braille) - _BRAILLE
    if not dots & _UPPER_DOTS:
        return "."
    return ":" if dots & _LOWER_DOTS else "'"
