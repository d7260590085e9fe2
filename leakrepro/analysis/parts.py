"""Judge the parts of a command apart (its phases, scripts and processes), and choose the one that decides."""

from collections.abc import Mapping, Sequence

import msgspec

from leakrepro.analysis.verdict import GRAVITY, judge
from leakrepro.record.model import Curve, Measurement, PartVerdict, ProcessCurve, Role, Verdict
from leakrepro.units import MIB

# An evaluation rightly collects its predictions, and a short phase may be all warm-up, so these must grow by this much.
CLEAR_GROWTH = 16 * MIB
LONG_PHASE = 100  # steps; an earlier phase this long is held to the same standard as the main one
# A worker's garbage is not collected at the end, so a little growth there cannot be told from it.
LEAST_WORKER_LEAK = MIB


def as_judged(measurement: Measurement, role: Role) -> Measurement:
    """Only the work that was going on can have run out of memory, and a worker answers only for its own."""
    if role == "worker":
        return msgspec.structs.replace(measurement, exhausted=None, timeline=Curve())
    return msgspec.structs.replace(measurement, exhausted=None) if role in ("earlier", "script") else measurement


def deciding_part(parts: Sequence[PartVerdict], measurements: Sequence[Measurement]) -> int:
    """The index of the gravest. Among equals a main part decides, and then the one whose own memory grows."""

    def gravity(index: int) -> tuple[int, bool, bool, float]:
        part, verdict = parts[index], parts[index].verdict
        rate = (verdict.bytes_per_step or verdict.bytes_per_second or 0) * verdict.leaks_memory
        is_own = verdict.layer in measurements[index].samples.layers
        # A leak elsewhere is what left the main part too little room.
        rank = len(GRAVITY) if verdict.label == "leak" and has_other_leak else GRAVITY.index(verdict.label)
        return rank, part.role == "main", is_own, rate

    counted = [index for index, part in enumerate(parts) if counts(part)]
    has_other_leak = any(parts[index].role != "main" and parts[index].verdict.label == "leak" for index in counted)
    return max(counted, key=gravity)


def counts(part: PartVerdict) -> bool:
    """Whether its verdict can be the whole command's."""
    verdict, growth = part.verdict, part.verdict.growth_bytes or 0
    if part.role == "main" or verdict.descriptors:
        return True
    if part.loads or verdict.label not in ("leak", "inconclusive"):
        return False
    if part.role == "worker":
        return verdict.label == "leak" and growth >= LEAST_WORKER_LEAK
    if verdict.label == "inconclusive":
        return growth >= CLEAR_GROWTH and part.steps >= LONG_PHASE
    return growth >= CLEAR_GROWTH or (part.role != "later" and part.steps >= LONG_PHASE)


def judge_processes(measurement: Measurement, from_inside: Mapping[int | None, Measurement]) -> dict[int, Verdict]:
    """By process id. One with a probe of its own is judged by that too, which sees far smaller leaks."""
    return {p.pid: _judge_alone(from_inside.get(p.pid), measurement, p) for p in measurement.processes}


def _judge_alone(inside: Measurement | None, whole: Measurement, process: ProcessCurve) -> Verdict:
    alone = msgspec.structs.replace(inside or whole, timeline=process.timeline, exhausted=None, processes=[])
    if inside is None:
        alone.samples, alone.releases = Curve(), []
    return judge(alone)
