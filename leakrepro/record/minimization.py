"""The result of `minimize`."""

from typing import Literal

from msgspec import Struct

Stop = Literal["finished", "out-of-time", "interrupted"]


class Minimization(Struct, kw_only=True):
    format: int
    kind: Literal["minimization"] = "minimization"
    script: str
    files: list[str] = []  # what the script needs, in a folder beside it
    lines_before: int  # neither blank nor only a comment, in the script and the user's modules that it imports
    lines_after: int  # in the script and the modules among `files`
    record: str | None  # the path of a fresh run of `script`; null if none showed the leak
    confirming_runs: int = 0  # fresh runs that showed the leak: one in a copy of the project, then one as it is saved
    cause: str
    holder: str | None
    stop: Stop
    trials: int
    seconds: float
    notes: list[str] = []
