"""Choose which edits to try, and keep those that leave the same leak. Trials are expensive, so the best come first."""

import ast
import functools
import logging
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from leakrepro.experiments.altered.resuming import digest_of
from leakrepro.experiments.minimize.edits import loops, proposals
from leakrepro.experiments.minimize.edits.proposals import Proposal
from leakrepro.experiments.minimize.edits.slicing import needed, resliced, settled, sliced
from leakrepro.experiments.minimize.edits.stand_ins import StandIns
from leakrepro.experiments.minimize.leak import Leak
from leakrepro.experiments.minimize.trees.dependencies import Dependencies
from leakrepro.experiments.minimize.trees.editing import (
    Change,
    Edit,
    changed,
    combined,
    count_lines,
    edited,
    has_mark,
    id_of,
    mark_of,
    remove,
    source_of,
    statements_by_line,
)
from leakrepro.experiments.minimize.trees.settings import loses_a_setting
from leakrepro.experiments.minimize.trees.tidy import modules_imported, tidied, variables_set
from leakrepro.experiments.minimize.trials.runner import Trials
from leakrepro.experiments.minimize.trials.survey import Survey, survey
from leakrepro.record.model import Record
from leakrepro.source.syntax import all_statements
from leakrepro.units import MIB

log = logging.getLogger(__name__)

QUICK_SECONDS = 2.5  # A trial that takes longer has its steps cut.
STEPS_TO_KEEP = (70, 200, 1000)  # These are tried in turn, because a small leak needs many steps.
FEWEST_STEPS = 40  # This is tried first if steps are slow.
MUCH_GROWTH = 256 * MIB  # A reproduction does not need to grow more, so its sizes are cut.
SMALLER = 0.6  # Cutting a size to a quarter must leave at most this share of the growth or of the time.
MOST_POLISHING_TRIALS = 30  # for edits that shorten a line and remove none
_STATEMENT = 1000  # In a script's size, each statement counts as this many characters.


class OutOfTime(Exception):
    """The budget is spent, apart from the time that is kept for confirming the result."""


def size_of(tree: ast.Module) -> int:
    """What the search makes smaller: first the number of statements, and then the length of the text."""
    count = sum(not isinstance(statement, ast.Pass) for statement in all_statements(tree))
    return _STATEMENT * count + len(source_of(tree))


def with_leak_at(tree: ast.Module, blamed: ast.stmt | None) -> ast.Module:
    """Move the leak's mark to the blamed statement, unless that is the pause or acts on the imports."""
    if blamed is None or mark_of(blamed) not in (None, "holder"):
        return tree
    old = [statement for statement in all_statements(tree) if mark_of(statement) == "leak"]
    edit: dict[int, Change] = {id_of(statement): partial(changed, mark=None) for statement in old}
    return edited(tree, edit | {id_of(blamed): partial(changed, mark="leak")})


def blamed_statement(tree: ast.Module, source: str, record: Record) -> ast.stmt | None:
    """`record` is of a run of `source`, which is the text of `tree`."""
    is_in_script = record.diagnosis.file == record.workload.script
    return statements_by_line(tree, source).get(record.diagnosis.line or 0) if is_in_script else None


