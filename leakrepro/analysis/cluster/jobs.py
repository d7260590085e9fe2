"""Sort a folder's records into jobs. torchrun's defaults give every job the same name, so times and ranks count too."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from leakrepro.record.cluster import Rank
from leakrepro.record.node import Node

# Records of one job overlap in time, but clocks differ, and an unfinished record ends at its last save.
OVERLAP_SECONDS = 60


class Member(NamedTuple):
    """What is kept of one record, since a folder can have thousands."""

    node: Node | None
    command: str
    started: float  # seconds since 1970
    ended: float
    ranks: list[Rank]


def group_into_jobs(members: Sequence[Member]) -> list[list[Member]]:
    """Return the jobs, the latest first. A record without ranks is a job by itself."""
    by_name = defaultdict(list)
    for member in members:
        if member.node:
            by_name[member.node.job, member.node.world_size].append(member)
    jobs = [[member] for member in members if member.node is None]
    for named in by_name.values():
        by_master = defaultdict(list)
        for member in named:
            by_master[_master(member, named)].append(member)
        for alike in by_master.values():
            jobs += _split_by_time(alike)
    return sorted(jobs, key=lambda job: -job[0].started)


def _master(member: Member, named: Sequence[Member]) -> str:
    """The first node may know the master as `localhost`. It is then the one of the node that began with it."""
    if member.node and member.node.master:
        return member.node.master
    known = [(abs(other.started - member.started), other.node.master) for other in named if other.node]
    gap, master = min((pair for pair in known if pair[1]), default=(0, ""))
    return master if gap <= OVERLAP_SECONDS else ""


def _split_by_time(members: Sequence[Member]) -> list[list[Member]]:
    """The ranks of a job start together. So cut at the longest pause until each piece can be one job."""
    pending, jobs = [sorted(members, key=lambda member: member.started)], []
    while pending:
        piece = pending.pop()
        numbers = [rank for member in piece if member.node for rank in set(member.node.ranks)]
        is_at_once = piece[-1].started <= min(member.ended for member in piece) + OVERLAP_SECONDS
        if len(piece) == 1 or (is_at_once and len(numbers) == len(set(numbers))):
            jobs.append(piece)
            continue
        pauses = [later.started - earlier.started for earlier, later in pairwise(piece)]
        cut = pauses.index(max(pauses)) + 1
        pending += [piece[:cut], piece[cut:]]
    return jobs
