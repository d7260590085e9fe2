"""The result of `fix`."""

from typing import Literal

from msgspec import Struct

from leakrepro.record.minimization import Stop
from leakrepro.record.model import Record

Result = Literal[
    "proven",
    "still-leaks",
    "leaks-less",  # The results are the same, so later changes are tried on top of this one.
    "other-leak",
    "still-too-big",
    "higher-peak",
    "changes-results",
    "too-little-to-compare",
    "inconclusive",  # The run was too short or uneven to show that the leak has gone.
    "failed",  # The changed program crashed, ran out of time, or could not be installed.
]


class Tried(Struct, kw_only=True):
    change: str
    result: Result
    reason: str  # in whole sentences
    seconds: float


class Proof(Struct, kw_only=True):
    change: str
    diff: str  # the patch's text; empty if only the command changes
    folder: str  # where `git apply` takes it
    tidied: str | None = None  # with --try, the path of a copy of the patch that `git apply` is sure to take
    then: list[str] = []  # commands to run after that, such as one that installs a release
    alters_results: bool = False  # The change is meant to, as a smaller batch is, so results were not compared.
    compared: list[str] = []  # what was the same, such as "6 lines of output"
    not_compared: list[str] = []  # what varies by itself
    notes: list[str] = []
    time_ratio: float | None = None  # the time with the change, over the time without it
    time_noise: float | None = None  # A ratio that is within this of 1 shows no clear change.
    after: Record


class Fix(Struct, kw_only=True):
    format: int
    kind: Literal["fix"] = "fix"
    leakrepro: str
    created: str
    command: list[str] = []  # the arguments to `leakrepro`
    proven: bool
    patch: str | None  # the path of the patch that was written, or that --try named; null unless it is proven
    tried: list[Tried]
    reason: str = ""  # why nothing is proven
    stop: Stop
    seconds: float
    proof: Proof | None = None
    before: Record  # with the diagnosis
