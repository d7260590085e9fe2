"""Where the growth of a run went."""

from typing import Literal

from msgspec import Struct

Kind = Literal["leak", "start-up", "loaded", "collected", "bounded", "allowed", "unexplained"]


class Account(Struct, kw_only=True):
    kind: Kind
    bytes: int
    where: str  # for people
    reason: str = ""  # why it is of that kind
    holder: str | None = None
    file: str | None = None  # the line that stores it, if that is known, or else the line that allocates it
    line: int | None = None
    allocated_file: str | None = None
    allocated_line: int | None = None
    pid: int | None = None
