"""Diagnoses that name a holder."""

from collections.abc import Sequence

from leakrepro.analysis import lines
from leakrepro.analysis.case import Case, introduce
from leakrepro.analysis.cause import FIXES
from leakrepro.analysis.holders import MOST, Suspect, accounting, overlaps
from leakrepro.record import layers
from leakrepro.record.inspection import Holder
from leakrepro.record.model import Diagnosis
from leakrepro.units import KIB, format_number, format_size

LEVELLED_OFF = "None is needed unless this level is too high; then keep less in it."
LOOKS_AT_A_JUMP = 3


def kept(case: Case) -> Diagnosis | None:
    # Over a lull in the growth, even a list of losses would have a large share.
    least = max(case.rise(*case.span), case.growth.size / 10) / 50
    holders = accounting([s for s in case.suspects if s.holder.after.size >= least], case.on_gpu)
    return held_by(case, holders) if holders else None


def kept_at_once(case: Case) -> Diagnosis | None:
    """One rise, too brief to be seen going on: an optimizer's state, say, or a second model."""
    looks = [look for look in case.looks(case.pid) if look.scope == "script" and look.since is not None]
    during = [look for look in looks if overlaps(look, case.span)]
    if case.growth.verdict.label != "plateau" or not case.is_in_use or not 0 < len(during) <= LOOKS_AT_A_JUMP:
        return None
    risen = case.growth.size if case.growth.layer in (layers.LIVE, layers.GPU_ALLOCATED) else case.rise(*case.span)
    # A step's temporaries, and second paths to one object, appear at other times too.
    later = (look for look in looks if look.seconds > during[-1].seconds)
    fickle = {each.path for look in later for each in look.holders if each.after.size - each.before.size > risen / 10}
    sightings = [
        Suspect(case.pid, "script", [holder], look.since or 0, look.seconds, risen)
        for look in during
        for holder in look.holders
        if holder.path not in fickle and holder.after.size - holder.before.size <= risen / MOST
    ]
    first = next(iter(accounting(sightings, case.on_gpu)), None)
    if first is None:
        return None
    evidence = (
        f"{introduce(first.holder)} gained {format_size(first.size(case.on_gpu))} as memory rose by "
        f"{format_size(risen)}, and little after that."
    )
    cause = _kind_of(case, first)[0]
    return Diagnosis(cause=cause, holder=first.holder.path, evidence=[evidence], fix=_fix(case, cause, first.holder))


def held_by(case: Case, holders: Sequence[Suspect]) -> Diagnosis:
    first, unit = holders[0], case.growth.axis.unit
    size = first.size(case.on_gpu)
    cause, detail = _kind_of(case, first)
    evidence = [
        f"{introduce(first.holder)} gains {case.entries(first)}{format_size(case.pace(first, size))} a {unit}, "
        f"of the {format_size(case.pace(first, first.measured))} measured.",
        *detail,
    ]
    if first.holder.link:
        evidence.append(f"It heads a chain, in which each object keeps the next through `.{first.holder.link}`.")
    others = [f"`{s.holder.path}` ({format_size(case.pace(s, s.size(case.on_gpu)))})" for s in holders[1:4]]
    if others:
        evidence.append(f"Also growing: {', '.join(others)}.")
    share = case.retained_share(first)
    confirmed = share is not None and share >= MOST
    if confirmed:
        evidence.append(f"Nothing else keeps {_amount(share or 0)} of what it gained.")
    elif share is not None:
        evidence.append("Something else keeps most of the same objects, so emptying it alone may not free them.")
    fix = _fix(case, cause, first.holder)
    diagnosis = Diagnosis(cause=cause, holder=first.holder.path, confirmed=confirmed, evidence=evidence, fix=fix)
    return case.at_holder(diagnosis, first)


def _kind_of(case: Case, suspect: Suspect) -> tuple[str, list[str]]:
    size = suspect.gained("bytes") + suspect.gained("gpu_bytes")
    arrays, buffers, shown = (suspect.gained(total) for total in ("arrays", "buffers", "shown"))
    if suspect.gained("graph_nodes") > 0 and suspect.gained("graph_bytes") >= MOST * size:
        nodes = format_number(float(f"{case.pace(suspect, suspect.gained('graph_nodes')):.2g}"))
        return "retained-graph", [f"That is autograd's graph, which gains {nodes} nodes a {case.growth.axis.unit}."]
    if arrays > 0 and buffers >= MOST * size and shown < MOST * buffers:
        each = f"{format_size(max(0, shown) / arrays)} that pins {format_size(buffers / arrays)}"
        return "pinned-views", [f"On average each array is a view of {each}."]
    return "retained-arrays" if buffers >= MOST * size or arrays * KIB >= size else "python-objects", []


def growing_graph(case: Case) -> Diagnosis | None:
    """Most of a TensorFlow graph is native, so its size cannot be weighed against the growth."""
    likeliest = accounting(case.suspects, case.on_gpu)[:1] or case.suspects
    graph = next((s for s in likeliest if s.holder.kind == "Graph" or s.holder.entry_kind == "Operation"), None)
    if graph is None or not any(name.startswith("tensorflow") for name in case.measurement.versions):
        return None
    evidence = [f"Operations keep being added to the graph at {introduce(graph.holder)}."]
    found = Diagnosis(cause="growing-graph", holder=graph.holder.path, evidence=evidence, fix=FIXES["growing-graph"])
    return case.at_holder(found, graph)


def _amount(share: float) -> str:
    return "any" if share >= 0.95 else f"{share:.0%}"


def kept_out_of_sight(case: Case) -> Diagnosis | None:
    """Objects whose size cannot be read are named if they are made, or stored, where the memory is allocated."""
    traces = case.traces(case.pid)
    allocated = lines.line_of_allocation(traces, layers.LIVE, case.rise_of(layers.LIVE))
    for suspect in case.suspects if allocated else []:
        stored = lines.line_of_holder(case.inspection, traces, suspect.holder)
        if (case.retained_share(suspect, "opaque") or 0) >= MOST and lines.feeds(case.inspection, allocated, stored):
            pace = format_number(float(f"{case.pace(suspect, suspect.gained('objects')):.2g}"))
            evidence = [
                f"{introduce(suspect.holder)} gains {case.entries(suspect)}{pace} objects in all a "
                f"{case.growth.axis.unit}, which keep memory that Python cannot see.",
                "Nothing else keeps them, and as much as grew is allocated where they are made.",
            ]
            cause = "retained-graph" if suspect.gained("graph_nodes") > 0 else "python-objects"
            found = Diagnosis(
                cause=cause, holder=suspect.holder.path, evidence=evidence, fix=_fix(case, cause, suspect.holder)
            )
            return case.at_holder(found, suspect)
    return None


def _fix(case: Case, cause: str, holder: Holder) -> str:
    if cause not in ("python-objects", "retained-arrays"):
        return FIXES[cause]
    if case.growth.verdict.label == "plateau":
        return LEVELLED_OFF
    if holder.link:
        return f"Set `.{holder.link}` to None once the objects behind it are done with, or make it a weak reference."
    if holder.path.endswith("<cache>"):
        return "Give the cache a small maxsize, or arguments that repeat."
    bound = "Stop adding to it on every step, or bound it, or empty it now and then"
    return f"{bound}{'; keep numbers (float() or .item()) where they will do' * (cause == 'retained-arrays')}."
