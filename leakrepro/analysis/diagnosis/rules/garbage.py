"""Objects that nothing reaches, and that wait for Python's cycle collector."""

from collections.abc import Iterator

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import lines
from leakrepro.analysis.diagnosis.causes import GARBAGE_CYCLES, Basis, Blame, Fact, Finding, Ground, Result, RuledOut
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.rule_set import RuleSet
from leakrepro.analysis.trend.envelope import never_returned
from leakrepro.analysis.trend.readings import rise_between
from leakrepro.record import layers
from leakrepro.record.inspection import Garbage, MainGarbage, Site


def piles_up(evidence: Evidence) -> Iterator[Result]:
    seen = _sightings(evidence)
    during = [(seconds, found) for seconds, found in seen if evidence.span[0] < seconds <= evidence.span[1]]
    if len(during) >= 2:
        (first, least), (last, most) = during[0], during[-1]
        measured = evidence.gain(first, last)
        # Two points of a sawtooth, early in the growth, say nothing of the rest.
        is_steady = most.bytes >= max(found.bytes for _, found in during) and measured >= th.SOME * evidence.size
        if is_steady and 0 < th.LEADING_SHARE * measured <= most.bytes - least.bytes:
            size, freed = evidence.size * (most.bytes - least.bytes) / measured, evidence.freed("gc") or 0
            confirmed = freed >= th.MOST * min(size, evidence.size)
            waiting = Fact("garbage-waits", size=most.bytes)
            facts = (waiting, Fact("collected", freed=freed)) if confirmed else (waiting,)
            yield _with_cycle(evidence, Finding(GARBAGE_CYCLES, size, Basis.OBJECTS, facts, confirmed=confirmed), most)
            return
    if during and during[-1][1].bytes < th.LITTLE * evidence.size:
        yield RuledOut(Fact("little-garbage", size=during[-1][1].bytes), GARBAGE_CYCLES)


def ever_higher_teeth(evidence: Evidence) -> Iterator[Result]:
    """Find garbage that makes a sawtooth with ever higher teeth.

    It is collected now and then, so it does not pile up between two snapshots. A snapshot has to show that a tooth is
    made of garbage.
    """
    seconds, sizes = evidence.measurement.samples.sizes(layers.LIVE, by_time=True)
    if not seconds or evidence.rise_of(layers.LIVE)(*evidence.span) >= th.NEARLY_ALL * evidence.size:
        return
    heights = np.asarray(sizes) - never_returned(np.asarray(sizes, dtype=float))
    sightings = [(float(np.interp(at, seconds, heights)), found) for at, found in _sightings(evidence)]
    height, found = max(sightings, key=lambda pair: pair[0], default=(0, None))
    if (
        found
        and th.MOST * heights.max() >= th.SOME * evidence.size
        and found.bytes >= max(th.MOST * height, th.LITTLE * evidence.size)
    ):
        facts = Fact("garbage-waits", size=found.bytes), Fact("collected-late")
        yield _with_cycle(evidence, Finding(GARBAGE_CYCLES, evidence.size, Basis.INFERENCE, facts), found)


def collected_at_the_end(evidence: Evidence) -> Iterator[Result]:
    """Blame garbage if gc.collect() at the end freed the growth.

    That is confirmed only if it was garbage during the growth too, or if none of the program ran in between.
    """
    freed, seen = evidence.freed("gc"), _sightings(evidence)
    if not evidence.explains(freed) or _became_garbage_late(evidence, seen):
        return
    early = [found for seconds, found in seen if seconds <= evidence.span[1]]
    confirmed = evidence.measurement.ends_in_loop or any(found.bytes >= th.LITTLE * evidence.size for found in early)
    collected = Fact("collected", freed=freed)
    facts = (collected,) if confirmed else (collected, Fact("may-be-late"))
    finding = Finding(GARBAGE_CYCLES, freed or 0, Basis.INFERENCE, facts, confirmed=confirmed)
    if seen:
        yield _with_cycle(evidence, finding, early[-1] if early else seen[-1][1])
    else:
        yield _with_line(evidence, finding)


