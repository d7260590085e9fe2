"""Compiled code, and the other caches of a framework."""

from collections.abc import Iterator

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import causes, lines
from leakrepro.analysis.diagnosis.causes import Basis, Fact, Finding, Result, RuledOut
from leakrepro.analysis.diagnosis.evidence import Evidence

_BY_COUNTER = {"compilations": causes.RECOMPILATION, "traces": causes.RETRACING}


def compiled_again(evidence: Evidence) -> Iterator[Result]:
    """Compiled code cannot be weighed, so it is taken to be whatever part of the growth is not arrays."""
    follows = evidence.compile_counter
    if follows is None:
        rises = {evidence.measurement.samples.counter_rise(name, evidence.steps) for name in _BY_COUNTER}
        yield from [RuledOut(Fact("nothing-compiled"))] * (rises - {None} == {0})
        return
    live, freed = evidence.follows("live array bytes"), evidence.freed("caches") or 0
    arrays = max(1 / live.bytes_each if live else 0, sum(each.share(False, "buffers") for each in evidence.suspects))
    size, subject = evidence.size * (1 - arrays), evidence.measurement.counter_subjects.get(follows.counter)
    confirmed = freed >= th.MOST * size
    facts = [
        Fact(follows.counter, function=subject, pace=follows.per_step),
        *[Fact("cleared", freed=freed)] * confirmed,
    ]
    blame = lines.line_of_counter(evidence.traces(), follows.counter)
    change = lines.change_at(evidence.traces(), blame.site) if blame else None
    function = change.function if change else subject if evidence.measurement.inspection else None
    is_made_anew = change is not None and not change.arguments
    facts += [Fact("argument-changes", name=n, seen=seen) for n, seen in (change.arguments if change else {}).items()][
        :3
    ]
    facts += [Fact("made-anew")] * is_made_anew
    holder = Fact("compiled-versions", function=function) if function else None
    fix = Fact("compile-once") if is_made_anew else None
    if size >= th.LEADING_SHARE * evidence.size:
        yield Finding(_BY_COUNTER[follows.counter], size, Basis.OBJECTS, tuple(facts), holder, blame, confirmed, fix)


def framework_cache(evidence: Evidence) -> Iterator[Result]:
    if evidence.explains(freed := evidence.freed("caches")):
        facts, blame = (Fact("cleared", freed=freed),), lines.allocating_line(evidence)
        yield Finding(causes.FRAMEWORK_CACHE, freed or 0, Basis.INFERENCE, facts, blame=blame, confirmed=True)
