"""Objects that a variable reaches, and that pile up."""

from collections.abc import Iterator

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import causes, lines
from leakrepro.analysis.diagnosis.causes import Basis, Doubt, Fact, Finding, Result, RuledOut
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.holders import at_holder, fix_if_level, gains, held_by, kind_of
from leakrepro.analysis.diagnosis.prefixes import gain_of, is_inside
from leakrepro.analysis.diagnosis.rule_set import RuleSet
from leakrepro.analysis.diagnosis.suspects import Suspect, leading, overlaps
from leakrepro.record import layers


def holders(evidence: Evidence) -> Iterator[Result]:
    least = th.TINY_HOLDER * max(evidence.gain(*evidence.span), th.LITTLE * evidence.size)
    suspects = [
        suspect
        for suspect in evidence.suspects
        if suspect.holder.after.size >= least and _can_be_weighed(evidence, suspect)
    ]
    steady = list(held_by(evidence, suspects))
    is_enough = sum(finding.bytes for finding in steady) >= th.MOST * evidence.size
    if is_enough:
        yield from steady
    else:
        yield from list(_jumped(evidence)) or steady
    if not evidence.has_compared:
        yield Doubt(Fact("too-few-snapshots"))
    elif not any(suspect.gained("opaque") > 0 for suspect in evidence.suspects):
        yield _what_is_kept(evidence)


def _can_be_weighed(evidence: Evidence, suspect: Suspect) -> bool:
    """False for a TensorFlow graph and for threads that pile up, whose visible objects are only a side effect."""
    is_in_threads = any(name.startswith("threading.") for name in suspect.holder.keepers)
    return not suspect.is_tensorflow_graph and not (is_in_threads and evidence.verdict.threads)


def _what_is_kept(evidence: Evidence) -> Result:
    """What to say of the variables when no holder is named. A path that gained much is never ruled out."""
    largest = max(evidence.suspects, key=lambda suspect: suspect.share(evidence.on_gpu), default=None)
    size = largest.size(evidence.on_gpu) if largest else 0
    if largest and size >= th.LEAK_SHARE * max(largest.measured, th.SOME * evidence.size):
        return Doubt(Fact("seen-growing", holder=largest.holder, size=size), largest.holder.path)
    if seen := evidence.large_sighting:
        return Doubt(Fact("seen-growing", holder=seen, size=gain_of(seen)), seen.path)
    if any(_has_returned(evidence, suspect) for suspect in evidence.suspects):
        return Doubt(Fact("too-few-snapshots"))
    scope = "all" if evidence.has_searched_libraries else "own"
    if largest is None:
        return RuledOut(Fact(f"nothing-kept-{scope}"), is_about_holders=True)
    return RuledOut(
        Fact(f"little-kept-{scope}", path=largest.holder.path, size=size, of=largest.measured), is_about_holders=True
    )


def _has_returned(evidence: Evidence, suspect: Suspect) -> bool:
    """Whether the snapshot that covers most of the growth came after the suspect's function had let go of it."""
    last = [
        snapshot
        for snapshot in evidence.snapshots()
        if snapshot.seconds == suspect.until and snapshot.scope == "script"
    ]
    is_missing = any(suspect.holder not in snapshot.holders for snapshot in last)
    return suspect.holder.function is not None and suspect.until > evidence.span[1] and is_missing


def _jumped(evidence: Evidence) -> Iterator[Finding]:
    """Find the holder of one rise that is too brief to be seen going on, such as an optimizer's state."""
    snapshots = [
        snapshot for snapshot in evidence.snapshots() if snapshot.scope == "script" and snapshot.since is not None
    ]
    during = [snapshot for snapshot in snapshots if overlaps(snapshot, evidence.span)]
    if evidence.verdict.label != "plateau" or not 0 < len(during) <= th.SNAPSHOTS_AT_A_JUMP or not evidence.is_in_use:
        return
    risen = evidence.size if evidence.layer in (layers.LIVE, layers.GPU_ALLOCATED) else evidence.gain(*evidence.span)
    # A step's temporaries, and second paths to one object, appear at other times too.
    later = (holder for snapshot in snapshots if snapshot.seconds > during[-1].seconds for holder in snapshot.holders)
    rising_again = {holder.path for holder in later if holder.after.size - holder.before.size > th.LITTLE * risen}
    sightings = [
        Suspect(evidence.pid, [holder], snapshot.since or 0, snapshot.seconds, risen)
        for snapshot in during
        for holder in snapshot.holders
        if holder.path not in rising_again and holder.after.size - holder.before.size <= risen / th.MOST
    ]
    if ranked := leading(sightings, evidence.on_gpu):
        first, cause = ranked[0], kind_of(evidence, ranked[0])[0]
        facts = (Fact("jumped", holder=first.holder, size=first.size(evidence.on_gpu), of=risen),)
        size = evidence.size * sum(suspect.share(evidence.on_gpu) for suspect in ranked)
        yield Finding(cause, size, Basis.OBJECTS, facts, first.holder.path, fix=fix_if_level(evidence, cause))


def growing_graph(evidence: Evidence) -> Iterator[Result]:
    """Most of a TensorFlow graph is native and cannot be measured, so it gets the bytes that other holders leave."""
    graphs = [suspect for suspect in evidence.suspects if suspect.is_tensorflow_graph]
    if graphs and any(name.startswith("tensorflow") for name in evidence.measurement.versions):
        graph = max(graphs, key=lambda suspect: suspect.share(evidence.on_gpu))
        facts = (Fact("operations", holder=graph.holder),)
        found = Finding(causes.GROWING_GRAPH, evidence.size, Basis.INFERENCE, facts)
        yield at_holder(evidence, found, graph._replace(parts=_tables_in(evidence, graph)))._replace(created=None)


