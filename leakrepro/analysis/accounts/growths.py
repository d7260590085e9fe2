"""What is known of one series: the code that allocated it, the container that keeps it, and whether that is read."""

import ast
import itertools
from collections.abc import Sequence
from functools import cached_property

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.accounts.holders import Match
from leakrepro.analysis.accounts.series import Series
from leakrepro.analysis.accounts.stages import Stage
from leakrepro.record.survey import ProcessView
from leakrepro.source.keepers import Keeper, filled_by, keepers_of
from leakrepro.source.program import Call, Line, Name, Program
from leakrepro.source.syntax import own_expressions
from leakrepro.source.uses import AS_TEXT, Seen, Use, use_of


class Growth:
    def __init__(self, series: Series, view: ProcessView, stages: Sequence[Stage], program: Program) -> None:
        """`stages` are the stages of the series' own process."""
        self.series, self.rise, self.view, self.stages, self.program = series, series.rise, view, stages, program
        self.matches: list[Match] = []  # the holders that snapshots saw to keep this memory

    @cached_property
    def leaking_stage(self) -> Stage | None:
        """The leaking stage that this series grows in, if there is one."""
        return next((stage for stage in self.stages if stage.leaks and stage.grows_in(self.series)), None)

    @cached_property
    def stage(self) -> Stage | None:
        """The leaking stage, or else the shortest stage with steps during which most of the series grew."""
        during = (
            stage
            for stage in self.stages
            if stage.has_steps and self.rise.between(*stage.span) >= th.MOST * self.rise.bytes
        )
        return self.leaking_stage or min(during, key=lambda stage: stage.span[1] - stage.span[0], default=None)

    # ---- The code that allocated the memory ----

    @cached_property
    def _working_threads_stack(self) -> list[Call]:
        """The stack of the thread that does the work, while this series grew. The innermost call is first."""
        start, end = self.rise.start, self.rise.end
        place = max(self.view.places, key=lambda place: min(end, place.last) - max(start, place.first), default=None)
        return [Call(line) for line in reversed(place.lines)] if place else []

    @cached_property
    def stack(self) -> list[Call]:
        """The user's calls that led to the growth. A thread's or task's stack continues in the code that awaits it."""
        series = self.series
        if series.origin != "stack":
            return self._working_threads_stack
        if not (series.is_in_a_thread or series.is_in_a_task):
            return series.calls
        own = series.calls[:-1] if series.is_in_a_task and len(series.calls) > 1 else series.calls
        scopes = {self._scope_at(call.line) for call in own}
        return [*own, *(call for call in self._working_threads_stack if self._scope_at(call.line) not in scopes)]

    def _scope_at(self, line: Line) -> ast.AST | None:
        return next(map(self.program.scope_of, self.program.statements_at(line)), None)

    @cached_property
    def repeater(self) -> ast.stmt | None:
        return self.program.repeater(self.stack)

    @cached_property
    def ran_until(self) -> float:
        """The time at which the allocating code was last seen to run."""
        if not self.stack:
            return max(self.view.measurement.samples.seconds, default=0.0)
        statements = [self.repeater] if self.repeater else self.program.statements_at(self.stack[0].line)
        return max([self.view.last_seen.get(self.stack[0].line, 0.0), *map(self._last_seen_in, statements)])

    def _last_seen_in(self, statement: ast.stmt) -> float:
        region = self.program.region_of(statement)
        return max((seconds for line, seconds in self.view.last_seen.items() if region.has(line)), default=0.0)

    @cached_property
    def has_levelled_off(self) -> bool:
        """Whether the series stopped growing while its code kept running, and not only because that code ended."""
        if self.rise.has_rested_by(self.ran_until):
            return True
        if self.series.is_in_a_thread and self.series.calls:
            return False
        # A first step can take longer than all the others, and may run code that they do not.
        statements = [statement for call in self.stack for statement in self.program.statements_at(call.line)]
        loops = [loop for statement in statements for loop in self.program.loops_around(statement)]
        until = max([self.ran_until, *map(self._last_seen_in, loops)])
        return any(self._rests_during(stage, until) for stage in self.stages)

    def _rests_during(self, stage: Stage, until: float) -> bool:
        if stage.verdict.label not in ("stable", "plateau") or (self.containers and stage.span[0] > self.rise.end):
            return False
        rest = min(until, stage.span[1]) - self.rise.end
        is_long = stage.steps_between(self.rise.end, until) >= th.MIN_POINTS
        return is_long and (rest >= th.OVERDUE * self.rise.longest_pause or self.rise.start < stage.span[0])

    @property
    def builds_an_object(self) -> bool:
        """Whether the loop that repeats the allocation runs within one call of a constructor."""
        scopes = [self._scope_at(call.line) for call in self.stack]
        repeating = self.program.scope_of(self.repeater) if self.repeater else None
        outside = scopes[scopes.index(repeating) :] if repeating in scopes else []
        return any(getattr(scope, "name", "") == "__init__" for scope in outside)

    # ---- What keeps the memory ----

    @cached_property
    def keepers(self) -> list[Keeper]:
        """The variables and containers that keep this memory, according to the source code."""
        if self.series.origin == "stack" or not self.repeater:
            return [keeper for keeper in keepers_of(self.program, self.stack) if not self._is_a_temporary(keeper)]
        return filled_by(self.program, self.program.with_callees(self.repeater))

    def _is_a_temporary(self, keeper: Keeper) -> bool:
        """Whether the variable holds only a part of the growth.

        It can hold all of it only if the code after its assignment did not run until the growth was over.
        """
        statements = self.program.statements_at(keeper.line) if keeper.is_result and keeper.line else []
        if not statements:
            return False
        region, scope = self.program.region_of(statements[-1]), self.program.scope_of(statements[-1])
        halfway = (self.rise.start + self.rise.end) / 2
        early = (line for line, seconds in self.view.first_seen.items() if seconds < halfway)
        return any(line[1] > region.last and self._scope_at(line) is scope for line in early)

    def builds(self, keeper: Keeper) -> bool:
        """Whether the user's own code gathers the keeper's value entry by entry. In `history = fit()` it does not."""
        if not keeper.is_result or keeper.is_guess or self.repeater is None:
            return False
        return _has_comprehension(self.repeater) or self.repeater not in self.program.statements_at(self.stack[0].line)

    @property
    def unnamed_result_at(self) -> Line | None:
        """The line of a comprehension that runs only once and goes into no variable, as in `train([...])`."""
        statement, program = self.repeater, self.program
        if statement is None or not _has_comprehension(statement) or self.containers or self.series.origin != "stack":
            return None
        outside = list(itertools.dropwhile(lambda call: statement not in program.statements_at(call.line), self.stack))
        if not outside or outside[0].is_callback or program.loops_around(statement) or program.repeater(outside[1:]):
            return None
        return outside[0].line

    @property
    def containers(self) -> list[Keeper]:
        return [keeper for keeper in self.keepers if not keeper.is_guess]

    @property
    def measured_share(self) -> float:
        return min(1.0, sum(match.share for match in self.matches))

    @property
    def holders(self) -> list[Match]:
        """The measured holders with a fair share of the series. Empty unless all matches together have most of it."""
        is_measured = self.measured_share >= th.MOST
        return [match for match in self.matches if is_measured and match.share >= th.LITTLE]

    def keeper_of(self, match: Match) -> Keeper | None:
        """The source's name for a measured holder. None if it is no plain container and no line adds to it."""
        holder = match.last
        for keeper in self.keepers:
            if keeper.name.text.removeprefix(".") in holder.names:
                return keeper
        filled = [keeper for keeper in self.containers if not keeper.is_result]
        if match.is_shared and len(filled) == 1:  # The first path to an object is not its only one.
            return filled[0]
        if not match.is_plain:
            return None
        text = holder.names[-1]
        is_variable = holder.path.partition(".")[0].partition("[")[0] == text or holder.path.count(".") == 0
        is_global = holder.path == f"{holder.file.rpartition('/')[2].removesuffix('.py')}.{text}"
        name = self.program.variable(holder.function, text) if is_variable or is_global else Name(None, f".{text}")
        return Keeper(name, is_value=match.gained("buffers") >= th.MOST * match.gained("bytes"))  # An array is no key.

    # ---- How the memory is used later ----

    def use(self, keeper: Keeper) -> Use | None:
        # In the main work, a library may call the code that reads it after every epoch, and not only after the last.
        is_main = self.leaking_stage is not None and self.leaking_stage.role == "main"
        after = self.ran_until + self.rise.longest_pause
        later = [] if is_main else [line for line, seconds in self.view.last_seen.items() if seconds > after]
        ever = self.view.last_seen if self.rise.bytes >= th.CLEAR_GROWTH else None  # Less can be read between samples.
        length = max((match.last.after.length for match in self.holders), default=0)
        in_training = self.leaking_stage is not None and self.leaking_stage.trains
        use = use_of(self.program, keeper, self.stack, Seen(later, ever, length, in_training))
        if use and (keeper.field is None or use.may_read(keeper.field) or AS_TEXT in (use.fields or ())):
            return use
        return None


def _has_comprehension(statement: ast.stmt) -> bool:
    """A generator expression does not count, since it keeps nothing."""
    return any(isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp) for node in own_expressions(statement))
