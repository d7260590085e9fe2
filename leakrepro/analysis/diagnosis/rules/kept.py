"""Objects that a variable reaches, and that pile up."""

from collections.abc import Iterator, Sequence

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import causes, lines
from leakrepro.analysis.diagnosis.causes import Basis, Blame, Cause, Doubt, Fact, Finding, Result, RuledOut
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.suspects import Suspect, leading, overlaps
from leakrepro.record import layers


def holders(evidence: Evidence) -> Iterator[Result]:
    """One finding for each kind of thing that is kept."""
    least = th.TINY_HOLDER * max(evidence.gain(*evidence.span), th.LITTLE * evidence.size)
    suspects = [each for each in evidence.suspects if each.holder.after.size >= least and not each.is_tensorflow_graph]
    steady = list(held_by(evidence, suspects))
    is_enough = sum(finding.bytes for finding in steady) >= th.MOST * evidence.size
    yield from steady if is_enough else list(_jumped(evidence)) or steady
    if not has_compared(evidence):
        yield Doubt(Fact("too-few-snapshots"))
    elif not any(each.gained("opaque") > 0 for each in evidence.suspects):
        largest = max(evidence.suspects, key=lambda each: each.share(evidence.on_gpu), default=None)
        scope = "all" if has_searched_libraries(evidence) else "own"
        if largest is None:
            yield RuledOut(Fact(f"nothing-kept-{scope}"))
        else:
            size = largest.size(evidence.on_gpu)
            yield RuledOut(Fact(f"little-kept-{scope}", path=largest.holder.path, size=size, of=largest.measured))


def held_by(evidence: Evidence, suspects: Sequence[Suspect]) -> Iterator[Finding]:
    # Compiled code is kept in variables too, so beside it only arrays' data counts.
    total = "buffers" if evidence.compile_counter else None
    groups: dict[Cause, list[Suspect]] = {}
    for suspect in leading(suspects, evidence.on_gpu, total):
        groups.setdefault(_kind_of(evidence, suspect)[0], []).append(suspect)
    for cause, (first, *others) in groups.items():
        facts = [gains(evidence, first), *_kind_of(evidence, first)[1]]
        facts += [Fact("chain", link=first.holder.link)] * bool(first.holder.link)
        paces = [(each.holder.path, evidence.pace(each, each.size(evidence.on_gpu))) for each in others[:3]]
        facts += [Fact("also-growing", paces=paces)] * bool(others)
        retained = first.retained_share()
        confirmed = retained is not None and retained >= th.MOST
        facts += [] if retained is None else [Fact("retained" if confirmed else "shared", share=min(1, retained))]
        size = evidence.size * sum(each.share(evidence.on_gpu, total) for each in (first, *others))
        found = Finding(cause, size, Basis.OBJECTS, tuple(facts), confirmed=confirmed, fix=_fix(evidence, cause))
        if first.share(evidence.on_gpu, total) >= th.LEADING_SHARE:
            yield at_holder(evidence, found._replace(is_brief=first.measured < th.SOME * evidence.size), first)


def gains(evidence: Evidence, suspect: Suspect, kind: str = "gains") -> Fact:
    entries, size = (evidence.pace(suspect, each) for each in (suspect.gained("length"), suspect.size(evidence.on_gpu)))
    return Fact(kind, holder=suspect.holder, entries=entries, size=size, share=suspect.share(evidence.on_gpu))


def at_holder(evidence: Evidence, finding: Finding, suspect: Suspect) -> Finding:
    holder = suspect.holder
    blame = lines.line_of_holder(evidence, evidence.traces(suspect.pid), holder)
    blame = blame or lines.line_of_holder(evidence, evidence.traces(suspect.pid, during=False), holder)
    # A buffer's size is chosen where it is made, and an iterator such as tee() keeps things by design.
    is_by_design = (holder.is_foreign and holder.after.untouched) or holder.keepers[:1] == [f"itertools.{holder.kind}"]
    if blame is None and is_by_design and len(holder.made_at) == 1:
        blame = Blame(holder.made_at[0], seen=False, action="creates")
    if blame is None and holder.called_at:
        blame = Blame(holder.called_at)
    if blame is None and suspect.pid == evidence.pid and finding.cause is not causes.FRAGMENTATION:
        allocating = (lines.line_into_library if holder.is_foreign else lines.allocating_line)(evidence)
        blame = allocating and allocating._replace(action="allocates")
    hint = [Fact("set-up", site=holder.assigned_at[0])] if blame is None and len(holder.assigned_at) == 1 else []
    return finding._replace(holder=holder.path, kept_by=holder, blame=blame, facts=(*finding.facts, *hint))


