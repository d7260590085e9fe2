"""Read a folder into which several nodes saved their records, and give one answer."""

from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import asdict

from leakrepro.analysis.cluster.differences import find_difference
from leakrepro.analysis.cluster.jobs import Member, group_into_jobs
from leakrepro.analysis.cluster.ranks import ranks_of
from leakrepro.errors import BadInputError
from leakrepro.files import printable
from leakrepro.messages.cluster import describe_job
from leakrepro.record.cluster import Cluster, Job, Skipped
from leakrepro.record.model import FORMAT
from leakrepro.record.storage import load_record


def read_folder(folder: Path) -> Cluster:
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix == ".json" and path.is_file())
    except OSError as error:
        raise BadInputError(f"Cannot read {folder}: {error.strerror}. Check the path.") from error
    members, skipped = [], []
    for path in paths:
        try:
            members.append(_read_member(path))
        except BadInputError as error:
            skipped.append(Skipped(file=printable(str(path)), reason=printable(str(error))))
    if not members:
        first = f" {skipped[0].reason}" if skipped else ""
        raise BadInputError(f"{folder} has no record of a run. Give the folder that `watch --out` was given.{first}")
    groups = group_into_jobs(members)
    # A node whose ranks never started has a record without any, which must not hide the job that it was part of.
    groups.sort(key=lambda group: group[0].node is None)
    latest, *others = map(_judge_job, groups)
    if any(rank.exhausted for job in others for rank in job.ranks) and not any(rank.exhausted for rank in latest.ranks):
        latest.conclusion += " Another run in this folder ran out of memory."
    return Cluster(**asdict(latest), format=FORMAT, other_jobs=others, skipped=skipped)


def _read_member(path: Path) -> Member:
    record = load_record(path)
    try:
        ended = datetime.fromisoformat(record.created).timestamp()
        started = record.node.started if record.node else ended - record.seconds
        _as_date(started)
    except (ValueError, OverflowError, OSError) as error:
        raise BadInputError(f"{path} is not a whole leakrepro record: its times are no dates.") from error
    return Member(record.node, record.workload.label, started, ended, ranks_of(record, printable(str(path))))


def _as_date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")


def _judge_job(members: list[Member]) -> Job:
    ranks = [rank for member in members for rank in member.ranks]
    ranks.sort(key=lambda rank: (rank.rank is None, rank.rank or 0))
    first = next((member for member in members if ranks[0] in member.ranks), members[0])
    world_size, nodes = (first.node.world_size, first.node.nodes) if first.node else (None, None)
    difference, differing = find_difference(ranks)
    job = Job(
        job=first.node.job if first.node else "",
        command=first.command,
        started=_as_date(members[0].started),
        world_size=world_size,
        nodes=nodes,
        ranks=ranks,
        missing_ranks=_missing(world_size, {rank.rank for rank in ranks}),
        missing_nodes=_missing(nodes, {rank.node for rank in ranks}),
        difference=difference,
        differs=[rank.rank for rank in differing if rank.rank is not None],
    )
    job.conclusion = describe_job(job, differing)
    return job


def _missing(count: int | None, present: set[int | None]) -> list[int]:
    return [number for number in range(count or 0) if number not in present]
