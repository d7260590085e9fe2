"""Which line of the user's code does the growth happen on? None, unless the evidence picks one."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.allocations import growing_lines
from leakrepro.analysis.diagnosis.causes import Blame
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.record import layers
from leakrepro.record.inspection import Holder, Origin, Site, Trace


class Change(NamedTuple):
    """What differs each time that a function is traced."""

    function: str
    arguments: dict[str, list[str]]  # empty if nothing does


def _totals(traces: Sequence[Trace], what: str, field: str) -> Counter[Site]:
    totals: Counter[Site] = Counter()
    for gain in (gain for trace in traces for gain in trace.lines if gain.what == what):
        totals[gain.at] += getattr(gain, field) or 0
    return totals


def _blame(traces: Sequence[Trace], site: Site, what: str) -> Blame:
    callers = (gain.caller for trace in traces for gain in trace.lines if gain.at == site)
    return Blame(site, next(callers, None), library=_library_line(traces, what, site))


def _library_line(traces: Sequence[Trace], what: str, at: Site | None) -> Site | None:
    """The one under the user's line that gained most, if that stands out."""
    gains: Counter[Site] = Counter()
    for gain in (gain for trace in traces for gain in trace.library_lines if (gain.what, gain.at) == (what, at)):
        gains[gain.library] += gain.gain  # type: ignore[assignment]
    return next((line for line, gain in (+gains).most_common(1) if gain > th.SOME * (+gains).total()), None)


def mentions(evidence: Evidence, site: Site, names: Sequence[str]) -> bool:
    return any(re.search(rf"\b{re.escape(name)}\b", evidence.code_at(site)) for name in names)


def feeds(evidence: Evidence, made: Blame | None, stored: Blame | None) -> bool:
    """Whether the second line is in the first one's stack, or uses a name that a line of that stack assigns."""
    if made is None or stored is None:
        return False
    stacks = evidence.allocating.stacks[:1] if evidence.allocating else []
    sites = [frame.site for stack in stacks for frame in stack.frames if frame.owner == "user"]
    assigned = (evidence.code_at(site).partition(" = ") for site in sites)
    names = [name for target, equals, _ in assigned if equals for name in re.findall(r"\w+", target)]
    return stored.site in sites or mentions(evidence, stored.site, names)


def line_of_holder(evidence: Evidence, traces: Sequence[Trace], holder: Holder) -> Blame | None:
    in_source = Blame(holder.changed_at[0], seen=False) if len(holder.changed_at) == 1 else None
    takers = (-_totals(traces, holder.path, "gain")).most_common(1)
    if holder.keepers and takers and not holder.changed_at and _is_allocated_in_a_thread(evidence):
        return Blame(takers[0][0], library=_library_line(traces, holder.path, None), action="drains")
    # What a thread that is not watched adds shows up on whichever line this one happens to be running.
    is_in_a_thread = _is_allocated_in_a_thread(evidence)
    measured = [trace for trace in traces if trace.in_all_threads or not (trace.threads or is_in_a_thread)]
    return (
        _busiest_line(measured, holder, lambda site: True)
        or in_source
        or _busiest_line(traces, holder, lambda site: mentions(evidence, site, holder.names))
    )


def _is_allocated_in_a_thread(evidence: Evidence) -> bool:
    outermost = evidence.allocating.largest.frames[-1:] if evidence.allocating else []
    return any(frame.owner == "python" and frame.file.rpartition("/")[2] == "threading.py" for frame in outermost)


def _busiest_line(traces: Sequence[Trace], holder: Holder, is_likely: Callable[[Site], bool]) -> Blame | None:
    for field in ("gain", "replacements"):
        ranked = (+_totals(traces, holder.path, field)).most_common()
        leaders = [site for site, count in ranked if count >= th.TIED * ranked[0][1] and is_likely(site)]
        if leaders:
            site = next((site for site in leaders if site in holder.changed_at), leaders[0])
            return _blame(traces, site, holder.path)
    return None


