"""Divide one record among the ranks that it measured."""

import numpy as np
from msgspec.structs import replace

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.trend.verdict import GRAVITY
from leakrepro.record import layers
from leakrepro.record.cluster import Rank
from leakrepro.record.model import ProcessCurve, Record, Verdict


def rank_numbers(record: Record) -> list[int]:
    """A record of an earlier release has them only in its processes."""
    if record.node:
        return record.node.ranks
    return sorted({process.rank for process in record.processes if process.rank is not None})


def ranks_of(record: Record, path: str) -> list[Rank]:
    numbers, node = rank_numbers(record), record.node
    whole = Rank(
        rank=numbers[0] if len(numbers) == 1 else None,
        node=node.index if node else None,
        host=node.host if node else "",
        record=path,
        outcome=record.outcome,
        ending=record.ending,
        running=bool(record.running),
        exhausted=record.exhausted,
        verdict=record.verdict,
        peak_bytes=_peak(record, numbers[0] if len(numbers) == 1 else None),
        diagnosis=record.diagnosis,
    )
    if len(numbers) < 2:
        return [whole]
    peaks = {number: _peak(record, number) for number in numbers}
    failed = node.failed_rank if node else None
    ranks = []
    for number in numbers:
        is_largest = (peaks[number] or 0) >= (1 - th.LITTLE) * max(peak or 0 for peak in peaks.values())
        ran_out = number == failed if failed is not None else is_largest or record.exhausted == "gpu"
        family = _family(record, number)
        verdict = _verdict(record, family, ran_out)
        is_explained = verdict is record.verdict and any(process.pid == record.pid for process in family)
        diagnosis = record.diagnosis if is_explained else None
        peak, failed_first = peaks[number], number == failed
        ranks.append(
            replace(
                whole, rank=number, verdict=verdict, peak_bytes=peak, diagnosis=diagnosis, failed_first=failed_first
            )
        )
    is_elsewhere = record.verdict.label == "leak" and all(rank.verdict.label != "leak" for rank in ranks)
    return [*ranks, whole] if is_elsewhere else ranks


def memory_of(record: Record, rank: int | None) -> tuple[list[float], list[float]]:
    """Return the seconds and the bytes of a rank with its workers, or of the whole run."""
    family = _family(record, rank) if rank is not None else []
    if not family and (rank is None or rank_numbers(record) == [rank]):
        return record.timeline.readings(layers.TREE, highs=True, by_time=True)
    curves = [process.timeline.readings(layers.TREE, highs=True, by_time=True) for process in family]
    seconds = sorted({second for times, _ in curves for second in times})
    sizes = sum((np.interp(seconds, *curve, left=0, right=0) for curve in curves if curve[0]), np.zeros(len(seconds)))
    return seconds, sizes.tolist()


def _peak(record: Record, rank: int | None) -> int | None:
    return round(max(memory_of(record, rank)[1], default=0)) or None


def _family(record: Record, rank: int) -> list[ProcessCurve]:
    """The rank's process, or several if it was started again, and all that are below."""
    family = [process for process in record.processes if process.rank == rank]
    for member in family:  # The list grows as the loop goes through it.
        family += [child for child in record.processes if child.parent == member.pid and child not in family]
    return family


def _verdict(record: Record, family: list[ProcessCurve], ran_out: bool) -> Verdict:
    """The record's own verdict was made with all the evidence, so no rank's is graver."""
    whole = record.verdict
    if whole.label == "oversized" and ran_out:
        return whole
    verdicts = [verdict for process in family for verdict in _own_verdicts(record, process)]
    gravest = max(verdicts, key=lambda verdict: GRAVITY.index(verdict.label), default=None)
    if gravest is None and whole.label in ("leak", "oversized"):
        return Verdict(label="inconclusive", reason="This rank has too few readings of its own.")
    if gravest is None or GRAVITY.index(gravest.label) > GRAVITY.index(whole.label):
        return whole
    decides = whole.layer != layers.TREE and any(process.pid == record.pid for process in family)
    return whole if decides and (whole.label == gravest.label or _is_own_leak(whole)) else gravest


def _own_verdicts(record: Record, process: ProcessCurve) -> list[Verdict]:
    found = [record.process_verdicts.get(process.pid), record.process_gpu_verdicts.get(process.pid)]
    verdicts = [verdict for verdict in found if verdict]
    verdicts += [part.verdict for part in record.parts if part.pid == process.pid and _is_own_leak(part.verdict)]
    if process.rank is not None:
        return verdicts
    return [leak for leak in verdicts if leak.label == "leak" and (leak.growth_bytes or 0) >= th.LEAST_WORKER_LEAK]


def _is_own_leak(verdict: Verdict) -> bool:
    """A layer that is read from outside is of all the node's processes together."""
    return verdict.label == "leak" and verdict.layer not in (layers.TREE, layers.GPU_PROCESS, layers.GPU_DEVICE)
