"""What a saved comparison holds."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from leakrepro.record.model import MEASURED_OUTCOMES, Label, Outcome, Record

Role = Literal["reported", "control", "fix", "other", "today"]
Quantity = Literal[
    "bytes_per_step", "bytes_per_second", "peak_bytes", "gpu_peak_bytes", "gpu_driver_peak_bytes", "in_use_bytes",
    "seconds_per_step",
]  # fmt: skip
Direction = Literal["lower", "same", "higher"]
Effect = Literal["fixes", "improves", "mixed", "none", "worsens", "unknown"]


class Spread(Struct, kw_only=True):
    """One quantity over the repeats."""

    median: float
    values: Annotated[list[float], Meta(min_length=1)]


class Contrast(Struct, kw_only=True):
    """How an entry compares with its baseline, which `against` names. `effect` is about memory alone."""

    against: str
    effect: Effect
    changes: dict[Quantity, Direction]  # without those that cannot be compared
    phrase: str  # follows the entry's name
    peak_parts: dict[str, int] = {}  # the change in bytes of each part of the peak that changed, the largest first


class Entry(Struct, kw_only=True):
    """One variant, environment or saved record."""

    name: str
    role: Role
    label: Label  # inconclusive if the repeats disagree
    labels: list[Label]  # one for each repeat
    spreads: dict[Quantity, Spread]
    contrast: Contrast | None = None
    record: Record  # the most typical repeat, or the one that failed

    @property
    def rate(self) -> Quantity:
        """The quantity that measures growth: per second where there are no steps, and otherwise per step."""
        return "bytes_per_second" if "bytes_per_second" in self.spreads else "bytes_per_step"

    @property
    def rate_unit(self) -> str:
        return self.rate.removeprefix("bytes_per_")

    @property
    def ran_out(self) -> bool:
        return self.record.outcome == "out-of-memory"

    @property
    def failed(self) -> bool:
        return self.record.outcome not in MEASURED_OUTCOMES


class Comparison(Struct, kw_only=True):
    format: int
    kind: Literal["comparison"] = "comparison"
    leakrepro: str
    created: str
    title: str
    command: list[str] = []
    outcome: Outcome  # completed if every run was measured, out of memory or not
    conclusion: str
    comparable: bool
    warnings: list[str] = []
    skipped: dict[str, str] = {}  # why, by name
    differences: dict[str, dict[str, str]] = {}  # by setting, then by entry
    entries: Annotated[list[Entry], Meta(min_length=1)]