def line_of_counter(traces: Sequence[Trace], counter: str, field: str = "rises") -> Blame | None:
    """By how often it moves there, since the first step compiles much that is never compiled again."""
    ranked = (+_totals(traces, counter, field)).most_common(1)
    return _blame(traces, ranked[0][0], counter) if ranked and ranked[0][1] >= 2 else None


def commonest_origin(origins: Sequence[Origin]) -> Origin | None:
    """By the readings that it was noted at, for the same reason."""
    counts = Counter((origin.at, origin.library, origin.name) for origin in origins)
    return max(origins, key=lambda each: (counts[each.at, each.library, each.name], each.count), default=None)


def change_at(traces: Sequence[Trace], site: Site, compiled: str | None) -> Change | None:
    calls = [call for trace in traces for call in trace.calls if call.at == site]
    calls = [call for call in calls if call.function in re.findall(r"\w+", compiled or "")] or calls
    calls = [call for call in calls if call.function == calls[0].function]  # the outermost is traced first
    if len(calls) < 2:
        return None
    values = {name: list(dict.fromkeys(call.arguments.get(name, "") for call in calls)) for name in calls[0].arguments}
    varying = {name: seen for name, seen in values.items() if len(seen) > 1}
    most = max(map(len, varying.values()), default=0)
    return Change(calls[0].function, {name: seen for name, seen in varying.items() if len(seen) > th.MOST * most})


def allocating_line(evidence: Evidence) -> Blame | None:
    """The line that allocates most of what grew. Without --explain, nothing shows that it is also the one to change."""
    line = evidence.allocating
    if line and line.largest.kind == "pool":
        return _line_in_pool(evidence)
    if line is None or line.frame is None or evidence.measurement.inspection is None:
        return None
    if line.bytes < th.MOST * sum(other.bytes for other in growing_lines(evidence.allocations)):
        return None
    library, callers = line.largest.library_frame, [frame for frame in line.largest.frames if frame.owner == "user"]
    return Blame(line.frame.site, callers[1].site if callers[1:] else None, library=library.site if library else None)


def _line_in_pool(evidence: Evidence) -> Blame | None:
    """The recorder does not see into a pool. It takes the allocator's own count, or else the resident memory."""
    # A variable that gains arrays or extension objects may keep the pool's pieces. Then its line is the one to change.
    may_be_kept = any(each.gained("opaque") + each.gained("arrays") > 0 for each in evidence.suspects)
    touching = None if may_be_kept else _line_with_whole_gain(evidence, layers.ANON)
    return _line_with_whole_gain(evidence, layers.POOLED) or (touching and touching._replace(action="touches"))


def _line_with_whole_gain(evidence: Evidence, meter: str) -> Blame | None:
    traces = evidence.traces()
    # One that spans the end of the loop sees the pool emptied.
    nets = max((_totals([trace], meter, "gain") for trace in traces), key=Counter.total, default=Counter())
    matches = [site for site, net in (+nets).items() if th.MOST * net <= nets.total() <= net / th.MOST]
    return _blame(traces, matches[0], meter) if len(matches) == 1 else None


def line_into_library(evidence: Evidence) -> Blame | None:
    """For memory that a library keeps. If it calls back into the user's code, the line to change is its caller."""
    blame = allocating_line(evidence)
    frames = evidence.allocating.largest.frames if blame and evidence.allocating else []
    for inner, outer in itertools.pairwise(frames):
        if (inner.owner, outer.owner) == ("library", "user"):
            return Blame(outer.site, library=blame.library if blame and blame.site == outer.site else None)
    is_called_back = _is_allocated_in_a_thread(evidence) and any(frame.owner == "library" for frame in frames)
    return None if is_called_back else blame


def line_during(evidence: Evidence) -> Blame | None:
    """The allocating line, or else the one call within which a library took all the steps."""
    call = evidence.measurement.step_call
    return allocating_line(evidence) or (Blame(call.at, action="surrounds") if call and call.at else None)
