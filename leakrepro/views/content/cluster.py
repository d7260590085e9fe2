"""A folder of records, as any format can draw it."""

import functools
import shlex
from pathlib import Path

from leakrepro.analysis.cluster.ranks import memory_of
from leakrepro.analysis.trend.verdict import GRAVITY
from leakrepro.errors import BadInputError
from leakrepro.record.cluster import Cluster, Job, Rank
from leakrepro.record.model import Record
from leakrepro.record.storage import load_record
from leakrepro.units import format_size
from leakrepro.views.content import summary
from leakrepro.views.content.result import Figure, Result, Series

MOST_ROWS, MOST_CURVES, MOST_LISTED = 32, 6, 5
_FROM_THE_WORST = ("Ended", "Throttled", "Cause", "Holder", "Line", "Allocated at", "Usual fix", "Time left")


def cluster_result(cluster: Cluster) -> Result:
    load = functools.cache(_load)
    ranks = _worst_first(cluster)
    drawn = [(rank, record) for rank in ranks[:MOST_CURVES] if (record := load(rank.record))]
    series = [Series(_name(rank), *memory_of(record, rank.rank)) for rank, record in drawn]
    series = [curve for curve in series if curve.x]
    shown = set(map(id, ranks[:MOST_ROWS]))
    facts = _about(ranks[0], load(ranks[0].record))
    if len(ranks) > MOST_ROWS:
        facts.append(("Not shown", f"{len(ranks) - MOST_ROWS:,} more ranks. --json has them all."))
    facts += _listed("Other job", [_other_job(job) for job in _gravest_first(cluster.other_jobs)])
    facts += _listed("Skipped", [skipped.reason for skipped in cluster.skipped])
    return Result(
        document=cluster,
        title=cluster.command,
        conclusion=cluster.conclusion,
        figures=[Figure("Memory of each rank, with its workers", "second", series)] if series else [],
        records=list({rank.record: record for rank, record in drawn}.values()),
        headings=["Rank", "Node", "Verdict", "Growth", "Peak", "Run"],
        rows=[_row(rank) for rank in cluster.ranks if id(rank) in shown],
        facts=[("Job", _name_job(cluster)), *facts],
    )


def _load(path: str) -> Record | None:
    try:
        return load_record(Path(path))
    except BadInputError:  # A restarted job may have moved it since the folder was read.
        return None


def _worst_first(job: Job) -> list[Rank]:
    places = {number: place for place, number in enumerate(job.differs)}

    def order(rank: Rank) -> tuple[int, int, bool]:
        place = len(places) if rank.rank is None else places.get(rank.rank, len(places))
        return place, -GRAVITY.index(rank.verdict.label), rank.diagnosis is None

    return sorted(job.ranks, key=order)


def _gravest_first(jobs: list[Job]) -> list[Job]:
    return sorted(jobs, key=lambda job: not any(rank.exhausted for rank in job.ranks))


def _name(rank: Rank) -> str:
    return "all processes" if rank.rank is None else f"rank {rank.rank}"


def _row(rank: Rank) -> list[str]:
    return [
        "-" if rank.rank is None else str(rank.rank),
        " ".join(filter(None, ["" if rank.node is None else str(rank.node), rank.host])),
        rank.verdict.label,
        rank.verdict.pace if rank.verdict.label == "leak" else "",
        format_size(rank.peak_bytes) if rank.peak_bytes else "",
        "running" if rank.running else rank.outcome,
    ]


def _about(rank: Rank, record: Record | None) -> list[tuple[str, str]]:
    """The record's diagnosis may be of another of its ranks, and is then left out."""
    wanted = _FROM_THE_WORST if rank.diagnosis else _FROM_THE_WORST[:2]
    facts = [(label, text) for label, text in summary.facts(record) if label in wanted] if record else []
    return [(_name(rank).capitalize(), _show_command(rank)), *facts]


def _show_command(rank: Rank) -> str:
    return shlex.join(["leakrepro", "show", rank.record])


def _name_job(job: Job) -> str:
    return ", ".join(filter(None, [job.job, f"started {job.started}"]))


def _other_job(job: Job) -> str:
    return f"{_name_job(job)}: {job.conclusion}\n{_show_command(_worst_first(job)[0])}"


def _listed(label: str, texts: list[str]) -> list[tuple[str, str]]:
    more = [f"{len(texts) - MOST_LISTED:,} more. --json has them all."] if texts[MOST_LISTED:] else []
    return [(label, text) for text in (*texts[:MOST_LISTED], *more)]
