"""The accounts of what is read only from outside: processes with no probe, shared memory and files in a tmpfs."""

from collections.abc import Sequence

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.accounts.kinds import Why
from leakrepro.analysis.accounts.ledger import Entry
from leakrepro.analysis.accounts.rises import Rise
from leakrepro.analysis.accounts.series import Series, lasting
from leakrepro.analysis.accounts.stages import Stage
from leakrepro.record import layers
from leakrepro.record.model import Curve, ProcessCurve
from leakrepro.record.survey import Survey


def outside_entries(survey: Survey, stages: Sequence[Stage], timeline: Curve) -> list[Entry]:
    viewed = {view.measurement.pid for view in survey.views}
    entries = []
    for process in survey.processes:
        if process.pid not in viewed:
            entries += _of_process(process, survey, stages, max(timeline.seconds, default=0.0))
    shared, files = (_series(timeline, layer) for layer in (layers.TREE_SHARED, layers.TMPFS))
    if shared and files:
        shared.levels = (shared.levels - np.interp(shared.times, files.times, files.levels, left=0)).clip(0)
    end = max(stage.span[1] for stage in stages)
    if files:
        files = Series("unseen", np.insert(files.times, 0, files.times[0] - 0.1), np.insert(files.levels, 0, 0))
        entries.append(_entry(Entry(_why(files, stages, end, th.IN_USE.jump), 0, "tmpfs"), files))
    if shared:
        # A loader's batches wait in shared memory, so only a verdict can call its growth a leak.
        is_leak = any(stage.leaks and stage.grows_in(shared) for stage in stages)
        entries.append(_entry(Entry(Why.STILL_GROWING if is_leak else Why.COMES_AND_GOES, 0, "shared"), shared))
    return entries


def _series(curve: Curve, layer: str) -> Series | None:
    times, sizes = curve.readings(layer, by_time=True)
    return Series("unseen", np.asarray(times, float), lasting(np.asarray(sizes, float))) if any(sizes) else None


def _entry(entry: Entry, series: Series) -> Entry:
    entry.series = series
    entry.bytes = series.final if entry.why.kind in ("start-up", "bounded") else series.rise.bytes
    return entry


def _of_process(process: ProcessCurve, survey: Survey, stages: Sequence[Stage], end: float) -> list[Entry]:
    series = _series(process.timeline, layers.TREE)
    if series is None:
        return []
    born, died = series.times[0], series.times[-1]
    steps = max((stage.steps_between(series.rise.start, series.rise.end) for stage in stages), default=0)
    is_leaking = any(stage.leaks and stage.verdict.layer == layers.TREE and stage.grows_in(series) for stage in stages)
    if is_leaking:
        why = Why.STILL_GROWING
    elif process.pid in survey.python_pids:
        why = Why.ONCE  # Its recorder saw next to nothing, so this is the interpreter and the pages that it copied.
    elif other_generations(process.pid, survey) or (died - born < th.MOST * end and steps < th.STRAIGHT_STEPS):
        why = Why.GIVEN_BACK  # A short-lived process, such as a compiler or an archiver, frees all as it exits.
    else:
        why = _why(series, stages, died, th.IN_USE.jump)
    entry = _entry(Entry(why, 0, "process", process.pid, process.name), series)
    if why.kind in ("start-up", "bounded"):
        is_alive = died >= max(stage.span[1] for stage in stages) - th.SOME * end
        return [entry] if is_alive else []
    return [entry, Entry(Why.ONCE, float(series.rise.floor[0]), "process", process.pid, process.name)]


def _why(series: Series, stages: Sequence[Stage], ran_until: float, least: float) -> Why:
    rise = _after_start_up(series)
    if any(stage.leaks and stage.verdict.layer == layers.TREE and stage.grows_in(series) for stage in stages):
        return Why.STILL_GROWING
    if rise.fluctuates:
        return Why.COMES_AND_GOES
    if rise.bytes < least or rise.count < th.REPEATS:
        return Why.ONCE
    if rise.has_rested_by(ran_until):
        return Why.LEVELLED_OFF
    is_a_line = rise.is_gradual and rise.keeps_pace and rise.count >= th.MANY_RISES
    has_steps = any(stage.steps_between(rise.start, rise.end) >= th.STRAIGHT_STEPS for stage in stages)
    return Why.TO_THE_END if is_a_line and has_steps else Why.MAY_GO_ON


def _after_start_up(series: Series) -> Rise:
    first = int(np.searchsorted(series.times, series.times[0] + th.LITTLE * np.ptp(series.times)))
    return Series("unseen", series.times[first:], series.levels[first:]).rise


def other_generations(pid: int | None, survey: Survey) -> set[int]:
    """The processes with the same name and parent that ended before `pid` began, or began after it ended."""
    own = next((process for process in survey.processes if process.pid == pid), None)
    if own is None:
        return set()
    born, died = own.timeline.seconds[0], own.timeline.seconds[-1]
    alike = (other for other in survey.processes if (other.parent, other.name) == (own.parent, own.name))
    return {other.pid for other in alike if other.timeline.seconds[0] > died or other.timeline.seconds[-1] < born}
