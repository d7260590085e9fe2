"""The entries of a whole run, and what they mean for its verdict."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.accounts.kinds import Why
from leakrepro.analysis.accounts.ledger import Entry, entries_of, with_every_leak
from leakrepro.analysis.accounts.outside import other_generations, outside_entries
from leakrepro.analysis.accounts.stages import Stage
from leakrepro.record import layers
from leakrepro.record.model import Curve, Measurement, Verdict
from leakrepro.record.survey import ProcessView, Survey
from leakrepro.source.keepers import filled_by
from leakrepro.source.program import Call, Program
from leakrepro.source.uses import use_of


def account_for(survey: Survey, stages: Sequence[Stage], program: Program) -> list[Entry]:
    """The entries of all processes. The first of `stages` must be a main stage."""
    entries = outside_entries(survey, stages, stages[0].measurement.timeline)
    for view in survey.views:
        own = entries_of(view, stages, program)
        entries += _as_a_worker(own, view) if view.measurement.is_worker else own
    _excuse_generations(entries, survey)
    return [entry for entry in with_every_leak(entries, stages) if entry.bytes >= 1]


def _as_a_worker(entries: list[Entry], view: ProcessView) -> list[Entry]:
    """A forked worker begins with its parent's pages, which are in the parent's entries already."""
    inherited = min(view.measurement.samples.readings(layers.ANON)[1], default=0.0)
    for entry in sorted(entries, key=lambda entry: -entry.bytes):
        if entry.origin in ("unseen", "free") and entry.why.kind in ("start-up", "bounded"):
            taken = min(entry.bytes, inherited)
            entry.bytes, inherited = entry.bytes - taken, inherited - taken
    return entries


def _excuse_generations(entries: list[Entry], survey: Survey) -> None:
    """Workers that are replaced, as a loader's are at each epoch, give back what they have kept."""
    workers = {view.measurement.pid for view in survey.views if view.measurement.is_worker}
    growing = [entry for entry in entries if entry.pid in workers and entry.why.kind in ("leak", "unexplained")]
    for entry in growing:
        alike = {other.pid for other in growing if other.allocated_at == entry.allocated_at}
        if not entry.stage and alike & other_generations(entry.pid, survey):
            entry.why = Why.GIVEN_BACK


def loaded_by(stage: Stage, program: Program) -> str | None:
    """The container that an earlier loop fills, if later work uses all that it fills.

    This is for a GPU's memory, which has no recorded stacks.
    """
    stack = [Call(line) for line in reversed(stage.lines)]
    loops = [
        loop
        for call in stack
        for statement in program.statements_at(call.line)
        for loop in program.loops_around(statement)
    ]
    if stage.trains or stage.role != "earlier" or not loops:
        return None
    keepers = filled_by(program, [statement for loop in loops for statement in program.with_callees(loop)])
    uses = [use_of(program, keeper, stack) for keeper in keepers]
    return keepers[0].label if uses and all(use and use.feeds_work for use in uses) else None


def during(measurement: Measurement, entry: Entry) -> Measurement:
    """The readings of one entry's growth, to be judged against time."""
    assert entry.series
    rise = entry.series.rise

    def cut(curve: Curve) -> Curve:
        first, last = np.searchsorted(curve.seconds, [rise.start, rise.end])
        return curve.only(range(max(0, first - 1), min(len(curve.seconds), last + 1)))

    return replace(measurement, samples=cut(measurement.samples), step_source="time", steps=0, exhausted=None)


def verdict_of(entry: Entry, measurement: Measurement) -> Verdict:
    """A verdict for a leak that no stage's verdict shows. Its `reason` is left empty."""
    assert entry.series
    rise = entry.series.rise
    start, end = rise.start, max(rise.end, rise.start + 1e-3)

    def gain(layer: str) -> float:
        seconds, sizes = measurement.samples.sizes(layer, by_time=True)
        return float(np.diff(np.interp([start, end], seconds, sizes))[0]) if seconds else 0.0

    own = (layer for layer in layers.OWN_HOST if gain(layer) >= th.MOST * rise.bytes)
    layer = layers.TREE if entry.origin in ("process", "tmpfs", "shared") else next(own, layers.ANON)
    return Verdict(
        label="leak",
        reason="",
        layer=layer,
        bytes_per_second=round(rise.between(start, end) / (end - start), 1),
        growth_seconds=(round(start, 2), round(end, 2)),
        growth_bytes=round(rise.bytes),
    )
