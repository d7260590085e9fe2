"""Growth that no variable reaches: in objects that only native code refers to, or in no Python object at all."""

import re
from collections.abc import Iterator

import numpy as np
from msgspec.structs import asdict, replace

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import causes, lines
from leakrepro.analysis.diagnosis.causes import Basis, Blame, Fact, Finding, Ground, Result
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.holders import at_holder
from leakrepro.analysis.diagnosis.rule_set import RuleSet
from leakrepro.analysis.diagnosis.suspects import Suspect
from leakrepro.record import layers
from leakrepro.record.inspection import Anchored, Contents, Escape, Site, Snapshot, Trace


def kept_by_native_code(evidence: Evidence) -> Iterator[Result]:
    """Find objects with more references than referrers. This is an inference, since a search can miss a variable."""
    escape = _escape(evidence)
    listed = list(_listed_objects(evidence, escape))
    yield from listed
    # The collector does not list strings and the like, so those are only seen as they gain a reference.
    # Beside a large holder, the references may well be that holder's.
    has_holder = any(suspect.share(evidence.on_gpu) >= th.SOME for suspect in evidence.suspects)
    if escape and not listed and evidence.has_searched_libraries and not has_holder:
        facts = Fact("more-references", name=escape.kind), Fact("escapes", escape=escape)
        blame, fix = Blame(escape.at, Ground.KEEPS), Fact("lost-references")
        yield Finding(causes.PYTHON_OBJECTS, evidence.size, Basis.INFERENCE, facts, blame=blame, fix=fix)


def _escape(evidence: Evidence) -> Escape | None:
    """The line whose objects gain references at the pace at which the memory grows."""
    by_line: dict[Site, list[Escape]] = {}
    for trace in evidence.traces():
        for escape in trace.escapes:
            by_line.setdefault(escape.at, []).append(escape)
    heaviest = max(by_line.values(), key=lambda escapes: sum(escape.bytes for escape in escapes), default=[])
    count, size = sum(escape.count for escape in heaviest), sum(escape.bytes for escape in heaviest)
    if count < th.REPEATS:
        return None
    # Counting references slows the program, so the two are compared by the step where there are steps.
    grown = sum(_growth_during(evidence, trace) for trace in evidence.traces() if trace.escapes)
    if size < th.SOME * grown:
        return None
    return replace(max(heaviest, key=lambda escape: escape.bytes), count=count, bytes=size)


def _growth_during(evidence: Evidence, trace: Trace) -> float:
    """How much the memory grew while references were being counted, at the start of the trace."""
    counted = trace.since, trace.since + trace.escapes[0].seconds
    first, last = np.interp(counted, evidence.clock.seconds, evidence.clock.step)
    return evidence.size * float(last - first) / max(1.0, evidence.steps[1] - evidence.steps[0])


def _listed_objects(evidence: Evidence, escape: Escape | None) -> Iterator[Finding]:
    snapshots = [snapshot for snapshot in evidence.snapshots() if snapshot.anchored]
    if len(snapshots) < 2:
        return
    first = next((snapshot for snapshot in snapshots[:-1] if snapshot.seconds > evidence.span[0]), snapshots[-2])
    later = snapshots[snapshots.index(first) + 1 :]
    pairs = [(_contents_at(first, later, anchored), anchored) for anchored in snapshots[-1].anchored]
    measured = evidence.gain(first.seconds, snapshots[-1].seconds)
    # Kinds that keep others are listed first, so among those that gained enough, the first is the root.
    before, kind = max(pairs, key=lambda pair: min(th.MOST * measured, pair[1].contents.size - pair[0].size))
    after = kind.contents
    gained, count = after.size - before.size, after.length - before.length
    if 0 < th.MOST * measured <= gained and count > 0 and measured >= th.LITTLE * evidence.gain(*evidence.span):
        cause = causes.RETAINED_ARRAYS if after.buffers - before.buffers >= th.MOST * gained else causes.PYTHON_OBJECTS
        facts = [Fact("anchored", count=count, name=kind.kind, size=min(gained, measured), of=measured)]
        if kind.shapes:
            facts.append(Fact("anchored-arrays", count=after.arrays - before.arrays, shapes=kind.shapes))
        blame = Blame(kind.passed_at[0], Ground.IN_SOURCE) if len(kind.passed_at) == 1 else None
        made = lines.allocating_line(evidence)
        # What the user's own line makes is kept by some later call, which was not seen.
        blame = blame or (made if made and (made.library or _is_made_by_an_extension(evidence)) else None)
        escapes = [Fact("escapes", escape=escape)] if escape else []
        if escape:
            blame = Blame(escape.at, Ground.KEEPS)
        found = Finding(cause, evidence.size * gained / measured, Basis.INFERENCE, blame=blame)
        owner = _gains_as_many(evidence, count, snapshots[-1].seconds - first.seconds)
        if owner is not None:
            yield at_holder(evidence, found._replace(facts=(*facts, Fact("one-in-each", holder=owner.holder))), owner)
        elif after.graph_nodes > before.graph_nodes:
            fix = Fact("clear-gradients") if kind.kind in ("Tensor", "Parameter") else None
            yield found._replace(cause=causes.NATIVE_CYCLE, facts=(*facts, Fact("through-autograd"), *escapes), fix=fix)
        elif kind.kind.endswith("()") or kind.kind == "partial":
            yield found._replace(facts=(*facts, Fact("no-variable"), *escapes), fix=Fact("register-once"))
        else:
            fix = Fact("lost-references" if blame else "lost-references-somewhere")
            yield found._replace(facts=(*facts, Fact("more-references", name=kind.kind), *escapes), fix=fix)


