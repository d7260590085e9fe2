"""Compiled code, and the other caches of a framework."""

from collections.abc import Iterator

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import causes, lines
from leakrepro.analysis.diagnosis.causes import Basis, Blame, Fact, Finding, Result
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.rule_set import RuleSet

_BY_COUNTER = {"compilations": causes.RECOMPILATION, "traces": causes.RETRACING}


def compiled_again(evidence: Evidence) -> Iterator[Result]:
    """Compiled code cannot be measured, so it is taken to be whatever part of the growth is not arrays."""
    follows = evidence.compile_counter
    if follows is None:
        return
    live, freed = evidence.follows("live array bytes"), evidence.freed("caches") or 0
    arrays = max(
        1 / live.bytes_each if live else 0, sum(suspect.share(False, "buffers") for suspect in evidence.suspects)
    )
    size, subject = evidence.size * (1 - arrays), evidence.measurement.counter_subjects.get(follows.counter)
    confirmed = freed >= th.MOST * size
    origins = evidence.measurement.origins.get(follows.counter, [])
    during = [noted for noted in origins if evidence.span[0] < noted.seconds <= evidence.span[1]]
    origin = lines.commonest_origin(during)
    subject, once = (origin and origin.name) or subject, _only_burst(evidence, follows.counter)
    facts = [once or Fact(follows.counter, function=subject, pace=follows.per_step)]
    if confirmed:
        facts.append(Fact("cleared", freed=freed))
    blame = lines.line_of_counter(evidence.traces(), follows.counter)
    if origin and origin.at and (blame is None or blame.site == origin.at):
        blame = (blame or Blame(origin.at))._replace(library=origin.library)
    change = lines.change_at(evidence.traces(), blame.site, subject) if blame and not once else None
    if change:
        function: str | None = change.function
    else:
        function = subject if evidence.measurement.inspection else None
    is_made_anew = change is not None and not change.arguments
    changing = list(change.arguments.items())[:3] if change else []
    facts += [Fact("argument-changes", name=name, seen=seen) for name, seen in changing]
    if is_made_anew:
        facts.append(Fact("made-anew"))
    holder = Fact("compiled-versions", function=function) if function else None
    fix = None
    if is_made_anew:
        fix = Fact("compile-once")
    elif changing:
        fix = _fix_for(*changing[0])
    if size >= th.LEADING_SHARE * evidence.size:
        cause, fix = _BY_COUNTER[follows.counter], Fact("one-off") if once else fix
        yield Finding(cause, size, Basis.OBJECTS, tuple(facts), holder, blame, confirmed, fix)


def _fix_for(argument: str, seen: list[str]) -> Fact:
    """The fix for an argument that changes. In `seen`, an array appears as its type and [shape], the rest by value."""
    return Fact("pad-argument" if any("[" in value for value in seen) else "trace-argument", name=argument)


def _only_burst(evidence: Evidence, counter: str) -> Fact | None:
    """A fact that says so, if all the compiling after warm-up came at one point, as in a first evaluation."""
    steps, counts = map(np.asarray, evidence.measurement.samples.counts(counter))
    seconds = evidence.measurement.samples.counts(counter, by_time=True)[0]
    rises = np.flatnonzero((np.diff(counts) > 0) & (steps[1:] > (evidence.verdict.warmup_steps or 1)))
    rises = rises[np.asarray(seconds)[rises + 1] > evidence.span[0]]
    if evidence.verdict.label != "plateau" or not len(rises) or steps[rises[-1]] > steps[rises[0] + 1]:
        return None
    count = counts[rises[-1] + 1] - counts[rises[0]]
    return Fact(f"{counter}-once", count=count, at=steps[rises[0] + 1])


def framework_cache(evidence: Evidence) -> Iterator[Result]:
    if evidence.explains(freed := evidence.freed("caches")):
        facts, blame = (Fact("cleared", freed=freed),), lines.allocating_line(evidence)
        yield Finding(causes.FRAMEWORK_CACHE, freed or 0, Basis.INFERENCE, facts, blame=blame, confirmed=True)


RULES = RuleSet(
    on_growth=[compiled_again, framework_cache],
    sentences={
        "compilations-once": "That was a one-off: {count:compilations} at about {at:position}, and none since.",
        "traces-once": "That was a one-off: {count:traces} at about {at:position}, and none since.",
        "compilations": "{function:function} is compiled again {pace:often}.",
        "traces": "{function:function} is traced again {pace:often}.",
        "cleared": "Clearing the framework's caches gave back {freed:size}.",
        "argument-changes": "Its argument `{name}` changes: {seen:examples}.",
        "made-anew": "Its arguments look the same, so the function itself may be created again each time.",
        "compiled-versions": "the compiled versions of {function}",
        "one-off": "None is needed, as it happened once.",
        "pad-argument": "Pad or bucket `{name}`, so that its shape repeats.",
        "trace-argument": "Pass `{name}` as an array, and not as a Python value or a static argument.",
        "compile-once": "Define and compile the function once, outside the loop, and pass in what changes.",
    },
)
