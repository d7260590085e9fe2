"""Turn each series of each process into entries of the accounts, and see which stages' leaks those explain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.accounts.growths import Growth
from leakrepro.analysis.accounts.holders import Holders
from leakrepro.analysis.accounts.kinds import Ruling, Why, kind_of, without_a_holder
from leakrepro.analysis.accounts.series import Origin, Series, in_use_at, series_of
from leakrepro.analysis.accounts.stages import Stage
from leakrepro.record import layers
from leakrepro.record.survey import ProcessView
from leakrepro.source.program import Line, Program

_EXCUSES = (Why.READ_BY_WORK, Why.READ_LATER)
_LIMITS = (Why.HAS_LIMIT, Why.FILLS_A_BLOCK)


@dataclass(eq=False)
class Entry:
    why: Why
    bytes: float
    origin: Origin | Literal["small", "process", "shared", "tmpfs", "stage"]
    pid: int | None = None
    name: str = ""  # of its holder, its process or its stage
    stored_at: Line | None = None
    allocated_at: Line | None = None
    series: Series | None = None
    stage: Stage | None = None  # the leaking stage that these bytes belong to
    is_result: bool = False  # It is in a result that no variable has until the growth is over.

    @property
    def is_much_unexplained(self) -> bool:
        return self.why.kind == "unexplained" and self.bytes >= th.MUCH_UNEXPLAINED


def entries_of(view: ProcessView, stages: Sequence[Stage], program: Program) -> list[Entry]:
    """The entries of one process.

    They add up to its resident memory at the end, plus what it had leaked or loaded and then freed.
    """
    measurement = view.measurement
    stages = [stage for stage in stages if stage.measurement.pid == measurement.pid]
    all_series = series_of(measurement)
    entries, growths = [], []
    for series in all_series:
        if series.origin == "imports":
            entries.append(Entry(Why.IMPORTS, series.final, "imports"))
        elif series.rise.bytes < th.LEAST_STACK_GROWTH and series.origin == "stack":
            entries.append(Entry(Why.ONCE, series.final, "small"))
        else:
            growths.append(Growth(series, view, stages, program))
    _match_holders([growth for growth in growths if not growth.series.is_resident], Holders(measurement))
    for growth in growths:
        entries += _entries_for(growth, _ruling(growth, all_series))
    leaking = {entry.name: entry.why for entry in entries if entry.why.kind == "leak" and entry.name}
    for entry in entries:
        entry.pid = measurement.pid
        if entry.why.kind == "unexplained":  # The smaller parts of a holder's entries come from other lines.
            entry.why = leaking.get(entry.name, entry.why)
    return entries


def _match_holders(growths: list[Growth], holders: Holders) -> None:
    """Give each growth its holders. Names go first, so that no series takes another's holder by having its size."""
    lasting = [growth for growth in growths if not growth.rise.fluctuates]
    lasting.sort(key=lambda growth: -growth.rise.bytes)
    for growth in lasting:
        growth.matches = holders.named(growth.rise, [keeper.name.text.removeprefix(".") for keeper in growth.keepers])
    for growth in lasting:
        if not growth.holders:
            growth.matches = holders.by_size(growth.rise) or growth.matches


def _ruling(growth: Growth, all_series: list[Series]) -> Ruling:
    series, rise = growth.series, growth.rise
    recorded = sum(other.rise.between(rise.start, rise.end) for other in all_series if not other.is_resident)
    # Beside memory in use, an allocator's slack and the errors of sampling grow too.
    if series.origin in ("free", "unseen") and rise.bytes < max(th.LEAST_KEPT, th.SHARP_WEIGHT * recorded):
        return Ruling(Why.ALLOCATOR)
    if series.origin == "free" and not growth.leaking_stage:
        return Ruling(Why.ALLOCATOR)
    ruling = kind_of(growth)
    if ruling.why.kind != "leak" and ruling.why is not Why.HAS_LIMIT and _is_left_by_a_test(growth):
        return Ruling(Why.LEFT_BY_A_TEST)
    is_one_piece = series.piece >= th.MOST * rise.bytes and not growth.leaking_stage
    if ruling.why.kind in ("leak", "unexplained") and is_one_piece and growth.view.measurement.exhausted == "cpu":
        return Ruling(Why.ONE_PIECE)
    if ruling.why.kind == "leak" and is_one_piece:  # An excuse could make the run pass, and this is too weak for that.
        ruling = Ruling(Why.MAY_BE_ONE_PIECE)
    if ruling.why.kind in ("leak", "unexplained") and _net_rise(growth, all_series) < th.MOST * rise.bytes:
        return ruling if growth.leaking_stage else Ruling(Why.REPLACES)
    if ruling.why.kind == "leak" and not growth.leaking_stage and _only_wanders(growth):
        return Ruling(Why.LEVELLED_OFF)
    return ruling