def _is_made_by_an_extension(evidence: Evidence) -> bool:
    """Whether an extension allocates the growth. NumPy does not count, since it only makes what it is asked for."""
    native = evidence.allocating.largest.native if evidence.allocating else []
    has_extension = any(".cpython-" in frame.library or ".abi3." in frame.library for frame in native)
    return has_extension and not any(frame.library.startswith("_multiarray") for frame in native)


def _contents_at(first: Snapshot, later: list[Snapshot], kind: Anchored) -> Contents:
    """The contents of that kind of object at the first snapshot.

    A search lists only the kinds that gained most. A kind that it left out is estimated from a later count.
    """

    def listings(snapshots: list[Snapshot]) -> list[Anchored]:
        return [
            anchored
            for snapshot in snapshots
            for anchored in snapshot.anchored
            if (anchored.file, anchored.kind) == (kind.file, kind.kind)
        ]

    if listed := listings([first]):
        return listed[0].contents
    share = listings(later)[0].length_before / kind.contents.length
    return Contents(**{name: round(share * total) for name, total in asdict(kind.contents).items()})


def _gains_as_many(evidence: Evidence, count: int, seconds: float) -> Suspect | None:
    """An object of an extension type can hide what it keeps, so look for a holder that gains one for each of them."""

    def is_alike(suspect: Suspect) -> bool:
        at_its_pace = suspect.gained("length") / (suspect.until - suspect.since) * seconds
        return any(abs(entries / count - 1) <= th.MOST for entries in (at_its_pace, suspect.holder.after.length))

    alike = [suspect for suspect in evidence.suspects if suspect.gained("opaque") > 0 and is_alike(suspect)]
    return max(alike, key=lambda suspect: suspect.gained("size"), default=None)


def native_memory(evidence: Evidence) -> Iterator[Result]:
    """Blame native memory. If the allocating line calls a method of an extension's object, that is the holder."""
    size = evidence.rise_of(layers.LIVE)(*evidence.span)
    if size < th.MOST * evidence.size or evidence.layer == layers.OBJECTS or not evidence.has_compared:
        return
    if (
        evidence.large_sighting
        and evidence.large_sighting.after.size >= th.MOST * evidence.size
        and not evidence.suspects
    ):
        return  # It was seen too seldom to be named, but it has the memory.
    if evidence.unfinished and evidence.measurement.outcome != "completed":
        return  # A Python object may have the memory, and no snapshot could have seen that one.
    blame = lines.line_during(evidence)
    code = evidence.code_at(blame.site) if blame else ""
    kinds = {name: kind for snapshot in evidence.snapshots() for name, kind in snapshot.extensions.items()}
    called = [name for name in kinds if re.search(rf"(?<![\w.]){re.escape(name)}\.\w+\(", code)]
    if len(called) == 1:
        facts = (Fact("inside-object", name=called[0], type=kinds[called[0]]),)
        yield Finding(causes.NATIVE_MEMORY, size, Basis.LAYER, facts, called[0], blame)
    elif evidence.has_searched_libraries and not any(suspect.gained("opaque") > 0 for suspect in evidence.suspects):
        yield Finding(causes.NATIVE_MEMORY, size, Basis.LAYER, (_what_was_seen(evidence),), blame=blame)


def _what_was_seen(evidence: Evidence) -> Fact:
    if evidence.large_sighting or any(suspect.share(evidence.on_gpu) >= th.LEAK_SHARE for suspect in evidence.suspects):
        return Fact("native-rest")
    return Fact("native-cache" if evidence.verdict.label == "plateau" else "native")


RULES = RuleSet(
    on_growth=[kept_by_native_code, native_memory],
    sentences={
        "anchored": "There are {count:,} more of `{name}`, which keep {size:size} of the {of:size} that was measured.",
        "no-variable": "No variable was seen to reach them, so Python itself or an extension keeps them, as atexit "
        "keeps its callbacks.",
        "more-references": "Objects of type `{name}` have more references than referrers: native code keeps them, "
        "or has lost count of them.",
        "escapes": "While references were counted, {escape.count:,} objects, mostly `{escape.kind}`, gained one "
        "that was not given back.",
        "one-in-each": "{holder} gains as many entries, whose contents Python cannot see.",
        "anchored-arrays": "They keep about {count:rounded} more arrays, most often {shapes:examples}.",
        "through-autograd": "No variable reaches them, and they reach autograd's graph. That points to a cycle "
        "through C++, such as a hook makes, which Python's collector cannot see.",
        "native": "The memory that malloc has given out grows, but no Python object was seen to grow with it.",
        "native-rest": "The memory that malloc has given out grows by more than any Python object was seen to.",
        "native-cache": "The memory that malloc has given out grows, but no Python object was seen to grow with it. "
        "It stops growing, as a cache does.",
        "inside-object": "A call on `{name}` ({type}) allocates as much as the memory grew. Objects of that type "
        "can keep memory where Python cannot see it.",
        "clear-gradients": "After backward(create_graph=True), set each .grad to None, or use torch.autograd.grad "
        "instead.",
        "lost-references-somewhere": "An extension may be losing references. Try the newest release of each library "
        "that these objects are given to.",
        "register-once": "Register it once, outside the loop, or unregister it when it is no longer needed.",
    },
)
