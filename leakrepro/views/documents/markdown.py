"""Escape untrusted text for GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

from leakrepro.views.terminal.console import literal

# An underscore between letters or digits is never emphasis, and names are easier to read without the backslash.
_MARKUP = re.compile(r"[\\`*\[\]<>&~$#]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_MARKER = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=|:]))")
# GitHub finds mentions, issue numbers, emoji and links after it has read the escapes. Only a code span stops it.
_LIVE_WORD = re.compile(r"@\w|#\d|\bGH-\d|:[\w+-]+:|://|www\.", re.IGNORECASE)


def inline(text: object) -> str:
    """Escape the text on one line, for a sentence, a heading or a list item."""
    words = literal(text).plain.split()
    line = " ".join(code(word) if _LIVE_WORD.search(word) else _MARKUP.sub(r"\\\g<0>", word) for word in words)
    return _BLOCK_MARKER.sub(r"\1\\", line)


def spans(pieces: Iterable[tuple[str, bool]]) -> str:
    """Join pieces into one line. Each piece is a text, and whether that text is code."""
    line = ""
    for text, is_code in pieces:
        if is_code:
            piece = code(text)
        else:
            space_before = " " if text[:1].isspace() else ""
            space_after = " " if text[-1:].isspace() else ""
            piece = f"{space_before}{inline(text)}{space_after}"
        if line.endswith("`") and piece.startswith("`"):
            line += " "  # Otherwise the backticks of two code spans would join.
        line += piece
    return line


def code(text: object) -> str:
    """A code span, on one line."""
    line = literal(text).plain.replace("\n", " ")
    if not line.strip():
        return ""
    ticks = "`" * (_longest_backticks(line) + 1)
    padding = " " if line[0] in "` " or line[-1] in "` " else ""
    return f"{ticks}{padding}{line}{padding}{ticks}"


def fence(text: object, language: str = "text") -> str:
    """A code block that the text cannot close."""
    content = literal(text).plain.strip("\n")
    ticks = "`" * max(3, _longest_backticks(content) + 1)
    return f"{ticks}{language}\n{content}\n{ticks}"


def cell(text: object) -> str:
    return re.sub(r"^\\(?=\|)", "", inline(text)).replace("|", r"\|")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Make a table from plain text, which it escapes."""
    lines = [map(cell, headings), ["---"] * len(headings), *(map(cell, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def details(summary: str, markdown: str) -> str:
    """Make a block that starts folded. `summary` must be leakrepro's own words, and `markdown` already escaped."""
    return f"<details><summary>{summary}</summary>\n\n{markdown}\n\n</details>"


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