def _is_left_by_a_test(growth: Growth) -> bool:
    """Each test runs once, so the end of its growth does not show that it is bounded."""
    run = growth.view.measurement
    has_ended = run.outcome in ("completed", "crashed") and not run.ends_in_loop  # pytest fails if a test does.
    return has_ended and growth.series.is_in_a_test and growth.series.final >= th.MUCH_UNEXPLAINED


def _only_wanders(growth: Growth) -> bool:
    """Whether the last of the growth may be an error of sampling, and the allocators' exact counts do not have it.

    Where new entries replace old ones, each is sampled afresh, so the estimate of a full buffer goes up and down.
    """
    rise, measurement = growth.rise, growth.view.measurement
    last = min(max(growth.ran_until, rise.end), max(measurement.samples.seconds, default=0))
    first = last - th.SOME * (last - rise.start)
    if rise.between(first, rise.end) > 2 * growth.series.error(rise.bytes):  # Both ends have that error.
        return False
    at_start, *late = in_use_at(measurement, np.array([rise.start, *np.linspace(first, last, th.NOTCHES)]))
    is_counted = late[0] - at_start >= th.MOST * rise.between(rise.start, first)  # They miss mapped memory.
    expected = th.SOME * rise.bytes
    return bool(is_counted and np.ptp(late) < th.SOME * expected)


