"""Put a sweep's answers to the test of real runs."""

import statistics
from collections.abc import Callable
from typing import Literal

from leakrepro.analysis import allocator
from leakrepro.analysis.refusal import Refusal
from leakrepro.analysis.scaling.budget import Span
from leakrepro.analysis.scaling.points import point_of, was_cut_short
from leakrepro.analysis.scaling.search import NEAR, Answer, Search
from leakrepro.errors import CannotMeasureError
from leakrepro.experiments.sweep.points import Points
from leakrepro.messages import sweep as words
from leakrepro.record.model import MEASURED_OUTCOMES, Record
from leakrepro.record.sweep import Budget, Knobs, Memory, Number, Point, Prediction, Sweep, Trial, Verification, spell
from leakrepro.runner import machine
from leakrepro.units import MIB, format_size

# A real run that exceeds its prediction by both of these margins is run once more, to find out why.
LARGE_MISS_SHARE = 0.1
LARGE_MISS = 16 * MIB
# A trial goes on for about this long, so that a short program reaches its evaluation and its end.
TRIAL_SECONDS = 60
MOST_TRIAL_STEPS = 1000
LEAST_TRIAL_STEPS = 3  # The optimizer has its state from the second step on, and the third shows whether that was all.


def safe_limit(runner: Points) -> int:
    """The most memory that a run may take: what is free, or the user's own limit if that is less."""
    free = machine.default_memory_limit()
    return min(runner.workload.memory_limit or free, free)


def judge(knobs: Knobs, record: Record, memory: Memory, budget: int, usual: Record | None = None) -> Trial:
    """Say what one run shows of a budget. `usual` is a run of a smaller size, which shows what finishing looks like."""
    point = point_of(knobs, record, memory)
    result: Literal["ran", "over", "failed"] = "failed"
    if record.outcome == "out-of-memory":
        is_ours = (record.exhausted == "gpu") == (memory == "gpu")
        # Under a limit that is lower than the budget, running out says nothing of the budget.
        limit = record.settings.memory_limit_bytes or budget
        is_full = point.needed_bytes > budget or memory == "gpu" or (limit >= budget and not record.settings.explain)
        result = "over" if is_ours and is_full else "failed"
    elif point.measured and point.needed_bytes > budget:
        result = "over"
    elif record.outcome == "completed":
        point.ending = _why_empty(point, record, usual)
        result = "failed" if point.ending else "ran"
    return Trial(point=point, result=result, is_whole=record.outcome == "completed" and not was_cut_short(record))


def _why_empty(point: Point, record: Record, usual: Record | None) -> str:
    """Say why a run that exited normally does not count."""
    if not point.measured:
        return "Its peak could not be read."
    if record.unmeasured:
        return record.unmeasured
    if usual and usual.steps and not record.steps:
        return "It ended without taking a step."
    if usual and record.uncaught and not usual.uncaught:
        return f"A thread or a worker died of {record.uncaught[0]}"
    return ""


