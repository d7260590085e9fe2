"""The conclusion about a job of several ranks."""

from collections.abc import Iterable, Sequence

from leakrepro.analysis.cluster.differences import rate_of
from leakrepro.record.cluster import Job, Rank
from leakrepro.units import format_size, plural

MOST_SPANS = 8


def describe_job(job: Job, differing: Sequence[Rank]) -> str:
    sentences = [_difference(job, differing) if differing else _alike(job)]
    if job.missing_ranks:
        nodes = f" ({numbered('node', job.missing_nodes)})" if job.missing_nodes else ""
        doubt = "" if differing else ", so the cause may be there"
        sentences.append(f"There is no record of {numbered('rank', job.missing_ranks)}{nodes}{doubt}.")
    if any(rank.running for rank in job.ranks):
        sentences.append("It is still running.")
    return " ".join(sentences)


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0, 4-7"."""
    ordered = sorted(set(numbers))
    spans: list[list[int]] = []
    for number in ordered:
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in spans[:MOST_SPANS]]
    return f"{noun}{'s' if len(ordered) > 1 else ''} {', '.join(texts)}{' and more' if spans[MOST_SPANS:] else ''}"


def _subject(ranks: Sequence[Rank]) -> str:
    numbers, nodes = [rank.rank for rank in ranks if rank.rank is not None], {rank.node for rank in ranks}
    who = numbered("Rank", numbers) if numbers else "A process outside the ranks"
    return who if None in nodes else f"{who}, on {numbered('node', (node or 0 for node in nodes))},"


def _difference(job: Job, differing: Sequence[Rank]) -> str:
    worst, is_one = differing[0], len(differing) == 1
    chosen = set(map(id, differing))
    rest = [rank for rank in job.ranks if id(rank) not in chosen]
    lead = f"{_subject(differing)} {'differs: it' if is_one else 'differ: they'}"
    ending = "s" if is_one else ""
    if job.difference in ("leaks", "leaks-faster"):
        ran_out = ", and memory ran out there" if worst.exhausted else ""
        return f"{lead} leak{ending} {_pace(differing)}{ran_out}. {_rest(rest)}"
    if job.difference == "holds-more":
        most = max(rank.peak_bytes or 0 for rank in rest)
        size = f"{'' if is_one else 'up to '}{format_size(worst.peak_bytes or 0)}"
        return f"{lead} took {size}, and no other took over {format_size(most)}. {_state(job.ranks)}"
    if job.difference == "crashed":
        return f"{lead} crashed. {_rest(rest)}"
    return f"{lead} ran out of memory. {worst.verdict.reason} {_rest(rest)}"


def _pace(ranks: Sequence[Rank]) -> str:
    slowest, fastest = min(ranks, key=rate_of).verdict.pace, max(ranks, key=rate_of).verdict.pace
    return fastest if slowest == fastest else f"between {slowest} and {fastest}"


def _rest(rest: Sequence[Rank]) -> str:
    leaking = [rank for rank in rest if rank.verdict.label == "leak"]
    unjudged = sum(rank.verdict.label in ("inconclusive", "oversized") for rank in rest)
    healthy = len(rest) - len(leaking) - unjudged
    counts = [
        (healthy, "no leak"),
        (len(leaking), f"a leak of {_pace(leaking)}" if leaking else ""),
        (unjudged, "no clear result"),
    ]
    found = [f"{count:,} {'has' if count == 1 else 'have'} {what}" for count, what in counts if count]
    return f"The other {found[0].removeprefix('1 ')}." if len(found) == 1 else f"Of the others, {', '.join(found)}."


def _alike(job: Job) -> str:
    ranks = job.ranks
    if len(ranks) == 1:
        ran_out = "Memory ran out. " if ranks[0].exhausted else ""
        return f"{ran_out}{ranks[0].verdict.label.capitalize()}: {ranks[0].verdict.reason}"
    count = plural(len(ranks), "rank")
    if any(rank.verdict.label == "inconclusive" for rank in ranks):
        return f"None of the {count} is seen to differ. {_state(ranks)}"
    lead = f"The {count} that have a record are alike." if job.missing_ranks else f"All {count} are alike."
    return f"{lead} {_state(ranks)}"


def _state(ranks: Sequence[Rank]) -> str:
    """What holds for all of the ranks."""
    labels = {rank.verdict.label for rank in ranks}
    ran_out = any(rank.exhausted for rank in ranks)
    if labels == {"leak"}:
        return f"Each leaks {_pace(ranks)}{', and memory ran out' if ran_out else ''}."
    if labels == {"oversized"}:
        return "They ran out of memory, and need more at once than there is."
    unjudged = [rank for rank in ranks if rank.verdict.label == "inconclusive"]
    state = "None leaks."
    if unjudged:
        state = f"{len(unjudged):,} could not be judged: {unjudged[0].verdict.reason}"
    if ran_out:
        return f"Memory ran out. {state}"
    return f"{state} The job crashed." if any(rank.outcome == "crashed" for rank in ranks) else state