def _net_rise(growth: Growth, all_series: list[Series]) -> float:
    """How much all memory in use rose during this growth. New entries may only replace another line's old ones."""
    times = np.linspace(growth.rise.start, growth.rise.end, th.NOTCHES)
    counted = (other for other in all_series if not other.is_resident or other is growth.series)
    total = np.sum([np.interp(times, other.times, other.levels) for other in counted], axis=0)
    return float(total[len(times) // 2 :].max() - total[: len(times) // 2].min())


def _entries_for(growth: Growth, ruling: Ruling) -> list[Entry]:
    series, why = growth.series, ruling.why
    has_ended = why.kind in ("start-up", "bounded") and why is not Why.HAS_LIMIT
    before = float(growth.rise.floor[0])
    size = max(0.0, series.final - before) if has_ended else growth.rise.bytes
    frame = series.user_frame
    entry = Entry(why, size, series.origin, series=series, stage=growth.leaking_stage)
    entry.allocated_at = (frame.file, frame.line) if frame else None
    if not has_ended:
        _name_holder(entry, growth)
    entries = [entry, Entry(Why.ONCE, min(before, series.final), "small" if frame else "unseen")]
    rest = size * (1 - ruling.share)
    if (other := without_a_holder(growth, rest)) is not Why.ALLOCATOR:
        entry.bytes -= rest
        entries.append(Entry(other, rest, series.origin, None, "", None, entry.allocated_at, series, entry.stage))
    return entries


def _name_holder(entry: Entry, growth: Growth) -> None:
    keepers = growth.keepers if entry.why in (*_EXCUSES, Why.NOT_MEASURED) else growth.containers
    if growth.holders:
        keeper = growth.keeper_of(growth.holders[0])
        entry.name, entry.stored_at = growth.holders[0].last.path, keeper and keeper.line
        entry.is_result = keeper is not None and growth.builds(keeper)
    elif keepers and not (growth.matches and entry.why is Why.STILL_GROWING):
        unused = [keeper for keeper in keepers if entry.why.kind == "leak" and not growth.use(keeper)]
        keeper = (unused or keepers)[0]
        entry.name, entry.stored_at = keeper.label, keeper.line
        entry.is_result = growth.builds(keeper)
    elif line := growth.unnamed_result_at:
        entry.stored_at, entry.is_result = line, True


def excuse_of(stage: Stage, entries: Sequence[Entry]) -> Entry | None:
    """The entry of loaded or collected data that explains the stage's growth. None if anything leaks beside it."""
    verdict = stage.verdict
    if verdict.label not in ("leak", "inconclusive") or not verdict.growth_bytes or verdict.other_leak:
        return None
    if stage.measurement.exhausted and stage.role not in ("earlier", "script"):
        return None  # The run ran out of memory, so no purpose excuses the growth.
    shares = {
        entry: stage.share_in(entry.series) for entry in entries if entry.series and entry.pid == stage.measurement.pid
    }
    if any(entry.why.kind == "leak" and (entry.stage is stage or share > 0) for entry, share in shares.items()):
        return None
    excuses = [entry for entry in shares if entry.why in _EXCUSES and shares[entry] > 0]
    explained = [entry for entry in shares if entry in excuses or entry.why in (*_LIMITS, Why.ALLOCATOR)]
    if not excuses or _is_left_unexplained(stage, explained) or _grows_elsewhere(stage):
        return None
    return max(excuses, key=shares.__getitem__)


def _is_left_unexplained(stage: Stage, entries: Sequence[Entry]) -> bool:
    growth = stage.verdict.growth_bytes or 0
    is_in_use = stage.verdict.layer in layers.HOST_IN_USE
    explaining = {
        entry.series for entry in entries if entry.series and not (is_in_use and entry.series.origin == "free")
    }
    shares = {series: stage.share_in(series) for series in explaining}
    return sum(share + series.error(share) for series, share in shares.items()) < (1 - th.SOME) * growth


def _grows_elsewhere(stage: Stage) -> bool:
    """Whether the stage grows in other processes or in shared memory, which this process's stacks cannot excuse."""
    measurement, span = stage.measurement, stage.growth_span
    sizes = (
        measurement.timeline.readings(layers.TREE, by_time=True),
        measurement.samples.readings(layers.ANON, by_time=True),
    )
    if stage.verdict.layer != layers.TREE or not all(seconds for seconds, _ in sizes):
        return False
    whole, own = (float(np.diff(np.interp(span, *readings))[0]) for readings in sizes)
    return whole - own >= th.SOME * whole


def is_a_small_cache(stage: Stage, entries: Sequence[Entry]) -> bool:
    """A library fills its caches during the first loop that uses it, such as one that prepares the data."""
    growth = stage.verdict.growth_bytes or 0
    if stage.role != "earlier" or stage.runs_model or growth >= th.MUCH_UNEXPLAINED or stage.verdict.other_leak:
        return False
    own = [entry for entry in entries if entry.stage is stage]
    if stage.verdict.layer in layers.HOST_IN_USE:  # The verdict is not about what allocators hold beside that.
        own = [entry for entry in own if entry.name or not (entry.series and entry.series.is_resident)]
    # So little growth is a few samples, which can be too few to tie a stack to the stage.
    stacks = [entry for entry in entries if entry.origin == "stack" and entry.pid == stage.measurement.pid]
    own = own or [entry for entry in stacks if entry.series and stage.share_in(entry.series) >= th.SOME * growth]
    return bool(own) and all(entry.series and entry.series.is_in_a_library and not entry.name for entry in own)


def with_every_leak(entries: list[Entry], stages: Sequence[Stage]) -> list[Entry]:
    """The entries, plus one for each leak that a verdict sees and no series shows, such as ever higher peaks."""
    for stage in stages:
        if not stage.leaks or excuse_of(stage, entries):
            continue
        if is_a_small_cache(stage, entries):
            for entry in entries:
                if entry.stage is stage and entry.why.kind == "leak":
                    entry.why = Why.MAY_GO_ON
            continue
        own = [entry for entry in entries if entry.pid == stage.measurement.pid or stage.verdict.layer == layers.TREE]
        leaks = [entry for entry in own if entry.why.kind == "leak"]
        known = [*leaks, *(entry for entry in own if entry.why in (*_EXCUSES, *_LIMITS))]
        if leaks and (not _is_left_unexplained(stage, known) or any(entry.series is None for entry in leaks)):
            continue
        covered = sum(stage.share_in(entry.series) for entry in known if entry.series) if leaks else 0
        size = (stage.verdict.growth_bytes or 0) - covered
        _take_from([entry for entry in own if entry not in known], size)
        entries = [*entries, Entry(Why.STILL_GROWING, size, "stage", stage.measurement.pid, stage.where, stage=stage)]
    return entries


def _take_from(entries: list[Entry], size: float) -> None:
    """Take `size` bytes out of these entries, so that the bytes of a new entry are not counted twice."""
    order = {"unexplained": 0, "bounded": 1}
    for entry in sorted(entries, key=lambda entry: (order.get(entry.why.kind, 2), entry.why is Why.IMPORTS)):
        taken = min(entry.bytes, size)
        entry.bytes, size = entry.bytes - taken, size - taken