def _kind_of(evidence: Evidence, suspect: Suspect) -> tuple[Cause, list[Fact]]:
    size, fill = suspect.gained("size"), suspect.holder.fill
    if evidence.verdict.label == "plateau" and evidence.verdict.bound_bytes and (fill or suspect.filled > size):
        left = Fact("has-limit", fill=fill) if fill else Fact("preallocated", size=suspect.holder.after.untouched)
        return causes.FILLING_BUFFER, [left]
    arrays, buffers, shown, nodes = map(suspect.gained, ("arrays", "buffers", "shown", "graph_nodes"))
    if nodes > 0 and suspect.gained("graph_bytes") >= th.MOST * size:
        return causes.RETAINED_GRAPH, [Fact("graph", nodes=evidence.pace(suspect, nodes))]
    if arrays > 0 and buffers >= th.MOST * size and shown < th.MOST * buffers:
        return causes.PINNED_VIEWS, [Fact("views", shown=max(0, shown) / arrays, pinned=buffers / arrays)]
    is_arrays = buffers >= th.MOST * size or arrays * th.SMALL_ARRAY >= size
    return causes.RETAINED_ARRAYS if is_arrays else causes.PYTHON_OBJECTS, []


def _fix(evidence: Evidence, cause: Cause) -> Fact | None:
    is_level = evidence.verdict.label == "plateau" and cause in (causes.PYTHON_OBJECTS, causes.RETAINED_ARRAYS)
    return Fact("levelled-off") if is_level else None


def _jumped(evidence: Evidence) -> Iterator[Finding]:
    """One rise, too brief to be seen going on: an optimizer's state, say, or a second model."""
    snapshots = [each for each in evidence.snapshots() if each.scope == "script" and each.since is not None]
    during = [each for each in snapshots if overlaps(each, evidence.span)]
    if evidence.verdict.label != "plateau" or not 0 < len(during) <= th.SNAPSHOTS_AT_A_JUMP or not evidence.is_in_use:
        return
    risen = evidence.size if evidence.layer in (layers.LIVE, layers.GPU_ALLOCATED) else evidence.gain(*evidence.span)
    # A step's temporaries, and second paths to one object, appear at other times too.
    later = (holder for each in snapshots if each.seconds > during[-1].seconds for holder in each.holders)
    fickle = {holder.path for holder in later if holder.after.size - holder.before.size > th.LITTLE * risen}
    sightings = [
        Suspect(evidence.pid, [holder], each.since or 0, each.seconds, risen)
        for each in during
        for holder in each.holders
        if holder.path not in fickle and holder.after.size - holder.before.size <= risen / th.MOST
    ]
    if ranked := leading(sightings, evidence.on_gpu):
        first, cause = ranked[0], _kind_of(evidence, ranked[0])[0]
        facts = (Fact("jumped", holder=first.holder, size=first.size(evidence.on_gpu), of=risen),)
        size = evidence.size * sum(each.share(evidence.on_gpu) for each in ranked)
        yield Finding(cause, size, Basis.OBJECTS, facts, first.holder.path, fix=_fix(evidence, cause))


def has_compared(evidence: Evidence) -> bool:
    """Whether snapshots span enough of the growth for their silence to mean something."""
    later = [each for each in evidence.snapshots() if each.since is not None and each.seconds > evidence.span[0]]
    spanned = sum(evidence.gain(each.since or 0, each.seconds) for each in later if each.scope == "script")
    return bool(later) and spanned >= th.LITTLE * evidence.gain(*evidence.span)


def has_searched_libraries(evidence: Evidence) -> bool:
    """Not once the loop has ended, and what a library kept may have become garbage."""
    return any(
        evidence.gain(each.since, each.seconds) > 0
        and (each.seconds <= evidence.span[1] or (each.garbage and each.garbage.bytes < th.MOST * evidence.size))
        for each in evidence.snapshots()
        if each.scope == "libraries" and each.since is not None
    )


