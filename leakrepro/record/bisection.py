"""What a saved bisection holds."""

from typing import Literal

from msgspec import Struct

from leakrepro.record.commit import short_hash
from leakrepro.record.model import Label, Outcome, Record

Per = Literal["step", "second"]


class Trial(Struct, kw_only=True):
    """One release or commit that was tried."""

    version: str  # or a commit's full hash
    subject: str | None = None  # the first line of a commit's message
    released: str | None = None
    as_of: str | None = None  # the date of its dependencies
    yanked: bool = False
    affected: bool | None = None  # null if it was skipped, or if no threshold separates the runs
    skipped: str | None = None  # why it was skipped
    outcome: Outcome | None = None
    label: Label | None = None
    bytes_per_step: float | None = None
    bytes_per_second: float | None = None
    peak_bytes: int | None = None
    packages: dict[str, str] = {}


class DependencyChange(Struct, kw_only=True):
    name: str
    before: str | None  # null where it was not installed
    after: str | None
    tried: bool = False  # the earlier release was also run with this change


class Boundary(Struct, kw_only=True):
    """Two releases or commits that differ, and that differed again when each was run a second time."""

    before: str
    after: str
    change: Literal["began", "fixed"]
    skipped: list[str] = []  # those between the two, any of which may be the first to differ
    dependencies: list[DependencyChange] = []
    caused_by_dependency: bool = False  # the earlier release changes sides when given the later one's dependencies


class Bisection(Struct, kw_only=True):
    format: int
    kind: Literal["bisection"] = "bisection"
    leakrepro: str
    created: str
    title: str
    command: list[str] = []
    outcome: Outcome = "completed"
    over: Literal["release", "commit"] = "release"
    package: str  # empty for commits
    python: str
    versions: list[str]  # every release in the range, or every commit on the lines that were searched
    max_peak_bytes: int | None = None
    # Without max_peak_bytes, growth above this rate makes a release affected.
    threshold_bytes: float | None = None
    threshold_per: Per | None = None
    trials: list[Trial] = []
    boundary: Boundary | None = None  # null unless there is exactly one
    boundaries: list[Boundary] = []
    conclusion: str = ""
    warnings: list[str] = []
    records: dict[str, Record] = {}  # by version: an affected release, then its neighbour; or else the two ends

    def short(self, version: str) -> str:
        return short_hash(version) if self.over == "commit" else version

    def name(self, version: str) -> str:
        return f"{self.package or self.over} {self.short(version)}"
