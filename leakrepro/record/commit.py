"""The commit that a run was made at."""

from msgspec import Struct

SHORT_HASH = 10  # digits; unique in all but the largest repositories


class CommitRun(Struct, kw_only=True):
    short_hash: str
    warnings: list[str] = []  # ways in which the copy of the commit fell short


def short_hash(commit: str) -> str:
    return commit[:SHORT_HASH]