def growing_graph(evidence: Evidence) -> Iterator[Result]:
    """Most of a TensorFlow graph is native, so it cannot be weighed. It accounts for what other holders do not."""
    graphs = [each for each in evidence.suspects if each.is_tensorflow_graph]
    if graphs and any(name.startswith("tensorflow") for name in evidence.measurement.versions):
        graph = max(graphs, key=lambda each: each.share(evidence.on_gpu))
        facts = (Fact("operations", holder=graph.holder),)
        yield at_holder(evidence, Finding(causes.GROWING_GRAPH, evidence.size, Basis.INFERENCE, facts), graph)


def unsized_objects(evidence: Evidence) -> Iterator[Result]:
    """Objects whose size cannot be read are named if they are made, or stored, where the memory is allocated."""
    unsized = sorted((s for s in evidence.suspects if s.gained("opaque") > 0), key=lambda s: -s.gained("opaque"))
    is_unexplained = has_searched_libraries(evidence) and not evidence.compile_counter
    for suspect in unsized:
        cause = causes.RETAINED_GRAPH if suspect.gained("graph_nodes") > 0 else causes.PYTHON_OBJECTS
        facts = gains(evidence, suspect, "gains-unsized"), Fact("allocated-there")
        found = Finding(cause, evidence.size, Basis.INFERENCE, facts, fix=_fix(evidence, cause))
        found, is_alone = at_holder(evidence, found, suspect), (suspect.retained_share("opaque") or 0) >= th.MOST
        allocating = lines.allocating_line(evidence)
        # A library can store what the user's line made without any sign of that in the source.
        is_only_one = suspect is unsized[0] and len(suspect.sightings) + len(suspect.earlier) >= 2
        if is_alone and lines.feeds(evidence, allocating, found.blame):
            yield found
        elif is_only_one and suspect.holder.is_foreign and is_unexplained and (is_alone or allocating is None):
            yield found._replace(facts=(facts[0], Fact("nothing-else")))
        elif suspect is unsized[0]:
            yield Doubt(Fact("may-be-holder", holder=suspect.holder))
            yield from [Doubt(Fact("grows-at", site=found.blame.site))] if found.blame else []


def inside_extensions(evidence: Evidence) -> Iterator[Result]:
    """An extension's object shows only its Python parts. If those are a fair share, it is taken to keep the rest."""
    partial = [each for each in evidence.suspects if each.holder.in_extension or each.gained("opaque") > 0]
    partial = [each for each in partial if not each.is_tensorflow_graph and not evidence.compile_counter]
    if sum(each.share(evidence.on_gpu) for each in partial) >= th.LEADING_SHARE:
        first = max(partial, key=lambda each: each.share(evidence.on_gpu))
        cause, facts = _kind_of(evidence, first)[0], (gains(evidence, first), Fact("more-inside"))
        yield at_holder(
            evidence, Finding(cause, evidence.size, Basis.INFERENCE, facts, fix=_fix(evidence, cause)), first
        )


def filling_buffer(evidence: Evidence) -> Iterator[Result]:
    if evidence.verdict.label == "plateau" and evidence.verdict.bound_bytes and evidence.layer == layers.ANON:
        yield Finding(causes.FILLING_BUFFER, evidence.size, Basis.LAYER, (Fact("fills-mapping"),))


def live_arrays(evidence: Evidence) -> Iterator[Result]:
    if (follows := evidence.follows("live array bytes")) and follows.bytes_each <= 1 / th.MOST:
        facts = (Fact("live-arrays", size=follows.per_step),)
        yield Finding(causes.RETAINED_ARRAYS, evidence.size / follows.bytes_each, Basis.INFERENCE, facts)


def small_objects(evidence: Evidence) -> Iterator[Result]:
    if evidence.layer == layers.OBJECTS:
        first, last = np.interp(evidence.steps, *evidence.measurement.samples.readings(layers.OBJECTS))
        facts = (Fact("small-objects", count=last - first, since=evidence.steps[0]),)
        fix = Fact("lost-references") if has_searched_libraries(evidence) else None
        yield Finding(
            causes.PYTHON_OBJECTS, evidence.size, Basis.LAYER, facts, None, lines.line_during(evidence), fix=fix
        )