class Reducer:
    def __init__(
        self, tree: ast.Module, record: Record, leak: Leak, trials: Trials, known_text: str, rejected: set[str]
    ) -> None:
        """`record` is of a fresh run of `tree`, and `rejected` has the hashes of scripts that have failed before."""
        self.history = [tree]  # every script that has leaked, the best last
        self._run_lengths: set[int] = set()
        self.surveys: list[Survey] = []  # Each shows the way to the leak in the scripts of its time.
        self.rejected = rejected
        self.deadline = math.inf
        self.most_to_confirm = 0.0  # seconds before the deadline that may be kept for the fresh runs
        self.on_change: Callable[[], None] = lambda: None
        self._record, self._leak, self._trials, self._known_text = record, leak, trials, known_text
        self._survey, self._surveyed = Survey(), tree
        self._tried: set[tuple[str, int]] = set()
        self._start_up = record.samples.seconds[0] if record.samples.seconds else 0.0
        self._seconds = record.seconds - self._start_up

    @property
    def tree(self) -> ast.Module:
        return self.history[-1]

    @property
    def fresh_seconds(self) -> float:
        """How long a fresh run of the best script is likely to take."""
        return self._start_up + self._seconds + 1

    def warm_up(self) -> bool:
        """Load the libraries once for all trials, and cut the steps. False if no trial shows the leak."""
        seconds, variables = self._timeout + self._start_up, variables_set(self.tree)
        self._trials.preload(modules_imported(self.tree), variables, seconds)
        self._update_survey(is_first=True)
        if self._survey.variables:  # The script computed them, and a library may read them as it is imported.
            self._trials.forget_preloaded()
        self._trials.preload(self._survey.modules, variables | self._survey.variables, seconds)
        if self._try_large_edits(*next(self._cuts())) or self._cut_steps() or self._leaks(self.tree):
            return True
        log.info("The leak did not show after a fork, so each trial will import the libraries itself.")
        self._trials.forget_preloaded()
        self.rejected.clear()
        self._update_survey(is_first=True)
        return self._cut_steps() or self._leaks(self.tree)

    def reduce(self) -> None:
        """Shrink the script until no edit is left to try, or raise OutOfTime."""
        if not has_mark(self.tree, "pause"):
            self._update_survey()
            self._fix_values(depth=3)
            self._pace()
            self._slice(self.tree)
        for is_thorough in (True, False):
            self._tried.clear()
            while self._remove_lines(is_thorough):
                pass
        self._cut_sizes()
        self._polish()

    def go_back_to(self, count: int) -> None:
        """Keep only that many scripts. A search that resumes will not make the next one again."""
        self.rejected.add(digest_of(source_of(self.history[count])))
        del self.history[count:]
        self.on_change()

    # ---- The stages ----

    def _cuts(self) -> Iterator[tuple[int, Edit]]:
        """Ways to cut the steps, the deepest first, each with about how many are left."""
        record = self._record
        is_endless, steps = record.outcome != "completed", max(1, record.steps)
        running = self._survey.loops(self.tree)
        # The share is of what the source asks for, and the run may have been stopped long before that.
        planned = max(steps, loops.planned_passes(running, self._survey)) if is_endless else steps
        affordable = steps * QUICK_SECONDS / 2 / max(self._seconds, 0.1)
        enough = 2 * self._leak.least_growth / (record.verdict.bytes_per_step or math.inf)
        is_slow = affordable < STEPS_TO_KEEP[0] / 4
        targets = (FEWEST_STEPS, *STEPS_TO_KEEP) if is_slow else STEPS_TO_KEEP
        for wanted in targets:
            left = min(steps, max(wanted, enough, min(affordable, STEPS_TO_KEEP[-1])))
            if record.steps:
                yield round(left), loops.fewer_steps(self.tree, self._survey, left / planned, planned)
            else:  # No steps were counted, so the share has to come from the time.
                share = min(1, wanted / 50 * QUICK_SECONDS / self._seconds)
                yield 0, loops.fewer_steps(self.tree, self._survey, share, planned)

    def _cut_steps(self) -> bool:
        return any(self._try(self._apply(edit), "fewer steps") for _, edit in self._cuts())

    def _try_large_edits(self, steps: int, cut: Edit) -> bool:
        """The whole script is the slowest to run, so try the large edits as one."""
        tree = self._apply(combined([cut, *self._known_values()]), True)
        return self._slice(tree and edited(tree, loops.paced(tree, self._survey, steps)))

    def _known_values(self) -> list[Edit]:
        fixed = proposals.fixed_values(self.tree, self._stand_ins, self._run_lengths)
        return [*fixed, *proposals.never_run(self.tree, self._survey)]

    def _fix_values(self, depth: int) -> None:
        self._try_together(self._known_values(), "fixed values for options", depth)

    def _pace(self) -> None:
        self._try(self._apply(loops.paced(self.tree, self._survey)), "a pace that can be measured")

    def _slice(self, tree: ast.Module | None) -> bool:
        if tree is None or not has_mark(tree, "leak"):
            return False
        slices = (tidied(sliced(tree, self._survey.callers, with_methods)) for with_methods in (False, True))
        return any(self._try(smaller, "what the leak does not use") for smaller in slices)

    def _remove_lines(self, is_thorough: bool) -> bool:
        """Make one round of edits, and return whether any was kept."""
        before = self.tree
        self._update_survey()
        self._fix_values(depth=0)
        for proposal in proposals.loaded_data(self.tree, self._stand_ins):
            self._try_proposal(proposal, "random data for loaded data", is_thorough, least_gain=None)
        self._try_in_order(self._proposals(), is_thorough, _STATEMENT // 2)
        self._join(proposals.inlinings, "functions inlined")
        if self.tree is before:
            self._join(proposals.joined_statements, "statements joined")
        if self.tree is not before and self._seconds > 2 * QUICK_SECONDS:
            self._update_survey()
            self._cut_steps()
        return self.tree is not before

    def _proposals(self) -> list[Proposal]:
        found = list(proposals.statement_edits(self.tree, self._survey, self._stand_ins, self._leak.holder or ""))
        return found + list(proposals.expression_edits(self.tree, self._stand_ins))

    def _join(self, propose: Callable[[ast.Module], Iterable[Proposal]], what: str) -> None:
        """Inlining seldom changes what the script does, so as many edits as possible are made before one trial.

        If that trial fails, a binary search finds the first edit that loses the leak.
        """
        while chain := self._chain(propose):
            good, at_most = 0, len(chain)  # bounds on how many of the first edits keep the leak
            count = len(chain)
            while good < at_most:
                _, tree = chain[count - 1]
                if self._try(tree, what):
                    good = count
                else:
                    at_most = count - 1
                count = (good + at_most + 1) // 2
            self._tried.update(proposal.key for proposal, _ in chain[: good + 1])

    def _chain(self, propose: Callable[[ast.Module], Iterable[Proposal]]) -> list[tuple[Proposal, ast.Module]]:
        """Apply one proposal after another. Each comes with the script as it is after that proposal."""
        chain: list[tuple[Proposal, ast.Module]] = []
        tree, used = self.tree, set(self._tried)
        while proposal := next((offered for offered in propose(tree) if offered.key not in used), None):
            used.add(proposal.key)
            after = tidied(edited(tree, proposal.edit))
            if self._is_sound(after) and size_of(after) < size_of(tree) + _STATEMENT // 2:
                tree = after
                chain.append((proposal, tree))
        return chain

    def _cut_sizes(self) -> None:
        for edit in proposals.smaller_sizes(self.tree):
            if (self._record.verdict.growth_bytes or 0) > MUCH_GROWTH or self._seconds > 2 * QUICK_SECONDS:
                self._try_smaller(edit)

    def _try_smaller(self, edit: Edit) -> None:
        """A number that changes neither the leak nor the time is no size. It may be a setting, so it is put back."""
        record, seconds, scripts = self._record, self._seconds, len(self.history)
        if not self._try(self._apply(edit), "smaller sizes"):
            return
        if _growth(self._record) > SMALLER * _growth(record) and self._seconds > SMALLER * seconds:
            del self.history[scripts:]
            self._record, self._seconds = record, seconds
            self.on_change()

    def _polish(self) -> None:
        self._update_survey()
        last_trial = self._trials.count + MOST_POLISHING_TRIALS
        self._try_in_order(self._proposals(), True, 5, last_trial)
        self._join(proposals.joined_statements, "statements joined")
        start_up = [statement for statement in all_statements(self.tree) if mark_of(statement) == "start-up"]
        for group in [start_up, *([statement] for statement in start_up[:4])]:
            self._try(self._apply({id_of(statement): remove for statement in group}), "settings", is_fresh=True)

    # ---- Trying edits ----

    def _try_in_order(
        self, proposed: Sequence[Proposal], is_thorough: bool, least_gain: int, last_trial: float = math.inf
    ) -> None:
        """Try the proposals that gain most first. Those that gain less than `least_gain` are not worth a trial."""
        size, gains = size_of(self.tree), []
        for proposal in proposed:
            if proposal.key in self._tried:
                continue
            self._check_time()
            if (tree := self._candidate(proposal, is_thorough)) and (gain := size - size_of(tree)) >= least_gain:
                gains.append((gain, proposal))
        for _, proposal in sorted(gains, key=lambda pair: -pair[0]):
            if self._trials.count < last_trial:
                self._try_proposal(proposal, _describe(proposal), is_thorough, least_gain)

    def _try_proposal(self, proposal: Proposal, what: str, is_thorough: bool, least_gain: int | None) -> None:
        tree = None if proposal.key in self._tried else self._candidate(proposal, is_thorough)
        if tree is None or (least_gain is not None and size_of(tree) + least_gain > size_of(self.tree)):
            return
        if not self._try(tree, what):
            self._tried.add(proposal.key)

    def _try_together(self, group: Sequence[Edit], what: str, depth: int) -> None:
        """Try the edits all at once, or else each half in the same way, down to `depth` halvings."""
        if group and not self._try(self._apply(combined(group), True), what) and depth and len(group) > 1:
            for half in (group[: len(group) // 2], group[len(group) // 2 :]):
                self._try_together(half, what, depth - 1)

    def _candidate(self, proposal: Proposal, is_thorough: bool) -> ast.Module | None:
        return self._apply(proposal.edit, is_thorough, is_thorough and proposal.replaces_value)

    def _apply(self, edit: Edit, is_thorough: bool = False, reslice: bool = False) -> ast.Module | None:
        """The best script with this edit, and what follows from it. None if that cannot leak."""
        if not edit:
            return None
        callers = self._survey.callers
        before, was_needed = _analysed(self.tree, callers)
        tree = tidied(edited(self.tree, edit))
        if reslice and has_mark(tree, "leak"):
            tree = resliced(was_needed, tree, callers)
        whole = settled(before, tree, callers, is_thorough)
        return whole and tidied(whole)

    def _is_sound(self, tree: ast.Module) -> bool:
        """Whether the script is worth a trial: it compiles, and has kept the leak, the pause and its settings."""
        if any(has_mark(self.tree, mark) and not has_mark(tree, mark) for mark in ("leak", "pause")):
            return False
        if loses_a_setting(_analysed(self.tree, self._survey.callers)[0], Dependencies(tree)):
            return False
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(source_of(tree), "trial", "exec", dont_inherit=True)
        except SyntaxError:  # For example, a `break` has lost its loop.
            return False
        return True

    def _try(self, tree: ast.Module | None, what: str, is_fresh: bool = False) -> bool:
        if tree is None or source_of(tree) == source_of(self.tree) or not self._is_sound(tree):
            return False
        digest = digest_of(source_of(tree))
        if digest in self.rejected:
            return False
        lines = count_lines(source_of(self.tree))
        if not self._leaks(tree, is_fresh):
            self.rejected.add(digest)
            return False
        if (left := count_lines(source_of(tree))) < lines:
            log.info("[trial %d] %d lines: %s", self._trials.count, left, what)
        return True

    def _leaks(self, tree: ast.Module, is_fresh: bool = False, may_lengthen: bool = True) -> bool:
        """Run a trial. If it shows the same leak, the tree is the best script from now on."""
        self._check_time()
        source = source_of(tree)
        trials, seconds = self._trials, min(self._timeout, self._seconds_left)
        explain = self._leak.needs_explaining
        record = trials.run_fresh(source, seconds) if is_fresh else trials.run_forked(source, seconds, explain)
        _log_trial(source, record)
        if record and record.outcome == "timeout":
            self._check_time()  # If the budget ended the trial, that says nothing about the script.
        if record is None or record.outcome not in ("completed", self._record.outcome):
            return False
        blamed = blamed_statement(tree, source, record)
        if not self._leak.is_in(record, is_at_its_line=blamed is not None and mark_of(blamed) == "leak"):
            return False
        if (shortfall := self._leak.shortfall(record)) > 1:
            longer = loops.more_steps(tree, 1.5 * shortfall) if may_lengthen else {}
            return bool(longer) and self._leaks(edited(tree, longer), is_fresh, may_lengthen=False)
        self.history.append(with_leak_at(tree, blamed))
        self._record, self._seconds = record, self._seconds if is_fresh else record.seconds
        self.on_change()
        return True

    def _update_survey(self, is_first: bool = False) -> None:
        if is_first or self._surveyed is not self.tree or not self._survey.is_whole:
            self._check_time()
            seconds = min(self._timeout, self._seconds_left)
            self._survey = survey(self.tree, self._trials, seconds, is_first) or self._survey
            self._surveyed = self.tree
            self.surveys.append(Survey(stacks=self._survey.stacks))
            if is_first:  # Later, the steps have been cut.
                self._run_lengths = loops.run_lengths(self.tree, self._survey)

    @property
    def _stand_ins(self) -> StandIns:
        return StandIns(self._survey, self._known_text, self.tree)

    @property
    def _timeout(self) -> float:
        """Well above the best script's time, as the machine may be busy. An endless script gets no more than it had."""
        if self._record.outcome == "timeout":
            return self._record.settings.timeout_seconds or self._record.seconds
        return 2 * (self._seconds + self._start_up) + 10

    def _check_time(self) -> None:
        self._trials.check_signals()
        if self._seconds_left <= 0:
            raise OutOfTime

    @property
    def _seconds_left(self) -> float:
        return self.deadline - min(5 * self.fresh_seconds, self.most_to_confirm) - time.monotonic()


def _growth(record: Record) -> float:
    return record.verdict.bytes_per_step or record.verdict.growth_bytes or 0


def _log_trial(source: str, record: Record | None) -> None:
    summary = None
    if record:
        verdict, diagnosis = record.verdict, record.diagnosis
        summary = record.seconds, record.steps, verdict.label, verdict.growth_bytes, diagnosis.cause, diagnosis.holder
    log.debug("%s%s", source, summary)


@functools.lru_cache(maxsize=1)
def _analysed(tree: ast.Module, callers: frozenset[int]) -> tuple[Dependencies, set[int]]:
    return Dependencies(tree), needed(tree, callers, with_methods=False)


def _describe(proposal: Proposal) -> str:
    kind = proposal.kind.partition(" ")[0]
    if kind in ("join", "once", "count", "counter"):
        return "a simpler loop"
    described = {
        "remove": "statements removed",
        "skip": "calls skipped",
        "stand-in": "made-up values for computed ones",
    }
    return described.get(kind, "simpler code")
