"""Find the ranks that differ from the rest of their job."""

import statistics
from collections.abc import Callable, Sequence

from leakrepro.analysis import thresholds as th
from leakrepro.record.cluster import Difference, Rank


def find_difference(ranks: Sequence[Rank]) -> tuple[Difference | None, list[Rank]]:
    """Return the gravest difference, and the ranks that have it, the worst first. It is None if all are alike."""
    troubled = [rank for rank in ranks if rank.verdict.label in ("leak", "oversized")]
    leaking = sorted((rank for rank in troubled if rank.verdict.label == "leak"), key=lambda rank: -rate_of(rank))
    # The rates of host and GPU memory can be compared, but not a rate for each step with one for each second.
    is_comparable = len({rank.verdict.bytes_per_step is None for rank in leaking}) == 1
    faster = _standing_out(leaking, rate_of, th.RANK_FASTER, 0) if is_comparable else []
    too_large = [rank for rank in troubled if rank.verdict.label == "oversized"]
    # When one rank fails, the others crash too, so a crash is the last thing to look at.
    candidates: list[tuple[Difference, list[Rank]]] = [
        ("ran-out", too_large if not any(rank.exhausted for rank in faster or leaking) else []),
        ("leaks-faster", faster),
        ("leaks", leaking),
        ("ran-out", _that_ran_out(ranks)),
        ("holds-more", _standing_out(ranks, _peak, th.RANK_LARGER, th.RANK_LARGER_BYTES)),
        ("crashed", _that_crashed(ranks)),
    ]
    return next(((kind, found) for kind, found in candidates if 0 < len(found) < len(ranks)), (None, []))


def rate_of(rank: Rank) -> float:
    verdict = rank.verdict
    return (verdict.bytes_per_step or verdict.bytes_per_second or 0) if verdict.leaks_memory else 0


def _peak(rank: Rank) -> float:
    return rank.peak_bytes or 0


def _that_ran_out(ranks: Sequence[Rank]) -> list[Rank]:
    """If every rank has the same trouble, it is chance which of them ran out first."""
    if {rank.verdict.label for rank in ranks} == {"leak"}:
        return []
    return [rank for rank in ranks if rank.exhausted]


def _that_crashed(ranks: Sequence[Rank]) -> list[Rank]:
    """Only beside ranks that ended well does a crash say where the trouble is."""
    if any(rank.exhausted or rank.outcome == "interrupted" for rank in ranks):
        return []
    crashed = [rank for rank in ranks if rank.outcome == "crashed"]
    if len(crashed) == len(ranks):
        return []
    return [rank for rank in crashed if rank.failed_first] or crashed


def _standing_out(ranks: Sequence[Rank], size: Callable[[Rank], float], times: float, least: float) -> list[Rank]:
    """The ranks that are far above the usual one. Of two, that is the lower."""
    measured = [rank for rank in ranks if size(rank) > 0]
    usual = statistics.median_low(map(size, measured)) if measured else 0
    above = [rank for rank in measured if size(rank) >= max(times * usual, usual + least)]
    return sorted(above, key=lambda rank: -size(rank))
