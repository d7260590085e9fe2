"""Sharpen a diagnosis with what --explain saw: the holder, the line, and what was ruled out."""

import numpy as np
from msgspec.structs import replace

from leakrepro.analysis import lines
from leakrepro.analysis.case import COMPILE_COUNTERS, Case, introduce, with_line
from leakrepro.analysis.cause import FIXES, Growth
from leakrepro.analysis.findings import read_in_mid_step
from leakrepro.analysis.hidden import inside_one_object, kept_by_native_code
from leakrepro.analysis.holders import MOST, accounting, find_suspects, rise_of
from leakrepro.analysis.kept import growing_graph, held_by, kept, kept_at_once, kept_out_of_sight
from leakrepro.analysis.unheld import nothing_kept, unheld
from leakrepro.record import layers
from leakrepro.record.inspection import Inspection
from leakrepro.record.model import Curve, Diagnosis
from leakrepro.units import format_number, format_size


def explain(growth: Growth, inspection: Inspection, plain: Diagnosis) -> Diagnosis:
    """`plain` is what the curves and the closing experiments alone say."""
    case = Case(growth, inspection, plain)
    return (
        _garbage(case)
        or (kept(case) if plain.cause == "recompilation" and growth.outlasts_caches else None)
        or _compiling(case)
        or growing_graph(case)
        or kept(case)
        or kept_at_once(case)
        or _in_workers(case)
        or _fragmentation(case)
        or kept_out_of_sight(case)
        or kept_by_native_code(case)
        or inside_one_object(case)
        or unheld(case)
    )


def explain_descriptors(samples: Curve, inspection: Inspection, plain: Diagnosis) -> Diagnosis:
    """A holder is named only if it alone keeps most of those that were open when it was last tested."""
    for look in reversed(inspection.looks):
        for holder in look.holders:
            seconds, counts = samples.counts(layers.OPEN_DESCRIPTORS, by_time=True)
            kept = holder.retained.descriptors if holder.retained else 0
            if kept >= MOST * np.interp(look.seconds, seconds, counts):
                evidence = [*plain.evidence, f"{introduce(holder)} alone keeps {kept:,} of them open."]
                found = replace(plain, holder=holder.path, confirmed=True, evidence=evidence)
                traces = [trace for trace in inspection.traces if trace.pid == look.pid]
                return with_line(inspection, found, lines.line_of_holder(inspection, traces, holder), "It grows")
    return plain


def _garbage(case: Case) -> Diagnosis | None:
    seen = [(look, look.garbage) for look in case.looks(case.pid) if look.garbage]
    diagnosis = case.plain
    if diagnosis.cause != "garbage-cycles":
        seen = [(look, found) for look, found in seen if case.span[0] < look.seconds <= case.span[1]]
        if len(seen) < 2:
            return None
        (first, least), (last, most) = seen[0], seen[-1]
        measured = case.rise(first.seconds, last.seconds)
        if not 0 < MOST * measured <= most.bytes - least.bytes:
            return None
        waiting = f"{format_size(most.bytes)} is unreachable, and waits for Python's cycle collector."
        diagnosis = Diagnosis(cause="garbage-cycles", evidence=[waiting], fix=FIXES["garbage-cycles"])
    early = [found for look, found in seen if look.seconds <= case.span[1]] or [found for _, found in seen]
    cycle = early[-1].cycle if early else []
    if not cycle:
        return diagnosis
    names = [f"{link.owner}.{link.name}" if link.name else link.owner for link in cycle]
    route = f"The commonest cycle is {' -> '.join([*names, cycle[0].owner])}."
    # The reference that is made last closes the cycle.
    closing = [(link.assigned_at[-1], name) for link, name in zip(cycle, names, strict=True) if link.assigned_at]
    site, holder = max(closing, key=lambda pair: pair[0].line, default=(None, names[0]))
    diagnosis = replace(diagnosis, holder=holder, evidence=[*diagnosis.evidence, route])
    return with_line(case.inspection, diagnosis, lines.Blame(site, seen=False) if site else None, "It is closed")