def _with_line(evidence: Evidence, finding: Finding) -> Finding:
    return finding._replace(blame=lines.line_into_library(evidence))


def _sightings(evidence: Evidence) -> list[tuple[float, Garbage]]:
    return [(snapshot.seconds, snapshot.garbage) for snapshot in evidence.snapshots() if snapshot.garbage]


def _became_garbage_late(evidence: Evidence, seen: list[tuple[float, Garbage]]) -> bool:
    """Whether the objects became garbage only when a library's loop returned, which says nothing of the growth."""
    start, end = evidence.span
    during = [(evidence.gain(start, seconds), found.bytes) for seconds, found in seen if start < seconds <= end]
    if during and during[-1][1] < th.LITTLE * during[-1][0]:
        return any(suspect.holder.after.size > during[-1][1] for suspect in evidence.suspects)
    # Garbage that piled up all along is made of ever more objects.
    late = rise_between(evidence.measurement, layers.OBJECTS, sum(evidence.steps) / 2, evidence.steps[1]) or 0
    return evidence.measurement.loop_has_returned and late < th.LITTLE * (evidence.freed("gc", layers.OBJECTS) or 0)


def _with_cycle(evidence: Evidence, finding: Finding, garbage: Garbage) -> Finding:
    facts, main, made = list(finding.facts), garbage.main, lines.line_into_library(evidence)
    built = _building_line(evidence, main) if main else None
    if main and garbage.cycle:
        facts.append(Fact("mostly-garbage", main=main, share=main.bytes / max(1, garbage.bytes)))
    if built and main and not main.is_own:
        made = made if made and made.site == built else Blame(built, Ground.CREATES)
        finding = finding._replace(fix=Fact("build-once", name=main.kind, site=built))
    if not garbage.cycle:
        return finding._replace(blame=made)
    names = [f"{link.owner}.{link.name}" if link.name else link.owner for link in garbage.cycle]
    facts.append(Fact("cycle", route=" -> ".join([*names, garbage.cycle[0].owner])))
    finding = finding._replace(facts=tuple(facts), holder=names[0], blame=made, created=built)
    assigned = [(link, name) for link, name in zip(garbage.cycle, names, strict=True) if link.assigned_at]
    if not assigned:
        return finding
    # The reference that is made last closes the cycle. Of two lines that assign it, the first only declares it.
    link, name = max(assigned, key=lambda pair: pair[0].assigned_at[-1].line)
    ground = Ground.CLOSES if len(link.assigned_at) <= 2 else Ground.IN_SOURCE
    return finding._replace(holder=name, blame=Blame(link.assigned_at[-1], ground))


def _building_line(evidence: Evidence, main: MainGarbage) -> Site | None:
    """The line that builds the garbage. Of several that call its class, it is the one in the largest growing stack."""
    if len(main.built_at) == 1:
        return main.built_at[0]
    sites = (frame.site for stack in evidence.growing_stacks for frame in stack.frames)
    return next((site for site in sites if site in main.built_at), None)


RULES = RuleSet(
    on_growth=[piles_up, ever_higher_teeth, collected_at_the_end],
    sentences={
        "garbage-waits": "{size:size} is unreachable, and waits for Python's cycle collector.",
        "collected": "gc.collect() gave back {freed:size}.",
        "collected-late": "It is collected ever more rarely, so more of it piles up each time.",
        "may-be-late": "That was after the loop, so it may have been kept until then. --explain can tell.",
        "mostly-garbage": "Of that garbage, {share:share} is kept by `{main.kind}`, of which there are {main.count:,}.",
        "cycle": "The main cycle is {route}.",
        "little-garbage": "Garbage in reference cycles is only {size:size}.",
        "build-once": "Build the {name} once and reuse it, and not each time at {site}. If that cannot be done, "
        "call gc.collect() after each use.",
    },
)
