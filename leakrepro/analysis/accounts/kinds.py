"""Decide the kind of account that a growth goes to. The first rule that has an answer gives it."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.accounts.growths import Growth
from leakrepro.analysis.accounts.holders import Match
from leakrepro.record import layers
from leakrepro.record.accounts import Kind
from leakrepro.source.keepers import has_limit, is_summed
from leakrepro.source.uses import AS_TEXT, Use


class Why(Enum):
    """A reason to put growth into an account. Each has its kind of account, and a sentence in messages/accounts.py."""

    IMPORTS = "start-up", 1
    ONCE = "start-up", 2
    WARM_UP = "start-up", 3
    READ_BY_WORK = "loaded", 1
    READ_LATER = "collected", 1
    COMES_AND_GOES = "bounded", 1
    LEVELLED_OFF = "bounded", 2
    HAS_LIMIT = "bounded", 3
    REPLACES = "bounded", 4
    GIVEN_BACK = "bounded", 5
    ALLOCATOR = "bounded", 6
    LATE_ONCE = "bounded", 7
    FILLS_A_BLOCK = "bounded", 8
    ONE_PIECE = "bounded", 9
    TOO_SLOW = "allowed", 1
    STILL_GROWING = "leak", 1
    NEVER_USED = "leak", 2
    MOSTLY_UNUSED = "leak", 3
    NOT_MEASURED = "leak", 4
    TO_THE_END = "leak", 5
    READ_BY_A_METHOD = "leak", 6
    FEW_JUMPS = "unexplained", 1
    MAY_GO_ON = "unexplained", 2
    MAY_KEEP_MORE = "unexplained", 3
    MAY_BE_ONE_PASS = "unexplained", 4
    MAY_BE_ONE_PIECE = "unexplained", 5
    LEFT_BY_A_TEST = "unexplained", 6

    @property
    def kind(self) -> Kind:
        return self.value[0]


class Ruling(NamedTuple):
    why: Why
    share: float = 1.0  # of the growth; the rest is judged as if nothing kept it


def kind_of(growth: Growth) -> Ruling:
    return next(filter(None, (rule(growth) for rule in _RULES)))


def without_a_holder(growth: Growth, size: float) -> Why:
    """The reason to give for the bytes of a growth that its measured holders do not have."""
    stage = growth.leaking_stage
    if size < max(th.SOME * growth.rise.bytes + growth.series.error(growth.rise.bytes), th.LEAST_KEPT):
        return Why.ALLOCATOR
    return Why.STILL_GROWING if stage else Why.MAY_GO_ON


def _has_ended(growth: Growth) -> Ruling | None:
    rise = growth.rise
    if growth.leaking_stage:
        return None
    if rise.fluctuates:
        return Ruling(Why.COMES_AND_GOES)
    if not _is_gradual(growth) and not rise.is_repeated and not _may_hide_many_rises(growth):
        return _ruling_for_one_off(growth)
    if growth.series.fills_a_block:
        return Ruling(Why.FILLS_A_BLOCK)
    if growth.has_levelled_off:
        return Ruling(Why.WARM_UP if _is_early(growth) else Why.LEVELLED_OFF)
    return None


def _is_gradual(growth: Growth) -> bool:
    """Whether the memory grew bit by bit.

    A brief stage of a long run has few points on its curve, so its own verdict and its holder's length count too.
    """
    return growth.rise.is_gradual or _has_many(growth) or bool(growth.stage and growth.stage.verdict.leaks_memory)


def _has_many(growth: Growth) -> bool:
    return any(match.entries_added >= th.MANY_RISES for match in growth.holders)


def _may_hide_many_rises(growth: Growth) -> bool:
    """A loop that fills a container can run from start to end between two readings."""
    is_filled = any(not keeper.is_result for keeper in growth.containers)
    return (growth.rise.bytes >= th.CLEAR_GROWTH and growth.repeater is not None and is_filled) or _is_uneven(growth)


def _is_uneven(growth: Growth) -> bool:
    """Whether the growth is steady but was read unevenly. On a busy machine, two readings can show most of it."""
    return growth.repeater is not None and growth.rise.lesser_rises >= th.REPEATS and growth.rise.keeps_pace


def _is_early(growth: Growth) -> bool:
    mains = [stage for stage in growth.stages if stage.role == "main"]
    first, last = mains[0].span if mains else (growth.rise.end, growth.rise.end)
    return growth.rise.end <= first + th.WARMUP_SHARE * (last - first)


def _ruling_for_one_off(growth: Growth) -> Ruling:
    if growth.rise.is_given_back:
        return Ruling(Why.GIVEN_BACK)
    return Ruling(Why.ONCE if _is_early(growth) else Why.LATE_ONCE)


def _is_limited(growth: Growth) -> Ruling | None:
    if growth.holders and all(match.is_limited for match in growth.holders):
        return Ruling(Why.HAS_LIMIT, growth.measured_share)
    if growth.leaking_stage or growth.holders:
        return None
    if growth.stage and growth.stage.verdict.bound_bytes and growth.stage.verdict.label == "plateau":
        return Ruling(Why.HAS_LIMIT)
    if growth.containers and all(has_limit(growth.program, keeper) for keeper in growth.containers):
        return Ruling(Why.HAS_LIMIT)
    return None


def _is_used_as_measured(growth: Growth) -> Ruling | None:
    if not growth.holders or not _will_fit(growth):
        return None
    uses = []
    for match in growth.holders:
        keeper = growth.keeper_of(match)
        use = growth.use(keeper) if keeper else None
        if use is None or (_is_main_work(growth) and not match.is_plain):
            return None
        if match.keeps_more_than_it_shows or _unread_share(match, use) >= th.UNUSED_SHARE:
            return Ruling(Why.MOSTLY_UNUSED) if _is_large_enough(growth) else None
        if use.is_by_method and match.has_objects and _is_main_work(growth):
            return Ruling(Why.READ_BY_A_METHOD if growth.leaking_stage else Why.MAY_KEEP_MORE)
        uses.append(use)
    return Ruling(_why_used(growth, uses), growth.measured_share)


def _unread_share(match: Match, use: Use) -> float:
    if use.fields is None:
        return 0.0
    if AS_TEXT in use.fields and match.gained("buffers") < th.MOST * match.gained("bytes"):
        return 0.0  # Printing uses text and numbers, but not an array.
    if use.fields == {AS_TEXT}:
        return 1.0
    unread = sum(field.bytes for field in match.last.fields if not use.may_read(field.name))
    return unread / max(1, match.last.after.size)


def _is_used_in_the_source(growth: Growth) -> Ruling | None:
    """Excuse growth that the source shows to be read later.

    Without a measured holder, a graph or a library could be what keeps the bytes, so this rule is stricter.
    """
    if growth.holders or not growth.keepers or not _will_fit(growth):
        return None
    if any(match.gained("opaque") <= 0 for match in growth.matches):
        return None  # The container was measured, and holds far less than the growth.
    found = [growth.use(keeper) for keeper in growth.keepers]
    uses = [use for use in found if use]
    if len(uses) < len(found):
        return None
    why = _why_used(growth, uses)
    if _is_main_work(growth):
        is_whole = all(use.fields is None or keeper.field for keeper, use in zip(growth.keepers, uses, strict=True))
        if is_whole and _is_plain_result(growth):
            return Ruling(why)
        return Ruling(Why.NOT_MEASURED if growth.leaking_stage else Why.MAY_KEEP_MORE)
    if growth.rise.bytes < th.CLEAR_GROWTH or all(use.feeds_work for use in uses):
        return Ruling(why)
    is_from_a_model = growth.series.is_from_a_model
    if growth.leaking_stage and (is_from_a_model or growth.leaking_stage.runs_model or growth.series.is_resident):
        return Ruling(Why.NOT_MEASURED)
    return Ruling(Why.MAY_KEEP_MORE if is_from_a_model else why)


def _is_main_work(growth: Growth) -> bool:
    if stage := growth.leaking_stage:
        return stage.role == "main" or stage.trains
    undecided = (stage for stage in growth.stages if stage.role == "main" and stage.verdict.label == "inconclusive")
    return any(stage.grows_in(growth.series) for stage in undecided if stage.verdict.growth_bytes)


def _is_plain_result(growth: Growth) -> bool:
    """Whether the growth is a result that the user's own code is building, such as a comprehension's list.

    No variable has that list until it is complete, so no snapshot can measure it.
    """
    is_result = all(keeper.is_result and not keeper.is_guess for keeper in growth.keepers)
    return is_result and not growth.series.is_in_a_library and not growth.series.is_resident


def _why_used(growth: Growth, uses: list[Use]) -> Why:
    is_loading = all(use.feeds_work for use in uses) and not _runs_model(growth)
    return Why.READ_BY_WORK if is_loading else Why.READ_LATER


def _runs_model(growth: Growth) -> bool:
    return bool(growth.stage and growth.stage.runs_model and growth.stage.role == "main")


def _will_fit(growth: Growth) -> bool:
    """Growth that was cut short was never used. It is excused only if its loop is known to end within the limit."""
    stage = growth.leaking_stage
    run = stage.measurement if stage else growth.view.measurement
    is_cut_short = run.outcome != "completed" or run.ends_in_loop
    if stage is None or not is_cut_short or stage.role in ("earlier", "script"):
        return True
    left = stage.verdict.steps_to_limit
    return run.exhausted is None and run.planned_steps is not None and run.steps + (left or 0) > run.planned_steps


def _is_large_enough(growth: Growth) -> bool:
    return growth.leaking_stage is not None or growth.rise.bytes >= th.LEAST_KEPT


def _has_a_verdict(growth: Growth) -> Ruling | None:
    stage, size = growth.stage, growth.rise.bytes
    if growth.leaking_stage:
        return Ruling(Why.STILL_GROWING)
    if stage is None or not _is_gradual(growth):
        return None
    if stage.verdict.label == "stable" and size >= th.LEAST_KEPT:
        if stage.verdict.layer != layers.LIVE:
            return None  # Temporaries hid the memory in use from that verdict, and the stacks see more.
        is_slow = size < th.IN_USE.rate * stage.steps_between(*stage.span)
        return Ruling(Why.TOO_SLOW if is_slow else Why.COMES_AND_GOES)  # Garbage comes and goes like this.
    is_covered = growth.ran_until >= stage.span[1] and not growth.series.is_in_a_thread
    came_later = growth.rise.between(stage.span[1], max(stage.span[1], growth.rise.end)) >= th.SOME * size
    if stage.verdict.label == "plateau" and is_covered and not came_later:
        return Ruling(Why.LEVELLED_OFF)
    is_long = stage.steps_between(growth.rise.start, growth.rise.end) >= th.STRAIGHT_STEPS
    if stage.verdict.label == "inconclusive" and growth.holders and is_long and size >= th.CLEAR_GROWTH:
        return None  # The curve had too few readings, or too much noise. The snapshots saw more.
    if stage.verdict.label == "stable" or (stage.verdict.label != "plateau" and stage.role == "main"):
        return Ruling(Why.MAY_GO_ON)
    return None


def _comes_from_one_call(growth: Growth) -> Ruling | None:
    rise = growth.rise
    if growth.builds_an_object or (growth.series.is_compiling and rise.count < 2 * th.MANY_RISES):
        return Ruling(Why.ONCE)
    if growth.repeater:
        return None
    is_a_line = rise.count >= th.MANY_RISES and rise.is_gradual and rise.keeps_pace and rise.bytes >= th.CLEAR_GROWTH
    is_doubtful = is_a_line and not rise.is_given_back and not growth.series.is_compiling
    return Ruling(Why.MAY_GO_ON) if is_doubtful else _ruling_for_one_off(growth)


def _went_on_to_the_end(growth: Growth) -> Ruling:
    """The last rule, for memory that grew for as long as its code ran and that no other rule explains."""
    rise, has_holder = growth.rise, bool(growth.holders or growth.containers)
    if not _is_gradual(growth):
        is_doubtful = rise.bytes >= th.CLEAR_GROWTH and (has_holder or not rise.is_given_back)
        if is_doubtful:
            return Ruling(Why.FEW_JUMPS)
        return Ruling(Why.MAY_GO_ON) if _is_uneven(growth) and not rise.is_given_back else _ruling_for_one_off(growth)
    if not has_holder and rise.is_given_back and (rise.bytes < th.CLEAR_GROWTH or rise.count < th.MANY_RISES):
        return Ruling(Why.GIVEN_BACK)
    if growth.series.is_resident and rise.bytes < th.RESIDENT.sustained:
        return Ruling(Why.ALLOCATOR)
    if _may_be_one_pass(growth):
        return Ruling(Why.MAY_BE_ONE_PASS)
    if rise.keeps_pace and has_holder and rise.bytes >= th.LEAST_KEPT:
        return Ruling(Why.NEVER_USED)
    is_clear = rise.keeps_pace and rise.bytes >= th.CLEAR_GROWTH and not growth.series.is_resident
    return Ruling(Why.TO_THE_END if is_clear else Why.MAY_GO_ON)


def _may_be_one_pass(growth: Growth) -> bool:
    """Whether the growth may be a model's activations or gradients. One slow pass gains them layer by layer."""
    series = growth.series
    stages = growth.stages if series.is_from_a_backward_pass else filter(None, [growth.stage])
    steps = max((stage.steps_between(growth.rise.start, growth.rise.end) for stage in stages), default=0)
    if not (series.is_from_a_model or series.is_from_a_backward_pass) or steps >= th.REPEATS or _has_many(growth):
        return False
    return all(keeper.is_result for keeper in growth.keepers) and not is_summed(growth.program, growth.stack)


_RULES: tuple[Callable[[Growth], Ruling | None], ...] = (
    _has_ended, _is_limited, _is_used_as_measured, _is_used_in_the_source, _has_a_verdict, _comes_from_one_call,
    _went_on_to_the_end,
)  # fmt: skip
