"""Which line of the user's code does the growth happen on? None, unless the evidence picks one."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis.causes import Blame
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.record import layers
from leakrepro.record.inspection import Holder, Inspection, Site, Trace


class Change(NamedTuple):
    """What differs each time that a function is traced."""

    function: str
    arguments: dict[str, list[str]]  # empty if nothing does


def _totals(traces: Sequence[Trace], what: str, field: str) -> Counter[Site]:
    totals: Counter[Site] = Counter()
    for gain in (gain for trace in traces for gain in trace.lines if gain.what == what):
        totals[gain.at] += getattr(gain, field)
    return totals


def _blame(traces: Sequence[Trace], site: Site) -> Blame:
    callers = (gain.caller for trace in traces for gain in trace.lines if gain.at == site)
    return Blame(site, next(callers, None))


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
    # What another thread adds shows up on whichever line this one happens to be running.
    shared = any(trace.threads for trace in traces)
    if shared and len(holder.changed_at) == 1:
        return Blame(holder.changed_at[0], seen=False)
    for field in ("gain", "replacements"):
        ranked = (+_totals(traces, holder.path, field)).most_common()
        leaders = [site for site, count in ranked if count >= th.TIED * ranked[0][1]]
        if shared:
            leaders = [site for site in leaders if mentions(inspection, site, holder.names)]
        if leaders:
            return _blame(traces, next((site for site in leaders if site in holder.changed_at), leaders[0]))
    return Blame(holder.changed_at[0], seen=False) if len(holder.changed_at) == 1 else None


def line_of_counter(traces: Sequence[Trace], counter: str) -> Blame | None:
    """By how often it moves there, since the first step compiles much that is never compiled again."""
    ranked = (+_totals(traces, counter, "rises")).most_common(1)
    return _blame(traces, ranked[0][0]) if ranked and ranked[0][1] >= 2 else None


def change_at(traces: Sequence[Trace], site: Site) -> Change | None:
    calls = [call for trace in traces for call in trace.calls if call.at == site]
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
    is_malloc = evidence.rise_of(layers.LIVE)(*evidence.span) >= th.MOST * evidence.size
    layer = layers.LIVE if is_malloc else layers.MAPPED
    traces, rise = [trace for trace in evidence.traces() if not trace.threads], evidence.rise_of(layer)
    nets = _totals(traces, layer, "gain")
    expected = sum(rise(trace.since, trace.seconds) for trace in traces)
    if expected > 0 and th.MOST <= nets.total() / expected <= 1 / th.MOST:
        expected = nets.total()  # sharper, unless the traces began and ended among a step's temporaries
    matches = [site for site, net in nets.items() if abs(abs(net) - expected) <= th.MATCH * expected]
    matches = [site for site in matches if not _is_undone(traces, layer, site)]
    if len(matches) != 1 or nets[matches[0]] <= 0 or _totals(traces, layer, "rises")[matches[0]] < th.REPEATS:
        return None
    return _blame(traces, matches[0])
