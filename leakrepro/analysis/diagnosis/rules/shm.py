"""A job that ran out of room in /dev/shm."""

from collections.abc import Iterator

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis.causes import SHM_FULL, Basis, Blame, Fact, Finding, Ground, Result
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.rule_set import RuleSet
from leakrepro.analysis.trend.shm import keeps_batches
from leakrepro.record.shm import ShmShortage
from leakrepro.units import GIB


def shm_full(evidence: Evidence) -> Iterator[Result]:
    shortage, verdict = evidence.measurement.shm, evidence.verdict
    if shortage is None:
        return
    is_kept = verdict.label == "leak"
    if is_kept and not keeps_batches(evidence.as_measured, shortage):
        return  # The leak has a cause of its own.
    request = shortage.request
    site = evidence.failure.at or (request and request.at) or shortage.at
    facts = (*_facts(shortage), *([Fact("ran-out", site=site)] if site else []))
    blame = Blame(site, Ground.AT_PEAK) if site else None
    if is_kept:  # A holder that was seen to keep the batches says more, so it comes first.
        yield Finding(SHM_FULL, evidence.size, Basis.INFERENCE, facts, blame=blame, fix=Fact("shm-copy"))
        return
    needed = (request and request.needed_bytes) or shortage.size_bytes
    # A batch may have other tensors beside the one that failed, so leave room.
    enough = max(1, -(-2 * (needed + shortage.earlier_bytes) // GIB))
    fix = Fact("shm-loader" if request and request.workers else "shm-larger", gigabytes=enough)
    yield Finding(SHM_FULL, 0, Basis.LIMIT, facts, blame=blame, confirmed=verdict.label == "oversized", fix=fix)


def _facts(shortage: ShmShortage) -> Iterator[Fact]:
    request = shortage.request
    yield Fact("shm-size", size=shortage.size_bytes)
    if shortage.earlier_bytes >= th.LITTLE * shortage.size_bytes:
        yield Fact("shm-earlier", size=shortage.earlier_bytes)
    if request is None or request.size is None:
        if shortage.most_bytes >= th.MOST * shortage.size_bytes:
            yield Fact("shm-used", size=shortage.most_bytes)
    elif request.batches:
        yield Fact("shm-batches", request=request, factor=request.prefetch_factor or "left at its default")
    else:
        yield Fact("shm-asked", size=request.size)
    if request and request.how == "dropped":
        yield Fact("shm-dropped")


_LARGER = (
    "Give it a larger /dev/shm: docker run --shm-size={gigabytes}g or --ipc=host, or on Kubernetes an emptyDir with "
    "`medium: Memory` mounted there."
)
RULES = RuleSet(
    always=[shm_full],
    sentences={
        "shm-size": "/dev/shm has {size:size} in all.",
        "shm-earlier": "Of that, {size:size} was in use before the job began.",
        "shm-used": "At least {size:size} of it was in use near the end.",
        "shm-asked": "A request for {size:size} did not fit.",
        "shm-batches": "A DataLoader's worker asked for {request.size:size} for a batch. With num_workers="
        "{request.workers} and prefetch_factor {factor}, up to {request.batches} batches are there at once, which is "
        "{request.needed_bytes:size}.",
        "shm-dropped": "What did not fit was never sent, so the job waited for it.",
        "shm-larger": _LARGER,
        "shm-loader": f"{_LARGER} Or lower the DataLoader's num_workers, prefetch_factor or batch size. With "
        "num_workers=0 it needs none.",
        "shm-copy": "Do not keep the DataLoader's batches, or keep a .clone() of each. A larger /dev/shm only fills "
        "later.",
    },
)
