"""Run one check until its result is clear: longer if it is inconclusive, and again if it fails narrowly."""

from typing import NamedTuple

import msgspec

from leakrepro.analysis.thresholds import LONGER
from leakrepro.catalog.metadata import MAX_STEPS
from leakrepro.errors import BadInputError, LeakreproError
from leakrepro.experiments.allowing import is_all_allowed, still_unexplained
from leakrepro.experiments.check import baseline, rules
from leakrepro.experiments.check.definition import NO_LEAK, Check
from leakrepro.experiments.run import Display, SavedRun, no_display, run_workload
from leakrepro.record.gate import Breach, Checked, CheckResult, Rule, RunSummary, Status
from leakrepro.record.model import MEASURED_OUTCOMES, Record
from leakrepro.runner.capabilities import unmet_requirement
from leakrepro.units import format_duration, format_size, plural

LONGEST = LONGER**2  # A run may be this many times the check's steps, unless the check sets max-steps.
# By default a run may be lengthened to at least this many steps, so that a very short check can get a verdict.
LEAST_BOUND = 400


class _Found(NamedTuple):
    breach: Breach
    run: SavedRun


class _UnmeasuredError(LeakreproError):
    """The run can neither pass nor fail the check."""


class Trial:
    """The runs of one check.

    Peaks are judged on runs of the check's own length, since a longer run may rightly peak higher.
    """

    def __init__(self, check: Check, entry: baseline.Entry | None = None, display: Display = no_display) -> None:
        self._check = check
        self._entry = entry
        self._display = display
        self._runs: list[SavedRun] = []
        self._doubted: dict[Rule, _Found] = {}  # marginal breaches, as first seen
        self._notes: list[str] = []
        self.new_entry: baseline.Entry | None = None

    def decide(self, make_entry: bool = False) -> Checked:
        """Run the check.

        With `make_entry`, a check that passes is repeated to learn its noise, and `new_entry` is set.
        """
        try:
            if reason := self._reason_to_skip():
                return self._result("skipped", reason, None)
            self._run(self._check.steps)
            checked = self._settle()
            if make_entry and checked.result.status == "passed":
                return self._repeat_for_entry(checked)
            return checked
        except LeakreproError as error:
            status: Status = "invalid" if isinstance(error, BadInputError) else "unmeasured"
            return self._result(status, str(error), self._runs[-1] if self._runs else None, detail=error.detail)

    def _reason_to_skip(self) -> str | None:
        check = self._check
        if check.skip or check.needs is None:
            return check.skip
        instead = unmet_requirement(check.needs, check.workload.python(check.options))
        return instead and f"It needs {check.needs}, and {instead}."

    def _run(self, steps: int | None) -> None:
        options = msgspec.structs.replace(self._check.options, steps=steps, rerun=self._check.rerun)
        run = run_workload(self._check.workload, options, display=self._display)
        self._runs.append(run)
        record = run.record
        if record.outcome not in MEASURED_OUTCOMES and not rules.fails_for_lack_of_files(self._check, record):
            raise _UnmeasuredError(record.ending, record.traceback or record.last_log_lines)

    @property
    def _own_length(self) -> list[SavedRun]:
        return [run for run in self._runs if run.record.settings.steps == self._runs[0].record.settings.steps]

    @property
    def _longest(self) -> SavedRun:
        """Return the latest of the longest runs."""
        return max(reversed(self._runs), key=lambda run: run.record.settings.steps or 0)

    @property
    def _is_all_allowed(self) -> bool:
        return is_all_allowed(self._longest.record, self._check.options.allow)

    def _settle(self) -> Checked:
        while True:
            of_peak, of_curve = self._breaches()
            found = of_peak + of_curve
            if any(map(self._is_final, found)):
                return self._fail(found)
            if problem := rules.cut_short(self._runs[0].record, self._runs[-1].record):
                raise _UnmeasuredError(problem, self._runs[-1].record.traceback)
            if of_peak:
                self._confirm(of_peak, self._check.steps)
            elif of_curve:
                # Growth that was only slow to settle shows its end in a longer run.
                steps = self._longest.record.settings.steps
                leaks = self._longest.record.verdict.label == "leak"
                self._confirm(of_curve, min(2 * steps, self._max_steps) if steps and leaks else steps)
            elif self._longest.record.verdict.label == "inconclusive" and not self._is_all_allowed:
                self._lengthen()
            else:
                return self._pass()

    def _breaches(self) -> tuple[list[_Found], list[_Found]]:
        check, sized, shaped = self._check, self._own_length[-1], self._longest
        of_peak = list(rules.peak_breaches(check, sized.record))
        of_curve = list(rules.curve_breaches(check, shaped.record))
        if self._entry and not self._setup_changes():
            of_peak += baseline.peak_breaches(self._entry, check.tolerance, sized.record)
            of_curve += baseline.curve_breaches(self._entry, check.tolerance, shaped.record)
        return [_Found(breach, sized) for breach in of_peak], [_Found(breach, shaped) for breach in of_curve]

    def _setup_changes(self) -> list[str]:
        return baseline.setup_changes(self._entry, self._runs[0].record) if self._entry else []

    def _is_final(self, found: _Found) -> bool:
        return not found.breach.marginal or not self._check.rerun or self._seen_before(found)

    def _seen_before(self, found: _Found) -> bool:
        return self._doubted.get(found.breach.rule, found).run is not found.run

    def _confirm(self, doubts: list[_Found], steps: int | None) -> None:
        self._doubted |= {found.breach.rule: found for found in doubts}
        self._run(steps)

    @property
    def _max_steps(self) -> int:
        return self._check.max_steps or min(MAX_STEPS, max(LEAST_BOUND, LONGEST * (self._check.steps or 0)))

    def _lengthen(self) -> None:
        record = self._longest.record
        steps, suggested = record.settings.steps, record.verdict.suggested_steps
        advice = ""
        if steps and suggested and record.steps >= steps:
            if not self._check.rerun:
                advice = " With rerun, a check does that by itself."
            elif steps >= self._max_steps:
                advice = f" It was lengthened as far as max-steps allows ({self._max_steps:,})."
            else:
                longer = min(suggested, self._max_steps)
                self._notes.append(f"{plural(steps, 'step')} were inconclusive, so it ran again with {longer:,}.")
                self._run(longer)
                return
        raise _UnmeasuredError(f"Inconclusive: {record.verdict.reason}{advice}")

    def _repeat_for_entry(self, checked: Checked) -> Checked:
        while self._check.rerun and len(self._own_length) < baseline.RUNS:
            self._run(self._check.steps)
            if (checked := self._settle()).result.status != "passed":
                return checked
        if not self._check.rerun:
            checked.result.notes.append("Its baseline is from one run, so has no measure of noise. Set rerun for more.")
        sized, longest = [run.record for run in self._own_length], self._longest.record
        alike = [record for record in sized if record is not longest and record.verdict.label == longest.verdict.label]
        shaped = [longest, *alike]
        self.new_entry = baseline.make_entry(sized, shaped)
        return checked

    def _pass(self) -> Checked:
        sized, shaped = self._own_length[-1].record, self._longest.record
        if problem := rules.unmeasured_limit(self._check, sized, shaped):
            raise _UnmeasuredError(problem)
        if self._is_all_allowed and (left := still_unexplained(shaped)):
            raise _UnmeasuredError(f"Beside what is allowed, {format_size(left.bytes)} is unexplained: {left.where}.")
        if changes := self._setup_changes():
            raise _UnmeasuredError(f"{_not_compared(changes)} Use --update-baseline if that is meant.")
        if self._entry and (problem := baseline.gpu_peak_problem(self._entry, sized)):
            raise _UnmeasuredError(problem)
        if self._entry and baseline.lacks_driver_peak(self._entry, sized):
            self._notes.append("This run did not show the GPU driver's peak, so only the allocator's was compared.")
        return self._result("passed", _describe(sized, shaped, self._is_all_allowed), self._longest)

    def _fail(self, found: list[_Found]) -> Checked:
        if any(map(self._seen_before, found)):
            self._notes.append("It failed narrowly, and a second run confirmed it.")
        if changes := self._setup_changes():
            self._notes.append(_not_compared(changes))
        breaches = [failure.breach for failure in found]
        within_growth = self._check.max_growth and [breach.rule for breach in breaches] == ["expect"]
        if self._check.expect == NO_LEAK and within_growth and not found[-1].run.record.verdict.other_leak:
            self._notes.append('It is within max-growth. To allow a leak that small, set expect to "any".')
        return self._result("failed", " ".join(breach.message for breach in breaches), found[-1].run, breaches)

    def _result(
        self, status: Status, message: str, run: SavedRun | None, breaches: list[Breach] | None = None, detail: str = ""
    ) -> Checked:
        failed = {breach.rule for breach in breaches or []}
        doubts = [found.breach.message for rule, found in self._doubted.items() if rule not in failed]
        result = CheckResult(
            name=self._check.name,
            status=status,
            message=message,
            detail=detail,
            breaches=breaches or [],
            notes=[*self._notes, *(f"One run failed, and the next did not confirm it: {doubt}" for doubt in doubts)],
            runs=[_summarise(saved) for saved in self._runs],
            seconds=round(sum(saved.record.seconds for saved in self._runs), 3),
        )
        if run is None:
            return Checked(result, None, self._check.defined_at)
        result.verdict, result.diagnosis = run.record.verdict, run.record.diagnosis
        result.accounts = run.record.accounts
        result.notes += run.record.warnings  # such as a layer that could not be read
        result.peak_bytes = self._own_length[-1].record.peak_bytes
        if self._entry and run.record.steps:
            result.suspects = baseline.version_changes(self._entry, run.record)
        return Checked(result, run.record, self._check.defined_at)


def _not_compared(changes: list[str]) -> str:
    return f"It cannot be compared with its baseline: {'; '.join(changes)}."


def _describe(sized: Record, shaped: Record, is_allowed: bool) -> str:
    verdict = shaped.verdict
    found = f"A leak of {verdict.pace}" if verdict.label == "leak" else verdict.label.capitalize()
    found = "No leak but what is allowed," if is_allowed else found
    length = format_duration(shaped.seconds) if shaped.step_source == "time" else plural(shaped.steps, "step")
    peak = f", with a peak of {format_size(sized.peak_bytes)}" if sized.peak_bytes else ""
    return f"{found} over {length}{peak}."


def _summarise(run: SavedRun) -> RunSummary:
    record = run.record
    return RunSummary(
        record=str(run.path),
        outcome=record.outcome,
        steps=record.steps,
        label=record.verdict.label,
        peak_bytes=record.peak_bytes,
    )
