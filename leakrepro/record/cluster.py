"""The answer for a folder of records, by rank and node."""

from typing import Literal

from msgspec import Struct

from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.model import Device, Outcome, Verdict

# How some ranks differ from the rest.
Difference = Literal["ran-out", "leaks", "leaks-faster", "holds-more", "crashed"]


class Rank(Struct, kw_only=True):
    rank: int | None  # null for a run that has no ranks, and for growth on a node that is in none of its ranks
    node: int | None
    host: str
    record: str  # its path
    # These four are of the whole record, which may have other ranks too.
    outcome: Outcome
    ending: str
    running: bool
    exhausted: Device | None
    failed_first: bool = False  # among the ranks of its record
    verdict: Verdict
    peak_bytes: int | None  # with its workers, and without mapped files
    diagnosis: Diagnosis | None = None  # A record has one, so of its ranks only the worst has it.


class Job(Struct, kw_only=True):
    job: str
    command: str
    started: str
    world_size: int | None
    nodes: int | None
    ranks: list[Rank]
    missing_ranks: list[int]
    missing_nodes: list[int]
    difference: Difference | None = None
    differs: list[int] = []  # the ranks that differ, the worst first
    conclusion: str = ""


class Skipped(Struct, kw_only=True):
    file: str
    reason: str


class Cluster(Job, kw_only=True):
    """The folder's latest job."""

    format: int
    kind: Literal["cluster"] = "cluster"
    other_jobs: list[Job] = []  # the latest first
    skipped: list[Skipped] = []
