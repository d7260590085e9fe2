"""Which line of the user's code does the growth happen on? None, unless the evidence picks one."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis.causes import Blame
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.record import layers
from leakrepro.record.inspection import Holder, Inspection, Origin, Site, Trace

_ALLOCATING = (layers.LIVE, layers.OBJECTS, layers.MAPPED, layers.ANON)  # the sharpest first


class Change(NamedTuple):
    """What differs each time that a function is traced."""

    function: str
    arguments: dict[str, list[str]]  # empty if nothing does


def _totals(traces: Sequence[Trace], what: str, field: str) -> Counter[Site]:
    totals: Counter[Site] = Counter()
    for gain in (gain for trace in traces for gain in trace.lines if gain.what == what):
        totals[gain.at] += getattr(gain, field) or 0
    return totals


def _blame(traces: Sequence[Trace], site: Site, what: str, least: int = 1) -> Blame:
    callers = (gain.caller for trace in traces for gain in trace.lines if gain.at == site)
    return Blame(site, next(callers, None), library=_library_line(traces, what, site, least))


def _library_gains(traces: Sequence[Trace], what: str, at: Site | None, field: str) -> Counter[Site]:
    totals: Counter[Site] = Counter()
    for gain in (gain for trace in traces for gain in trace.library_lines if (gain.what, gain.at) == (what, at)):
        totals[gain.library] += getattr(gain, field)
    return totals


def _library_line(traces: Sequence[Trace], what: str, at: Site | None, least: int = 1) -> Site | None:
    """The one under the user's line that gained most, if that stands out and was seen `least` times."""
    gains, rises = +_library_gains(traces, what, at, "gain"), _library_gains(traces, what, at, "rises")
    for line, gain in gains.most_common(1):
        return line if gain > th.SOME * gains.total() and rises[line] >= least else None
    return None


def code_at(inspection: Inspection, site: Site) -> str:
    return inspection.code.get(site.file, {}).get(site.line, "")


def mentions(inspection: Inspection, site: Site, names: Sequence[str]) -> bool:
    return any(re.search(rf"\b{re.escape(name)}\b", code_at(inspection, site)) for name in names)


def feeds(inspection: Inspection, made: Blame | None, stored: Blame | None) -> bool:
    """Whether they are one line, or the first assigns a name that the second uses."""
    if made is None or stored is None:
        return False
    assigned, equals, _ = code_at(inspection, made.site).partition(" = ")
    names = re.findall(r"\w+", assigned) if equals else []
    return stored.site in (made.site, made.caller) or mentions(inspection, stored.site, names)


def line_of_holder(inspection: Inspection, traces: Sequence[Trace], holder: Holder) -> Blame | None:
    # What a thread that is not followed adds shows up on whichever line this one happens to be running.
    measured = [trace for trace in traces if trace.in_all_threads or not trace.threads]
    gains = _totals(measured, holder.path, "gain")
    if (+_library_gains(measured, holder.path, None, "gain")).total() > (+gains).total():
        takers = (-gains).most_common(1)
        library = _library_line(measured, holder.path, None)
        return Blame(takers[0][0], library=library, action="drains") if takers else None
    in_source = Blame(holder.changed_at[0], seen=False) if len(holder.changed_at) == 1 else None
    return (
        _busiest_line(measured, holder, lambda site: True)
        or in_source
        or _busiest_line(traces, holder, lambda site: mentions(inspection, site, holder.names))
    )


def _busiest_line(traces: Sequence[Trace], holder: Holder, is_likely: Callable[[Site], bool]) -> Blame | None:
    for field in ("gain", "replacements"):
        ranked = (+_totals(traces, holder.path, field)).most_common()
        leaders = [site for site, count in ranked if count >= th.TIED * ranked[0][1] and is_likely(site)]
        if leaders:
            return _blame(
                traces, next((site for site in leaders if site in holder.changed_at), leaders[0]), holder.path
            )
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


def _is_undone(traces: Sequence[Trace], layer: str, site: Site) -> bool:
    """Whether another line does exactly the opposite, as when one makes a temporary and another frees it."""
    nets = [_totals([trace], layer, "gain") for trace in traces]
    undone = [-net[site] in net.values() for net in nets if net[site]]
    return sum(undone) >= len(undone) / th.REPEATS


def allocating_line(evidence: Evidence) -> Blame | None:
    """The one line that allocates what the curve gains, with no other line giving that much back."""
    shares = {layer: evidence.rise_of(layer)(*evidence.span) / evidence.size for layer in _ALLOCATING}
    layer = next((layer for layer in _ALLOCATING if shares[layer] >= th.MOST), None)
    return line_in_layer(evidence, layer) if layer else None


def line_during(evidence: Evidence) -> Blame | None:
    """The allocating line, or else the one call within which a library took all the steps."""
    call = evidence.measurement.step_call
    return allocating_line(evidence) or (Blame(call.at, action="surrounds") if call and call.at else None)


def largest_allocator(evidence: Evidence) -> Blame | None:
    """For objects that several lines make: the one that allocates most of what no other line gives back."""
    traces = [trace for trace in evidence.traces() if not trace.threads]
    nets = _totals(traces, layers.LIVE, "gain")
    freed = [-net for net in nets.values() if net < 0]
    kept = +Counter(
        {site: net for site, net in nets.items() if all(abs(net - size) > th.LITTLE * net for size in freed)}
    )
    leaders = [site for site, net in kept.most_common(1) if net >= th.MOST * kept.total()]
    return _blame(traces, leaders[0], layers.LIVE, least=2) if leaders else None


def line_in_layer(evidence: Evidence, layer: str) -> Blame | None:
    traces = [trace for trace in evidence.traces() if not trace.threads and _totals([trace], layer, "rises")]
    nets, rise = _totals(traces, layer, "gain"), evidence.rise_of(layer)
    expected = sum(rise(trace.since, trace.seconds) for trace in traces)
    # A line that replaces an array by one of another size goes up and down, and its net is chance. One that moved
    # only once or twice is start-up, or the end of the loop.
    rises, falls = (_totals(traces, layer, field) for field in ("rises", "falls"))
    moves = {site: sorted([rises[site], falls[site]]) for site in nets}
    one_way = {site: nets[site] for site, (rare, usual) in moves.items() if usual >= max(th.REPEATS, 2 * rare + 1)}
    for lines in (nets, one_way):
        site = _only_match(traces, layer, lines, expected)
        if site and rises[site] >= th.REPEATS:
            return _blame(traces, site, layer, least=2)
    site = _lasting_line(traces) if layer == layers.LIVE else None
    return _blame(traces, site, layer, least=2) if site and rises[site] >= th.REPEATS else None


def _lasting_line(traces: Sequence[Trace]) -> Site | None:
    """Where temporaries pass from line to line, no net matches the growth, but their sizes pair them with frees."""
    lasting: Counter[Site] = Counter()
    for each in (each for trace in traces for each in trace.lasting):
        lasting[each.at] += each.bytes
    return next((site for site, size in lasting.most_common(1) if size >= th.NEARLY_ALL * lasting.total()), None)


def _only_match(traces: Sequence[Trace], layer: str, nets: Mapping[Site, float], expected: float) -> Site | None:
    if expected > 0 and th.MOST <= sum(nets.values()) / expected <= 1 / th.MOST:
        expected = sum(nets.values())  # sharper, unless the traces began and ended among a step's temporaries
    matches = [site for site, net in nets.items() if abs(abs(net) - expected) <= th.MATCH * expected]
    matches = [site for site in matches if not _is_undone(traces, layer, site)]
    return matches[0] if len(matches) == 1 and nets[matches[0]] > 0 else None
