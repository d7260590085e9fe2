"""The explanations that a run's own measurements speak against."""

from leakrepro.analysis.trend.readings import freed_by
from leakrepro.record import layers
from leakrepro.record.model import Record
from leakrepro.units import format_size, plural

LITTLE = 0.1  # of the growth
_IN_USE = (layers.LIVE, layers.OBJECTS, layers.GPU_ALLOCATED)
_EXPERIMENTS = {
    "gc": ("Uncollected garbage", "gc.collect()"),
    "caches": ("Caches that the framework can clear", "Clearing them"),
}
_COUNTERS = {"compilations": "Recompiling", "traces": "Retracing"}
_CAUSES = {
    "garbage-cycles": ["Uncollected garbage"],
    "fragmentation": ["Fragmentation"],
    "framework-cache": ["Caches that the framework can clear"],
    "recompilation": ["Recompiling"],
    "retracing": ["Retracing"],
}


def ruled_out(record: Record) -> list[tuple[str, str]]:
    """Each with its evidence. What was not measured is not ruled out."""
    verdict = record.verdict
    layer, growth, span = verdict.layer, verdict.growth_bytes, verdict.growth_steps or verdict.growth_seconds
    if verdict.label not in ("leak", "plateau") or not (layer and growth and span):
        return []
    found = []
    if verdict.label == "leak" and verdict.growth_steps and verdict.warmup_steps:
        # A cache that takes longer than the run to fill was not tested, so this names the steps that were.
        evidence = f"The growth went on after {plural(verdict.warmup_steps, 'step')} of warm-up, to the end."
        found.append(("Warm-up in the first steps", evidence))
    if layer in _IN_USE:
        found.append(("Fragmentation", "The growth is in memory that is in use, not in an allocator's free space."))
    if layer in (layers.LIVE, layers.OBJECTS, layers.ANON):
        found.append(("Mapped files and the page cache", "The memory that grew does not include these."))
    # The experiments and the counters are of one process, so they say nothing of growth in the others.
    if layer == layers.TREE or record.diagnosis.cause == "other-processes":
        return _without_the_cause(found, record)
    inconclusive = {release.action for release in record.releases if release.partial}
    for action, (explanation, experiment) in _EXPERIMENTS.items():
        # What is freed may stay resident, so the layers in use have a say too.
        freed = [freed_by(record, action, each) for each in (layer, *_IN_USE)]
        most = max(0, *(amount or 0 for amount in freed))
        if action not in inconclusive and freed[0] is not None and most < LITTLE * growth:
            found.append((explanation, f"{experiment} gave back {format_size(most)} of {format_size(growth)}."))
    for counter, explanation in _COUNTERS.items():
        if record.samples.counter_rise(counter, span, by_time=not verdict.growth_steps) == 0:
            found.append((explanation, f"No {counter} were counted while the memory grew."))
    return _without_the_cause(found, record)


def _without_the_cause(found: list[tuple[str, str]], record: Record) -> list[tuple[str, str]]:
    """The diagnosis has more evidence than this list, so what it names is never ruled out."""
    return [entry for entry in found if entry[0] not in _CAUSES.get(record.diagnosis.cause or "", ())]