class Verifier:
    """Adds its runs and their findings to the sweep."""

    def __init__(self, sweep: Sweep, runner: Points, predict: Callable[[Knobs], Prediction]) -> None:
        self._sweep, self._runner, self._predict = sweep, runner, predict
        self._limits_host = sweep.memory == "host" and not sweep.tensors_only
        self._step_seconds: dict[Number, float] = {}  # by the value of the first knob

    def check_predictions(self) -> None:
        sweep = self._sweep
        rest = max(point.rest_bytes or 0 for point in sweep.points) - min(point.file_bytes for point in sweep.points)
        for prediction in sweep.predictions:
            limit = safe_limit(self._runner)
            if sweep.memory == "host" and (prediction.peak_bytes or 0) + rest > limit:
                why = f"it needs over the {format_size(limit)} memory limit"
                sweep.warnings.append(f"{spell(prediction.knobs)} was not verified: {why}.")
            elif not self._attempt(prediction.knobs, self._check_prediction, prediction):
                return

    def _attempt(self, knobs: Knobs, run: Callable[..., None], *arguments: object) -> bool:
        """Return whether the runs can go on."""
        try:
            run(*arguments)
        except KeyboardInterrupt:
            self._sweep.outcome = "interrupted"
            self._sweep.warnings.append("Interrupted before it was verified. The same command resumes it.")
            return False
        except CannotMeasureError as error:
            self._sweep.outcome = "crashed"
            self._sweep.warnings.append(f"{spell(knobs)} was not verified. {error}")
            return False
        return True

    def _run(self, knobs: Knobs, purpose: str, **changes: object) -> Record:
        record = self._runner.run_one(knobs, purpose, **changes)
        if self._sweep.outcome == "completed" and record.outcome not in MEASURED_OUTCOMES:
            self._sweep.outcome = record.outcome
        return record

    def _check_prediction(self, prediction: Prediction) -> None:
        sweep, knobs, predicted = self._sweep, prediction.knobs, prediction.peak_bytes
        point = point_of(knobs, self._run(knobs, "verify"), sweep.memory)
        sweep.verifications.append(verification := _verification(prediction, point))
        missed = predicted and (point.peak_bytes or 0) - predicted > max(LARGE_MISS, LARGE_MISS_SHARE * predicted)
        if missed and (point.measured or point.bounded) and self._limits_host and allocator.can_be_tried(sweep.record):
            again = self._runner.run_one(knobs, "retest", env=self._runner.options.env | allocator.SETTING)
            verification.retest = point_of(knobs, again, sweep.memory)

    def why_not(self, size: int) -> str | None:
        """Say why this machine cannot try that budget."""
        if self._sweep.memory == "gpu":
            total = max((gpu.total_bytes or 0 for gpu in self._sweep.record.machine.gpus), default=0)
            return f"the budget is above this GPU's {format_size(total)}" if 0 < total < size else None
        limit = safe_limit(self._runner)
        if size <= limit:
            return None
        if limit == self._runner.workload.memory_limit:
            return f"the budget is above the memory limit of {format_size(limit)}"
        return f"the budget is above the {format_size(limit)} that this machine can spare"

    def search(
        self, budget: Budget, rest: Knobs, span: Span, guess: Callable[[float], Number | None], first: Number | None
    ) -> None:
        """Replace the predicted answer by one that has run. If the search is cut off, the prediction stays."""
        sweep, name = self._sweep, next(iter(self._sweep.grid))
        swept = [point.knobs for point in sweep.points if rest.items() <= point.knobs.items()]
        points = [judge(knobs, self._runner.records[spell(knobs)], sweep.memory, budget.bytes) for knobs in swept]
        for knobs in swept:
            self._note_pace(knobs, self._runner.records[spell(knobs)])
        search = Search(name, budget.bytes, span, points, guess, first)
        budget.trials = search.trials
        while (value := search.next_value()) is not None:
            knobs = {name: value, **rest}
            if reason := self.why_not(budget.bytes):
                sweep.warnings.append(f"No size was verified, since {reason}.")
                return
            if not self._attempt(knobs, self._try, search, knobs, budget.bytes):
                return
        self._conclude(budget, search.answer(), [*points, *search.trials], rest, span)

    def _try(self, search: Search, knobs: Knobs, size: int) -> None:
        limit = size if self._limits_host else safe_limit(self._runner)
        steps = self._trial_steps(knobs)
        record = self._run(knobs, f"trial {len(search.trials) + 1}", memory_limit=limit, steps=steps)
        self._note_pace(knobs, record)
        trial = judge(knobs, record, self._sweep.memory, size, usual=self._sweep.record)
        if steps == self._runner.workload.steps and record.outcome == "completed":
            trial.is_whole = True
        if trial.is_whole:
            trial.point.rising_bytes = 0
        else:
            is_filling = bool(record.verdict.bound_bytes and trial.point.rising_bytes)
            trial.grows = record.verdict.leaks_memory or is_filling
        if trial.grows:  # No room would be enough, so the answer is given for these steps alone.
            trial.point.rising_bytes = 0
        search.add(trial)

    def _trial_steps(self, knobs: Knobs) -> int:
        runner, usual = self._runner, self._sweep.record
        if runner.given_steps:
            return max(runner.given_steps, LEAST_TRIAL_STEPS)
        if runner.workload.steps:
            return runner.workload.steps
        if not self._step_seconds:
            return runner.options.steps or LEAST_TRIAL_STEPS
        value = next(iter(knobs.values()))
        (first, first_seconds), (last, last_seconds) = ([(0, 0.0)] * 2 + sorted(self._step_seconds.items()))[-2:]
        slope = max(0, last_seconds - first_seconds) / ((last - first) or 1)
        affordable = TRIAL_SECONDS / max(1e-6, last_seconds + slope * max(0, value - last))
        steps = max(runner.options.steps or 0, int(min(affordable, MOST_TRIAL_STEPS)))
        # A loop that would be stopped past its middle may as well end, and so reach what follows it.
        planned = usual.planned_steps or 0
        return 2 * steps if steps <= planned < 2 * steps else steps

    def _note_pace(self, knobs: Knobs, record: Record) -> None:
        measured = [seconds for seconds in record.samples.step_seconds if seconds]
        if record.outcome == "completed" and record.steps:
            pace = statistics.median(measured) if measured else record.seconds / record.steps
            self._step_seconds.setdefault(next(iter(knobs.values())), pace)

    def _conclude(self, budget: Budget, answer: Answer, runs: list[Trial], rest: Knobs, span: Span) -> None:
        name = next(iter(self._sweep.grid))
        budget.limited_by, budget.room_bytes = answer.limited_by, answer.room_bytes
        budget.too_large = None if answer.too_large is None else {name: answer.too_large, **rest}
        if answer.largest is None:
            budget.status = budget.largest = budget.prediction = budget.cautious = None
            budget.alternatives = []
            budget.refusal = words.why_refused(_why_none(runs, budget.too_large, name, span))
            return
        # The other predictions are of no use if this one was too high.
        is_refuted = budget.largest is None or answer.largest < NEAR * budget.largest[name]
        others = [knobs for knobs in budget.alternatives if not rest.items() <= knobs.items()]
        budget.alternatives = [] if is_refuted else others
        budget.largest, budget.refusal = {name: answer.largest, **rest}, None
        passed = [trial for trial in budget.trials if trial.point.knobs == budget.largest]
        budget.status = "grows" if any(trial.grows for trial in passed) else "fits"
        budget.prediction = self._predict(budget.largest)
        if budget.cautious and budget.cautious[name] > answer.largest:
            budget.cautious = budget.largest
        highest = max((trial.point for trial in passed), key=lambda point: point.needed_bytes)
        self._sweep.verifications.append(_verification(budget.prediction, highest))


def _why_none(runs: list[Trial], too_large: Knobs | None, name: str, span: Span) -> Refusal:
    last = next((run for run in reversed(runs) if run.point.knobs == too_large), None)
    if last and last.result == "failed":
        return Refusal("trials-failed", point=spell(last.point.knobs), ending=last.point.ending)
    if last and last.point.knobs[name] <= span.start:
        reason = "nothing-fits" if last.result == "over" else "no-room"
        return Refusal(reason, point=spell(last.point.knobs), need=words.need(last.point))
    return Refusal("unsteady")


def _verification(prediction: Prediction, point: Point) -> Verification:
    is_tested = prediction.peak_bytes is not None and point.measured and point.peak_bytes
    error = (prediction.peak_bytes or 0) / (point.peak_bytes or 1) - 1 if is_tested else None
    return Verification(prediction=prediction, point=point, error=error)
