"""Judge the parts of a command apart (its phases, scripts and processes), and choose the one that decides."""

from collections.abc import Sequence

import msgspec

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.trend.verdict import GRAVITY
from leakrepro.record import layers
from leakrepro.record.model import Curve, Measurement, PartVerdict, ProcessCurve, Role


def as_judged(measurement: Measurement, role: Role) -> Measurement:
    """The measurement without what is not this part's own.

    Only the work that was going on can have run out of memory, and a worker answers only for its own memory.
    """
    if role == "worker":
        return msgspec.structs.replace(measurement, exhausted=None, shm=None, timeline=Curve())
    if measurement.server and measurement.server.workers > 1:
        return _one_worker(measurement, measurement.server.workers)
    if role in ("earlier", "script"):
        return msgspec.structs.replace(measurement, exhausted=None, shm=None)
    return measurement


def _one_worker(measurement: Measurement, workers: int) -> Measurement:
    """The measurement of one of a server's workers, without the others' growth.

    They all run the same code, so this worker gets only its share of the memory that is left.
    """
    limit, own, whole = measurement.ceiling_bytes, measurement.samples, measurement.timeline
    if limit and (held := own.readings(layers.ANON)[1]) and (in_all := whole.readings(layers.TREE)[1]):
        limit = round(held[-1] + max(0, limit - max(in_all)) / workers)
    settings = msgspec.structs.replace(measurement.settings, memory_limit_bytes=limit)
    return msgspec.structs.replace(measurement, settings=settings, timeline=Curve())


def deciding_part(parts: Sequence[PartVerdict], measurements: Sequence[Measurement], counted: Sequence[int]) -> int:
    """The index, among `counted`, of the worst verdict. Ties go to a main part, then to one whose own memory grows."""

    def gravity(index: int) -> tuple[int, bool, bool, float]:
        part, verdict = parts[index], parts[index].verdict
        rate = (verdict.bytes_per_step or verdict.bytes_per_second or 0) if verdict.leaks_memory else 0
        is_own = verdict.layer in measurements[index].samples.layers
        # A leak elsewhere is what left the main part too little room.
        rank = len(GRAVITY) if verdict.label == "leak" and has_other_leak else GRAVITY.index(verdict.label)
        return rank, part.role == "main", is_own, rate

    has_other_leak = any(parts[index].role != "main" and parts[index].verdict.label == "leak" for index in counted)
    return max(counted, key=gravity)


def counts(part: PartVerdict) -> bool:
    """Whether this part's verdict can be the verdict of the whole command."""
    verdict, growth = part.verdict, part.verdict.growth_bytes or 0
    if part.role == "main" or verdict.other_leak:
        return True
    if part.loads or verdict.label not in ("leak", "inconclusive"):
        return False
    if part.role == "worker":
        return verdict.label == "leak" and growth >= th.LEAST_WORKER_LEAK
    if verdict.label == "inconclusive":
        return growth >= th.CLEAR_GROWTH and part.steps >= th.LONG_PHASE
    return growth >= th.CLEAR_GROWTH or (part.role != "later" and part.steps >= th.LONG_PHASE)


def process_alone(process: ProcessCurve, whole: Measurement, inside: Measurement | None) -> Measurement:
    """The measurement of one process. The readings of its own probe, if any, are included: they show smaller leaks."""
    alone = msgspec.structs.replace(inside or whole, timeline=process.timeline, exhausted=None, shm=None, processes=[])
    return alone if inside else msgspec.structs.replace(alone, samples=Curve(), releases=[])
