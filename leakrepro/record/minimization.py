"""The result of `minimize`."""

from typing import Literal

from msgspec import Struct

Stop = Literal["finished", "out-of-time", "interrupted"]


class Minimization(Struct, kw_only=True):
    format: int
    kind: Literal["minimization"] = "minimization"
    script: str
    lines_before: int  # neither blank nor only a comment, in the script and the user's modules that it imports
    lines_after: int
    record: str | None  # the path of a fresh run of `script`; null if there was no time for one
    cause: str
    holder: str | None
    stop: Stop
    trials: int
    seconds: float
    notes: list[str] = []
