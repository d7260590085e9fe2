"""Make up measurements and records without running anything."""

from leakrepro.experiments.judging import make_record
from leakrepro.record.model import Curve, Machine, Measurement, ScenarioRun, Settings
from leakrepro.units import GIB, MIB


def measurement_of(counters=None, outcome="completed", **changes):
    """From lists of readings, one a step, given as `live=[...]` and so on. Other keywords set fields."""
    layers = {
        name: [None if value is None else max(0, round(value)) for value in changes.pop(name)]
        for name in list(changes)
        if name not in Measurement.__struct_fields__
    }
    steps = len(next(iter(layers.values()), []))
    fields = {
        "outcome": outcome,
        "exhausted": "cpu" if outcome == "out-of-memory" else None,
        "steps": steps,
        "seconds": steps / 10,
        "peak_bytes": max((value or 0 for column in layers.values() for value in column), default=0) + 50 * MIB,
        "settings": Settings(steps=steps, device="cpu", seed=0, threads=1, memory_limit_bytes=4 * GIB),
        "machine": Machine(system="Linux", architecture="x86_64", libc="", cpu="test", cores=2, memory_bytes=8 * GIB),
        "versions": {"python": "3.11.7"},
        "samples": Curve(
            step=list(range(1, steps + 1)),
            seconds=[step / 10 for step in range(1, steps + 1)],
            step_seconds=[0.1] * steps,
            layers=layers,
            counters=counters or {},
        ),
    }
    return Measurement(**fields | changes)


def record_of(scenario=None, **readings):
    return make_record(measurement_of(**readings), scenario or ScenarioRun(name="made-up"))