def _compiling(case: Case) -> Diagnosis | None:
    counter = COMPILE_COUNTERS.get(case.plain.cause or "")
    if counter is None:
        return None
    traces = case.traces(case.pid)
    blame = lines.line_of_counter(traces, counter)
    change = lines.change_at(traces, blame.site) if blame else None
    function = change.function if change else case.measurement.counter_subjects.get(counter)
    diagnosis = replace(case.plain, holder=function and f"the compiled versions of {function}")
    if change and change.arguments:
        for name, values in list(change.arguments.items())[:3]:
            diagnosis.evidence = [*diagnosis.evidence, f"Its argument `{name}` changes: {', '.join(values[:3])}."]
    elif change:
        diagnosis.evidence = [*diagnosis.evidence, "Its arguments look the same, so it may be made anew each time."]
        diagnosis.fix = "Define and compile the function once, outside the loop, and pass in what changes."
    return with_line(case.inspection, diagnosis, blame, "That happens")


def _in_workers(case: Case) -> Diagnosis | None:
    if case.plain.cause != "other-processes":
        return None
    workers = [process for process in case.measurement.processes if process.pid != case.pid]
    rises = {process.pid: rise_of(process.timeline, layers.TREE, case.span[1]) for process in workers}
    for pid in sorted(rises, key=lambda pid: -rises[pid](*case.span))[:4]:
        holders = accounting(find_suspects(case.looks(pid), case.span, rises[pid]), on_gpu=False)
        if holders and rises[pid](*case.span) >= case.growth.size / (2 * len(workers)):
            diagnosis = held_by(case, holders)
            return replace(diagnosis, evidence=[f"The growth is in workers, such as pid {pid}.", *diagnosis.evidence])
    # A copied page takes the place of a shared one, so each process's resident size stays as it was.
    resident = [
        [look.resident for look in case.looks(pid) if case.span[0] <= look.seconds <= case.span[1]] for pid in rises
    ]
    gains = [sizes[-1] - sizes[0] for sizes in resident if len(sizes) >= 2]
    during = [look for look in case.looks(case.pid) if look.seconds <= case.span[1]]
    largest = next((look.largest for look in reversed(during) if look.largest), None)
    if largest is None or not gains or sum(gains) >= case.growth.size / 4:
        return replace(case.plain, ruled_out=[nothing_kept(case)])
    evidence = ["The workers' own memory grows while their resident size does not: they copy shared pages."]
    diagnosis = Diagnosis(cause="copy-on-write", evidence=evidence, fix=FIXES["copy-on-write"])
    contents = largest.after
    if (contents.bytes - contents.buffers) * len(workers) < MOST * case.growth.size:
        return diagnosis
    evidence.append(
        f"{introduce(largest)} has {format_number(float(f'{contents.objects:.2g}'))} Python objects in "
        f"{format_size(contents.bytes)}, and reading one writes to its reference count."
    )
    sites = largest.changed_at or largest.assigned_at
    blame = lines.Blame(sites[0], seen=False) if len(sites) == 1 else None
    return with_line(case.inspection, replace(diagnosis, holder=largest.path), blame, "It is built")


def _fragmentation(case: Case) -> Diagnosis | None:
    """Small blocks of malloc's that are kept stop the free space around them from merging."""
    if case.plain.cause != "fragmentation":
        return None
    # Readings in mid-step are too noisy to weigh such small blocks against.
    weighable = not read_in_mid_step(case.measurement, layers.LIVE)
    suspects = find_suspects(case.looks(case.pid), case.span, case.rise_of(layers.LIVE) if weighable else case.judged)
    suspects = [s for s in suspects if s.gained("arrays") + s.gained("graph_nodes") + s.gained("opaque") > 0]
    first = max(suspects, key=lambda suspect: suspect.share(False), default=None)
    if first is None or (weighable and sum(suspect.share(False) for suspect in suspects) < MOST / 2):
        return replace(case.plain, ruled_out=[nothing_kept(case)])
    kept = (
        f"{introduce(first.holder)} gains {case.entries(first)}only "
        f"{format_size(case.pace(first, first.size(False)))} a {case.growth.axis.unit}, "
        "but each small block that it keeps can split the space that a large temporary left."
    )
    diagnosis = replace(case.plain, holder=first.holder.path, evidence=[*case.plain.evidence, kept])
    diagnosis.fix = "Keep Python numbers (.item()), or copy into one array that is allocated up front."
    if first.gained("graph_bytes") >= MOST * first.size(False):  # which would pile up in any heap
        evidence = [*diagnosis.evidence, "Those blocks are autograd's graph."]
        diagnosis = replace(
            diagnosis, cause="retained-graph", evidence=evidence, fix=FIXES["retained-graph"], confirmed=False
        )
    return case.at_holder(diagnosis, first)
