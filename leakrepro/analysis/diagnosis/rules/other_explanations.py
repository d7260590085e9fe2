"""Explanations that a maintainer would think of first, and that the run's own measurements speak against."""

from collections.abc import Iterator

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import causes
from leakrepro.analysis.diagnosis.causes import Fact, Result, RuledOut
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.rule_set import RuleSet
from leakrepro.record import layers

_BY_EXPERIMENT = {"gc": causes.GARBAGE_CYCLES, "caches": causes.FRAMEWORK_CACHE}
_BY_COUNTER = {"compilations": causes.RECOMPILATION, "traces": causes.RETRACING}


def warm_up(evidence: Evidence) -> Iterator[Result]:
    """Rule out warm-up, naming the steps that were tested. A cache could still take longer than the run to fill."""
    verdict = evidence.verdict
    if verdict.label == "leak" and verdict.growth_steps and verdict.warmup_steps:
        yield RuledOut(Fact("not-warm-up", steps=verdict.warmup_steps))


def mapped_files(evidence: Evidence) -> Iterator[Result]:
    if evidence.layer in layers.OWN_HOST:
        yield RuledOut(Fact("not-mapped-files"))


def closing_experiments(evidence: Evidence) -> Iterator[Result]:
    if _is_in_several_processes(evidence):
        return
    partial = {release.action for release in evidence.measurement.releases if release.partial}
    for action, cause in _BY_EXPERIMENT.items():
        if action in partial or evidence.freed(action) is None:
            continue
        # Freed memory may stay resident, so the layers of memory in use are checked too.
        freed = max(0, *(evidence.freed(action, layer) or 0 for layer in (evidence.layer, *layers.IN_USE)))
        if freed < th.LITTLE * evidence.size:
            yield RuledOut(Fact(f"little-freed-by-{action}", freed=freed, of=evidence.size), cause)


def counters(evidence: Evidence) -> Iterator[Result]:
    if _is_in_several_processes(evidence):
        return
    for counter, cause in _BY_COUNTER.items():
        if evidence.measurement.samples.counter_rise(counter, evidence.steps) == 0:
            yield RuledOut(Fact(f"no-{counter}"), cause)


def _is_in_several_processes(evidence: Evidence) -> bool:
    """The experiments and the counters are of one process, so they say nothing of growth in the others."""
    return evidence.layer == layers.TREE


RULES = RuleSet(
    on_growth=[warm_up, mapped_files, closing_experiments, counters],
    sentences={
        "no-compilations": "Nothing was compiled while it grew.",
        "no-traces": "No function was traced while it grew.",
        "not-warm-up": "It is not warm-up in the first steps: the growth went on after {steps:steps} of that, to "
        "the end.",
        "not-mapped-files": "It is not mapped files or the page cache, which these readings leave out.",
        "little-freed-by-gc": "It is not uncollected garbage: gc.collect() gave back {freed:size} of {of:size}.",
        "little-freed-by-caches": "It is not a cache that the framework can clear: clearing those gave back "
        "{freed:size} of {of:size}.",
    },
)
