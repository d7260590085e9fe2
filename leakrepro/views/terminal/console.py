"""Printing that holds up when piped, narrow, colourless or not in UTF-8."""

import re
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

MAX_WIDTH = 100
LABEL_STYLES = {"leak": "red", "oversized": "red", "plateau": "cyan", "stable": "green", "inconclusive": "yellow"}

_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def make_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if console.width > MAX_WIDTH:
        console.width = MAX_WIDTH
    return console


def has_unicode(console: Console) -> bool:
    return console.encoding.startswith("utf")


def literal(text: object, style: str = "") -> Text:
    """Make untrusted text safe to print: it gets no markup, and no control character that could drive the terminal."""
    cleaned = _COLOUR_CODES.sub("", str(text)).replace("\r\n", "\n")
    return Text(_CONTROLS.sub(lambda match: ascii(match[0])[1:-1], cleaned), style, overflow="fold")


def prose(text: str) -> Text:
    """Remove the text's line breaks, but for those between paragraphs, so that it is wrapped anew."""
    return literal("\n\n".join(" ".join(paragraph.split()) for paragraph in text.strip().split("\n\n")))


def facts(rows: Iterable[tuple[str, RenderableType | None]]) -> Table:
    """Make a table of labelled lines. Rows with no content are left out."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, content in rows:
        if content:
            table.add_row(literal(label), literal(content) if isinstance(content, str) else content)
    return table


def columns(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(literal(heading), overflow="fold")
    return table


def emit(console: Console, *renderables: RenderableType) -> None:
    """Print without the trailing spaces that tables pad their rows with."""
    for renderable in renderables:
        for line in console.render_lines(renderable, pad=False) or [[]]:
            while line and not line[-1].text.strip():
                line.pop()
            if line:
                line[-1] = Segment(line[-1].text.rstrip(), line[-1].style)
            console.print(Segments([*line, Segment.line()]), end="")


def emit_verbatim(console: Console, text: object, style: str = "") -> None:
    """Print without wrapping, so that a path or a command can be copied."""
    console.print(literal(text, style), soft_wrap=True)
