"""What one run computed."""

from typing import Literal

from msgspec import Struct

Kind = Literal["output", "log", "file", "temporary", "loss", "value"]


class Text(Struct, kw_only=True):
    """One source of results, as lines. A file that is not text has a line with the hash of each of its parts."""

    kind: Kind
    name: str
    lines: list[str]
    is_hashed: bool = False


class Results(Struct, kw_only=True):
    texts: list[Text] = []
    ran: list[str] = []  # the marked statements that ran, as FILE:LINE
