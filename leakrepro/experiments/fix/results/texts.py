"""What one run computed."""

from typing import Literal

from msgspec import Struct

Kind = Literal["output", "log", "file", "temporary", "loss", "value", "length"]
_HASHED = "\1"


class Text(Struct, kw_only=True):
    """One source of results, as lines."""

    kind: Kind
    name: str
    lines: list[str]


class Results(Struct, kw_only=True):
    texts: list[Text] = []
    ran: list[str] = []  # the marked statements that ran, as FILE:LINE


def hashed(digest: str) -> str:
    """The line that stands for data that is not text."""
    return _HASHED + digest


def is_hashed(line: str) -> bool:
    return line.startswith(_HASHED)
