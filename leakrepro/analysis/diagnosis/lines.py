"""Find a line of the user's code from the traces and the recorder's stacks. A weak case gives None."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.allocations import growing_lines
from leakrepro.analysis.diagnosis.causes import Blame, Finding, Ground
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.record import layers
from leakrepro.record.allocations import AllocationStack
from leakrepro.record.inspection import Origin, Site, Trace


class Change(NamedTuple):
    """What differs each time that a function is traced."""

    function: str
    arguments: dict[str, list[str]]  # empty if nothing does


def totals_by_line(traces: Sequence[Trace], what: str, field: str) -> Counter[Site]:
    totals: Counter[Site] = Counter()
    for gain in (gain for trace in traces for gain in trace.lines if gain.what == what):
        totals[gain.at] += getattr(gain, field) or 0
    return totals


def traced_line(traces: Sequence[Trace], site: Site, *meters: str) -> Blame:
    callers = (gain.caller for trace in traces for gain in trace.lines if gain.at == site)
    return Blame(site, Ground.RUNS, next(callers, None), library_line(traces, site, *meters))


def library_line(traces: Sequence[Trace], at: Site | None, *meters: str) -> Site | None:
    """The library's line that gained most under the user's line `at`, if it stands out."""
    gains: Counter[Site] = Counter()
    for gain in (gain for trace in traces for gain in trace.library_lines if gain.what in meters and gain.at == at):
        gains[gain.library] += gain.gain  # type: ignore[assignment]
    return next((line for line, gain in (+gains).most_common(1) if gain > th.SOME * (+gains).total()), None)


def mentions(evidence: Evidence, site: Site, names: Sequence[str]) -> bool:
    return any(re.search(rf"\b{re.escape(name)}\b", evidence.code_at(site)) for name in names)


def is_given_growth(evidence: Evidence, site: Site, share: float) -> bool:
    """Whether the values on that line come from lines that allocate that share of the growth, or more."""
    stacks = [stack for stack in evidence.growing_stacks if _reaches(evidence, _users_sites(stack), site)]
    whole = sum(stack.growth_bytes or 0 for stack in evidence.growing_stacks)
    if stacks and sum(stack.growth_bytes or 0 for stack in stacks) >= share * max(whole, th.SOME * evidence.size):
        return True
    in_pool = _line_with_whole_gain(evidence, layers.POOLED) or _line_with_whole_gain(evidence, layers.ANON)
    return in_pool is not None and _reaches(evidence, [in_pool.site, in_pool.caller or in_pool.site], site)


def _reaches(evidence: Evidence, sources: list[Site], site: Site) -> bool:
    """Whether a value that is made on one of the `sources` lines can get to `site`."""
    inputs = evidence.inspection.inputs.get(site.file, {}).get(site.line)
    if inputs:
        return any(source.file == site.file and source.line in inputs for source in sources)
    # The inputs are known only for lines that add to a holder by name.
    return site in sources or mentions(evidence, site, _assigned(evidence, sources))


def _users_sites(stack: AllocationStack) -> list[Site]:
    return [frame.site for frame in stack.frames if frame.owner == "user"]


def _assigned(evidence: Evidence, sites: list[Site]) -> list[str]:
    statements = (evidence.code_at(site).partition(" = ") for site in sites)
    return [name for target, equals, _ in statements if equals for name in re.findall(r"\w+", target)]


def is_allocated_in_a_thread(evidence: Evidence) -> bool:
    outermost = evidence.allocating.largest.frames[-1:] if evidence.allocating else []
    return any(frame.owner == "python" and frame.file.rpartition("/")[2] == "threading.py" for frame in outermost)


def line_of_counter(traces: Sequence[Trace], counter: str, field: str = "rises") -> Blame | None:
    """The line on which the counter rose most often.

    How often counts for more than how much, since the first step compiles much that is never compiled again.
    """
    ranked = (+totals_by_line(traces, counter, field)).most_common(1)
    return traced_line(traces, ranked[0][0], counter) if ranked and ranked[0][1] >= 2 else None


def commonest_origin(origins: Sequence[Origin]) -> Origin | None:
    """The origin that was noted at the most readings, so that the first step's many compilations do not decide."""
    counts = Counter((origin.at, origin.library, origin.name) for origin in origins)
    return max(origins, key=lambda origin: (counts[origin.at, origin.library, origin.name], origin.count), default=None)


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
    caller = callers[1].site if callers[1:] else None
    return Blame(line.frame.site, Ground.ALLOCATES, caller, library=library.site if library else None)


def with_allocating_line(evidence: Evidence, finding: Finding) -> Finding:
    """Add the allocating line to the finding.

    Of several leaks, each gets the line that its own values come from. Failing that, only the largest gets one.
    """
    if finding.allocated or evidence.allocating is None:
        return finding
    if finding.kept_by and finding.blame and finding.bytes < th.NEARLY_ALL * evidence.size:
        for stack in evidence.growing_stacks:
            if stack.user_frame and _reaches(evidence, _users_sites(stack), finding.blame.site):
                return finding._replace(allocated=stack.user_frame.site)
    is_minor = finding.kept_by is not None and 0 < finding.bytes < th.MOST * evidence.size
    frame = evidence.allocating.frame if evidence.allocating.is_known and not is_minor else None
    return finding._replace(allocated=frame.site if frame else None)


def _line_in_pool(evidence: Evidence) -> Blame | None:
    """The line on which a pool grows.

    The recorder cannot see into a pool, so this uses the allocator's own count, or else the resident memory.
    """
    # A variable that gains arrays or extension objects may keep the pool's pieces. Then its line is the one to change.
    may_be_kept = any(suspect.gained("opaque") + suspect.gained("arrays") > 0 for suspect in evidence.suspects)
    touching = None if may_be_kept else _line_with_whole_gain(evidence, layers.ANON)
    return _line_with_whole_gain(evidence, layers.POOLED) or (touching and touching._replace(ground=Ground.TOUCHES))


def _line_with_whole_gain(evidence: Evidence, meter: str) -> Blame | None:
    traces = evidence.traces()
    # Use the trace that gained most, since one that spans the end of the loop sees the pool emptied.
    nets = max((totals_by_line([trace], meter, "gain") for trace in traces), key=Counter.total, default=Counter())
    matches = [site for site, net in (+nets).items() if th.MOST * net <= nets.total() <= net / th.MOST]
    return traced_line(traces, matches[0], meter) if len(matches) == 1 else None


def line_into_library(evidence: Evidence) -> Blame | None:
    """The user's line that calls the library that keeps the memory, and not a callback that the library runs."""
    blame = allocating_line(evidence)
    frames = evidence.allocating.largest.frames if blame and evidence.allocating else []
    for inner, outer in itertools.pairwise(frames):
        if (inner.owner, outer.owner) == ("library", "user"):
            return Blame(
                outer.site, Ground.ALLOCATES, library=blame.library if blame and blame.site == outer.site else None
            )
    is_called_back = is_allocated_in_a_thread(evidence) and any(frame.owner == "library" for frame in frames)
    return None if is_called_back else blame


def line_during(evidence: Evidence) -> Blame | None:
    """The allocating line, or else the one call within which a library took all the steps."""
    call = evidence.measurement.step_call
    return allocating_line(evidence) or (Blame(call.at, Ground.SURROUNDS) if call and call.at else None)
