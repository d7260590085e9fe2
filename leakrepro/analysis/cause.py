"""What kind of growth it is, from the counters and the closing experiments."""

from typing import NamedTuple

import numpy as np

from leakrepro.analysis import allocator
from leakrepro.analysis.axis import Axis, on_axis
from leakrepro.analysis.findings import bytes_by_step, freed_by
from leakrepro.record import layers
from leakrepro.record.model import Diagnosis, Measurement, Verdict
from leakrepro.units import format_number, format_size

MOST = 0.5  # of the growth, for something to explain it
DWARFS = 10

FIXES = {
    "garbage-cycles": "Break the reference cycle, or call gc.collect() every few steps.",
    "retained-arrays": "Keep numbers, not arrays: convert with float() or .item() before storing.",
    "recompilation": "Compile the whole step once, and pad or bucket inputs so that shapes repeat.",
    "retracing": "Pass tensors, not Python numbers, and give the function an input signature or fixed shapes.",
    "framework-cache": "Make shapes repeat, or clear the framework's caches now and then.",
    "python-objects": "Find the container that grows, and bound it.",
    "fragmentation": f"Avoid keeping small allocations between large ones, or try {allocator.AS_TYPED}.",
    "outside-malloc": "Look for a library that maps memory or has an allocator of its own.",
    "other-processes": "Look at the worker processes, and at what they share with the main one.",
    "retained-graph": "Cut the graph before keeping a result: .item() or .detach(), or compute it under no_grad().",
    "pinned-views": "Copy the slice before keeping it: .clone() or .copy().",
    "growing-graph": "Build every operation once, before the loop; graph.finalize() makes a later one an error.",
    "copy-on-write": "Store the data in a few large arrays, such as NumPy's or Arrow's, not as many Python objects.",
    "native-memory": "Make input shapes repeat, in case it is a cache; or else free it, or try another release.",
    "open-descriptors": "Close each file or socket. Copy a tensor from a DataLoader worker before keeping it.",
    "too-large": "Make the model, batch or sequence smaller, or give it more memory.",
}


class Growth(NamedTuple):
    measurement: Measurement
    verdict: Verdict
    axis: Axis
    layer: str
    size: float
    steps: tuple[float, float]

    def rise(self, layer: str) -> float:
        steps, values = bytes_by_step(self.measurement, layer)
        return float(np.diff(np.interp(self.steps, steps, values))[0]) if steps else 0.0

    def freed(self, action: str) -> float | None:
        return freed_by(self.measurement, action, self.layer)

    @property
    def outlasts_caches(self) -> bool:
        freed = self.freed("caches")
        return freed is not None and freed < self.size / 10

    def explained_by(self, amount: float | None) -> bool:
        return amount is not None and amount >= MOST * self.size

    def dwarfed_by(self, amount: float | None) -> bool:
        """Start-up leaves garbage and caches too, and freeing those says nothing of a far smaller growth."""
        return amount is not None and amount > DWARFS * self.size


def diagnose(measurement: Measurement, verdict: Verdict) -> Diagnosis:
    """The cause stays null unless the evidence points to one."""
    diagnosis, descriptors = _diagnose_memory(measurement, verdict), verdict.descriptors
    if descriptors is None:
        return diagnosis
    memory_lasts = verdict.steps_to_limit if descriptors.unit == "step" else verdict.seconds_to_limit
    if memory_lasts is not None and memory_lasts <= descriptors.left:
        return diagnosis
    found = _found("open-descriptors", ["Files, sockets or shared tensors are opened and not closed."])
    if measurement.inspection is None:
        return found
    from leakrepro.analysis.explanation import explain_descriptors

    return explain_descriptors(measurement.samples, measurement.inspection, found)


def _diagnose_memory(measurement: Measurement, verdict: Verdict) -> Diagnosis:
    if verdict.label == "oversized":
        return _found("too-large", [])
    measurement, axis = on_axis(measurement)
    span = verdict.growth_steps or (verdict.growth_seconds and tuple(map(axis.position, verdict.growth_seconds)))
    if verdict.label not in ("leak", "plateau") or not (verdict.layer and verdict.growth_bytes and span):
        return Diagnosis()
    growth = Growth(measurement, verdict, axis, verdict.layer, verdict.growth_bytes, (span[0], span[1]))
    plain = _garbage(growth) or _arrays(growth) or _caches(growth) or _by_layer(growth) or Diagnosis()
    if measurement.inspection is None:
        return plain
    from leakrepro.analysis.explanation import explain

    return explain(growth, measurement.inspection, plain)


