"""What can be said when no holder was found, and what was ruled out."""

from msgspec.structs import replace

from leakrepro.analysis import lines
from leakrepro.analysis.case import COMPILE_COUNTERS, Case, introduce, with_line
from leakrepro.analysis.cause import FIXES
from leakrepro.analysis.holders import MOST
from leakrepro.record import layers
from leakrepro.record.inspection import Look
from leakrepro.record.model import Diagnosis
from leakrepro.units import format_size


def unheld(case: Case) -> Diagnosis:
    kept_too_little, other_causes = nothing_kept(case), _other_causes(case)
    diagnosis = replace(case.plain, ruled_out=list(filter(None, [kept_too_little, *other_causes])))
    if not kept_too_little:
        return replace(diagnosis, evidence=[*diagnosis.evidence, "Too few looks fell during the growth to compare."])
    unsized = [s for s in case.suspects if s.gained("opaque") > 0]
    if unsized:
        first = max(unsized, key=lambda suspect: suspect.gained("opaque"))
        doubt = f"{introduce(first.holder)} gains objects whose size cannot be read, and may be the holder."
        blame = lines.line_of_holder(case.inspection, case.traces(case.pid), first.holder)
        where = [f"It grows at {blame.site.label}."] if blame else []
        return replace(diagnosis, evidence=[*diagnosis.evidence, doubt, *where], ruled_out=other_causes)
    is_malloc = case.rise_of(layers.LIVE)(*case.span) >= MOST * case.growth.size
    if diagnosis.cause is None and is_malloc and _searched_libraries(case):
        bounded = case.growth.verdict.label == "plateau"
        evidence = [
            f"malloc's blocks grow, and no Python object is seen to grow with them{', as in a cache' * bounded}."
        ]
        diagnosis = replace(diagnosis, cause="native-memory", evidence=evidence, fix=FIXES["native-memory"])
    if diagnosis.cause not in ("native-memory", "outside-malloc", "framework-cache"):
        return diagnosis
    layer = layers.LIVE if is_malloc else layers.MAPPED
    blame = lines.line_of_allocation(case.traces(case.pid), layer, case.rise_of(layer))
    return with_line(case.inspection, diagnosis, blame, "As much is allocated, and not freed,")


def nothing_kept(case: Case) -> str:
    looks = [look for look in case.looks(case.pid) if look.since is not None and look.seconds > case.span[0]]
    spanned = sum(case.rise(look.since or 0, look.seconds) for look in looks if look.scope == "script")
    if not looks or spanned < case.rise(*case.span) / 10:
        return ""
    where = "the script's or any library's" if _searched_libraries(case) else "the script's"
    largest = max(case.suspects, key=lambda suspect: suspect.share(case.on_gpu), default=None)
    if largest is None:
        return f"Nothing that {where} variables reach keeps growing."
    return (
        f"What {where} variables reach is too little: the most is `{largest.holder.path}`, with "
        f"{format_size(largest.size(case.on_gpu))} of {format_size(largest.measured)}."
    )


def _searched_libraries(case: Case) -> bool:
    looks = (look for look in case.looks(case.pid) if look.scope == "libraries" and look.since is not None)
    return any(case.rise(look.since or 0, look.seconds) > 0 and not _came_too_late(case, look) for look in looks)


def _came_too_late(case: Case, look: Look) -> bool:
    """After the end, a library's exit handler may have let go of what it kept, which is garbage by then."""
    return look.seconds > case.span[1] and (look.garbage is None or look.garbage.bytes >= MOST * case.growth.size)


def _other_causes(case: Case) -> list[str]:
    reasons = []
    garbage = [look.garbage.bytes for look in case.looks(case.pid) if look.garbage and look.seconds <= case.span[1]]
    if garbage and garbage[-1] < case.growth.size / 10:
        reasons.append(f"Garbage in cycles is only {format_size(garbage[-1])}.")
    rises = {case.measurement.samples.counter_rise(name, case.growth.steps) for name in COMPILE_COUNTERS.values()}
    if rises - {None} == {0}:
        reasons.append("Nothing was compiled while it grew.")
    if case.is_in_use and case.in_use(*case.span) >= MOST * case.growth.size:
        reasons.append("It is memory in use, so not fragmentation.")
    return reasons
