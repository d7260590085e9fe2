"""What `check` finds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from leakrepro.record.accounts import Account
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.model import FORMAT, Outcome, Record, Verdict

Status = Literal["passed", "failed", "unmeasured", "invalid", "skipped"]
Rule = Literal[
    "expect", "memory-limit", "max-peak", "max-gpu-peak", "max-growth", "baseline-peak", "baseline-gpu-peak",
    "baseline-growth", "max-gpu-driver-peak", "baseline-gpu-driver-peak",
]  # fmt: skip


class Breach(Struct, kw_only=True):
    rule: Rule
    limit: int | str | None  # bytes, bytes a step, or a verdict's label
    observed: int | str | None
    message: str
    marginal: bool  # close enough to want a second run


class RunSummary(Struct, kw_only=True):
    record: str  # its path
    outcome: Outcome
    steps: int
    label: str
    peak_bytes: int | None


class CheckResult(Struct, kw_only=True):
    name: str
    status: Status
    message: str
    detail: str = ""  # the checked program's own output, such as a traceback
    breaches: list[Breach] = []
    notes: list[str] = []
    suspects: list[str] = []  # what has changed since the baseline
    verdict: Verdict | None = None
    diagnosis: Diagnosis | None = None
    accounts: list[Account] = []
    peak_bytes: int | None = None
    runs: list[RunSummary] = []
    seconds: float = 0.0
    attachment: str | None = None  # a folder


class Gate(Struct, kw_only=True):
    format: int = FORMAT
    kind: Literal["check"] = "check"
    leakrepro: str
    status: Status | Literal["interrupted"]
    shard: str | None = None
    checks: list[CheckResult]


class Place(NamedTuple):
    file: Path
    line: int | None = None


class Checked(NamedTuple):
    """A result, with what the views need beside it."""

    result: CheckResult
    record: Record | None = None  # the run that decided it
    defined_at: Place | None = None
    command: Sequence[str] = ()  # for finding the secrets in the check's name, even if it never ran