def _found(cause: str, evidence: list[str], confirmed: bool = False) -> Diagnosis:
    return Diagnosis(cause=cause, evidence=evidence, confirmed=confirmed, fix=FIXES[cause])


def _garbage(growth: Growth) -> Diagnosis | None:
    freed = growth.freed("gc")
    if freed is None or not growth.explained_by(freed) or growth.dwarfed_by(freed):
        return None
    # What fit() kept becomes garbage as it returns. Garbage that piled up all along is made of ever more objects.
    later_half = growth._replace(steps=(sum(growth.steps) / 2, growth.steps[1]))
    objects = freed_by(growth.measurement, "gc", layers.OBJECTS) or 0
    if growth.measurement.step_source == "keras" and later_half.rise(layers.OBJECTS) < objects / 10:
        return None
    return _found("garbage-cycles", [f"gc.collect() gave back {format_size(freed)}."], confirmed=True)


def _arrays(growth: Growth) -> Diagnosis | None:
    for follows in growth.verdict.follows:
        if follows.counter == "live array bytes" and follows.bytes_each <= 1 / MOST:
            pace = f"{format_size(follows.per_step)} a {growth.axis.unit}"
            return _found("retained-arrays", [f"Live arrays gain {pace}."])
    return None


def _caches(growth: Growth) -> Diagnosis | None:
    freed = growth.freed("caches")
    confirmed = growth.explained_by(freed)
    evidence = [f"Clearing the framework's caches gave back {format_size(freed or 0)}."] if confirmed else []
    partial = any(release.partial for release in growth.measurement.releases)
    followed = {follows.counter: follows for follows in growth.verdict.follows}
    for counter, cause, verb in (("compilations", "recompilation", "compiled"), ("traces", "retracing", "traced")):
        # Compiled code lives in caches, so if clearing those freed little, the counter only rose alongside.
        ruled_out = cause == "recompilation" and growth.outlasts_caches and not partial
        if counter in followed and not ruled_out:
            function = growth.measurement.counter_subjects.get(counter, "Code")
            often = _how_often(followed[counter].per_step, growth.axis.unit)
            return _found(cause, [f"{function} is {verb} again {often}.", *evidence], confirmed)
    return _found("framework-cache", evidence, confirmed) if confirmed and not growth.dwarfed_by(freed) else None


def _how_often(pace: float, unit: str) -> str:
    if pace >= 1.05:
        return f"{format_number(round(pace, 1))} times a {unit}"
    return f"every {unit}" if 1 / pace < 1.05 else f"every {format_number(round(1 / pace, 1))} {unit}s"


def _by_layer(growth: Growth) -> Diagnosis | None:
    if growth.layer == layers.OBJECTS:
        count = format_number(round((growth.verdict.growth_bytes or 0) / layers.BYTES_PER_OBJECT))
        return _found(
            "python-objects", [f"Python holds {count} more small objects than at {growth.axis.at(growth.steps[0])}."]
        )
    if growth.layer == layers.TREE and not growth.explained_by(growth.rise(layers.ANON)):
        return _found("other-processes", ["The main process's private memory accounts for under half of the growth."])
    if growth.layer not in (layers.ANON, layers.TREE) or layers.LIVE not in growth.measurement.samples.layers:
        return None
    free = growth.rise(layers.HEAP_FREE)
    # Where much is kept as well, the gaps between are a side effect of that, and not the thing to fix.
    if growth.explained_by(free) and growth.rise(layers.LIVE) < growth.size / 10:
        evidence = [f"malloc's heap gained {format_size(free)} of free space that it has not returned."]
        trimmed = freed_by(growth.measurement, "malloc_trim", layers.ANON)
        confirmed = growth.explained_by(trimmed)
        if confirmed:
            evidence.append(f"malloc_trim gave back {format_size(trimmed or 0)}.")
        return _found("fragmentation", evidence, confirmed)
    heap = free + growth.rise(layers.LIVE) + growth.rise(layers.OBJECTS)
    if heap < growth.size / 4 and growth.explained_by(growth.rise(layers.MAPPED)):
        return _found("outside-malloc", ["New address space was mapped, while malloc's heap did not grow with it."])
    return None