def _tables_in(evidence: Evidence, graph: Suspect) -> list[str]:
    """The graph's tables that gain an entry with each operation. The whole graph also changes when a session runs."""
    sightings = [holder for snapshot in evidence.snapshots() for holder in snapshot.holders]
    inside = [holder for holder in sightings if is_inside(holder.path, graph.holder.path)]
    return sorted({holder.path for holder in inside if holder.after.length > holder.before.length > 0})


def unsized_objects(evidence: Evidence) -> Iterator[Result]:
    """Objects whose size cannot be read are named if they come from the lines that allocate the growth."""
    unsized = [
        suspect for suspect in evidence.suspects if suspect.gained("opaque") > 0 and not suspect.is_tensorflow_graph
    ]
    unsized.sort(key=lambda suspect: -suspect.gained("opaque"))
    is_unexplained = evidence.has_searched_libraries and not evidence.compile_counter
    for suspect in unsized:
        cause = causes.RETAINED_GRAPH if suspect.gained("graph_nodes") > 0 else causes.PYTHON_OBJECTS
        facts = gains(evidence, suspect, "gains-unsized"), Fact("allocated-there")
        found = Finding(cause, evidence.size, Basis.INFERENCE, facts, fix=fix_if_level(evidence, cause))
        found, is_alone = at_holder(evidence, found, suspect), (suspect.retained_share("opaque") or 0) >= th.MOST
        allocating = lines.allocating_line(evidence)
        # A library can store what the user's line made without any sign of that in the source.
        is_only_one = suspect is unsized[0] and len(suspect.sightings) + len(suspect.earlier) >= 2
        if is_alone and found.blame and lines.is_given_growth(evidence, found.blame.site, th.MOST):
            yield found._replace(is_wrapper=True)
        elif is_only_one and suspect.holder.is_foreign and is_unexplained and (is_alone or allocating is None):
            yield found._replace(facts=(facts[0], Fact("nothing-else")))
        elif suspect is unsized[0]:
            yield Doubt(Fact("may-be-holder", holder=suspect.holder))
            if found.blame:
                yield Doubt(Fact("grows-at", site=found.blame.site))


def inside_extensions(evidence: Evidence) -> Iterator[Result]:
    """An extension's object shows only its Python parts. If those are a fair share, it is taken to keep the rest."""
    partial = [suspect for suspect in evidence.suspects if suspect.holder.in_extension or suspect.gained("opaque") > 0]
    partial = [suspect for suspect in partial if not suspect.is_tensorflow_graph and not evidence.compile_counter]
    if sum(suspect.share(evidence.on_gpu) for suspect in partial) >= th.LEADING_SHARE:
        first = max(partial, key=lambda suspect: suspect.share(evidence.on_gpu))
        cause, facts = kind_of(evidence, first)[0], (gains(evidence, first), Fact("more-inside"))
        yield at_holder(
            evidence, Finding(cause, evidence.size, Basis.INFERENCE, facts, fix=fix_if_level(evidence, cause)), first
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
        is_unheld = evidence.has_searched_libraries and evidence.has_compared and not evidence.large_sighting
        fix = Fact("lost-references") if is_unheld and not evidence.unfinished else None
        yield Finding(
            causes.PYTHON_OBJECTS, evidence.size, Basis.LAYER, facts, None, lines.line_during(evidence), fix=fix
        )


RULES = RuleSet(
    on_growth=[holders, growing_graph, unsized_objects, live_arrays, small_objects, inside_extensions, filling_buffer],
    sentences={
        "gains-unsized": "{holder} keeps gaining objects whose size Python cannot see.{entries:entries}",
        "allocated-there": "Nothing else keeps them, and the lines that make them allocate as much as the memory grew.",
        "jumped": "{holder} gained {size:size} as memory rose by {of:size}, and little after that.",
        "operations": "Operations keep being added to the graph at {holder}.",
        "live-arrays": "The framework's live arrays grow by {size:rate}.",
        "small-objects": "Python holds {count:number} more small objects than at {since:position}.",
        "nothing-else": "Nothing else that was seen grows by enough, so they are taken to keep the memory.",
        "more-inside": "That is only the part that Python can see: it has objects of extension types, which can "
        "keep much more in native code.",
        "fills-mapping": "The growth is in a block that was allocated earlier, and is now being written to.",
        "too-few-snapshots": "--explain needs two snapshots of the heap during the growth to find a holder, and got "
        "fewer. Run it for longer.",
        "may-be-holder": "{holder} gains objects whose size cannot be read, and may be the holder.",
        "seen-growing": "{holder} gained {size:size} between snapshots, and may be a holder. Run it for longer to "
        "tell.",
        "grows-at": "It grows at {site}.",
        "nothing-kept-own": "Nothing that your variables reach keeps growing.",
        "nothing-kept-all": "Nothing that your variables or any library's reach keeps growing.",
        "little-kept-own": "What your variables reach is too little to explain it: the most is `{path}`, which "
        "gained {size:size} of {of:size}.",
        "little-kept-all": "What your variables or any library's reach is too little to explain it: the most is "
        "`{path}`, which gained {size:size} of {of:size}.",
    },
)
