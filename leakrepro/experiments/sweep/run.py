"""Run the grid, and answer the user's questions from it."""

import contextlib
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro import __version__
from leakrepro.analysis.refusal import Refusal
from leakrepro.analysis.scaling.budget import Span, crossing, past_the_heap, predict_budget, span_of
from leakrepro.analysis.scaling.forecast import Forecast
from leakrepro.analysis.scaling.points import Sample, sample_of, still_rising
from leakrepro.analysis.scaling.projection import MIN_VALUES
from leakrepro.errors import BadInputError
from leakrepro.experiments.cache import RunCache
from leakrepro.experiments.grid import Grid, places
from leakrepro.experiments.sweep.points import Points
from leakrepro.experiments.sweep.verifying import Verifier, judge
from leakrepro.messages import sweep as words
from leakrepro.record.model import FORMAT, MEASURED_OUTCOMES, Outcome, Record
from leakrepro.record.sweep import Budget, Knobs, Memory, Number, Point, Prediction, Sweep, spell
from leakrepro.units import plural
from leakrepro.workload.base import Workload
from leakrepro.workload.options import Options


class Questions(NamedTuple):
    targets: Sequence[Knobs] = ()
    budget: int | None = None
    verify: bool | None = None  # By default a budget is verified, and predictions are not.


def usual_values(workload: Workload, grid: Grid) -> Knobs:
    """Return the value of each swept knob to use when a question does not name that knob."""
    values = {name: workload.knobs[name].check(workload.values[name]) for name in grid}
    return {name: value for name, value in values.items() if not isinstance(value, str)}


def run_sweep(
    workload: Workload,
    options: Options,
    cache: RunCache,
    grid: Grid,
    questions: Questions,
    memory: Memory | None = None,
) -> Sweep:
    """Without `memory`, it fits the GPU's peak if the workload used one. With `options.explain`, the live tensors."""
    _require_answerable(grid, questions)
    first, *others = grid
    span = span_of(grid[first], workload.knobs[first].low, workload.knobs[first].high)
    held = questions.targets[0] if questions.targets else usual_values(workload, grid)
    rest = {name: held[name] for name in others}

    def is_enough(knobs: Knobs, record: Record) -> bool:
        """If the smallest point is over the budget, larger ones can tell no more about it."""
        if questions.budget is None or questions.targets or others or knobs[first] != grid[first][0]:
            return False
        is_over = judge(knobs, record, memory or _memory_of([record]), questions.budget).result == "over"
        return is_over and (questions.verify is not False or knobs[first] <= span.start)

    runner = Points(workload, replace(options, moments=not options.explain), cache)
    interrupted = False
    try:
        runner.measure(places(grid), is_enough)
    except KeyboardInterrupt:
        if not runner.records:
            raise
        interrupted = True
    records = runner.records
    memory = memory or _memory_of(list(records.values()))
    samples = [sample_of(place, records[spell(place)], memory) for place in places(grid) if spell(place) in records]
    points = [sample.point for sample in samples]
    largest = max(points, key=lambda point: (point.measured, point.peak_bytes or 0))
    sweep = Sweep(
        format=FORMAT,
        leakrepro=__version__,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        title=workload.label,
        outcome="interrupted" if interrupted else _outcome(points),
        memory=memory,
        tensors_only=options.explain,
        grid=grid,
        points=points,
        record=_without_moments(records[spell(largest.knobs)]),
    )
    steps = runner.options.steps or 0
    if steps not in (options.steps, workload.steps) and sweep.record.steps >= steps:
        sweep.steps_note = words.steps_note(steps, any(map(still_rising, records.values())))
    _Answers(sweep, samples, runner, rest, span).give(questions)
    if cache.resumed:
        sweep.warnings.append(f"{plural(cache.resumed, 'point')} came from an unfinished sweep. --force runs them all.")
    sweep.warnings += words.cautions(sweep)
    sweep.conclusion = words.conclude(sweep)
    return sweep


def _require_answerable(grid: Grid, questions: Questions) -> None:
    asked = bool(questions.targets) or questions.budget is not None
    if questions.verify and not asked:
        raise BadInputError("--verify has no size to run. Add --predict KNOB=VALUE or --budget SIZE.")
    for name, values in grid.items():
        if asked and len(values) < MIN_VALUES:
            advice = f"Add more, or keep {name} at one value." if len(grid) > 1 else "Add more."
            raise BadInputError(
                f"Too few points to predict from: {name} needs {MIN_VALUES} values, not {len(values)}. {advice}"
            )


def _memory_of(records: Sequence[Record]) -> Memory:
    return "gpu" if any(record.settings.device == "gpu" for record in records) else "host"


def _outcome(points: Sequence[Point]) -> Outcome:
    return next((point.outcome for point in points if point.outcome not in MEASURED_OUTCOMES), "completed")


def _without_moments(record: Record) -> Record:
    """There can be thousands, and they say nothing without those of the other points."""
    return replace(record, recording=record.recording and replace(record.recording, moments=[]))


class _Answers:
    """Fills in a sweep's law, predictions and budget."""

    def __init__(self, sweep: Sweep, samples: Sequence[Sample], runner: Points, rest: Knobs, span: Span) -> None:
        self._sweep, self._runner, self._rest, self._span = sweep, runner, rest, span
        self._forecast: Forecast | None = None
        try:
            if sweep.outcome == "interrupted":
                raise Refusal("interrupted")
            if self._is_unreadable():
                raise Refusal("no-tensors") if sweep.tensors_only else Refusal("no-peak", memory=sweep.memory)
            self._forecast = Forecast(list(sweep.grid), samples)
        except Refusal as refusal:
            sweep.refusal = words.why_refused(refusal)

    def _is_unreadable(self) -> bool:
        return any(point.outcome == "completed" and not point.measured for point in self._sweep.points)

    def give(self, questions: Questions) -> None:
        sweep, verifier = self._sweep, Verifier(self._sweep, self._runner, self._predict)
        sweep.predictions = [self._predict(target) for target in questions.targets]
        # A workload that crashed at every size would only crash again.
        has_run = any(point.outcome in MEASURED_OUTCOMES for point in sweep.points)
        may_run = has_run and sweep.outcome != "interrupted" and not self._is_unreadable()
        if questions.budget is not None:
            sweep.budget = self._predict_budget(questions.budget)
            if may_run and (questions.verify is not False or self._is_smallest_over(questions.budget)):
                first = self._ask(past_the_heap, questions.budget)
                verifier.search(sweep.budget, self._rest, self._span, partial(self._ask, crossing), first)
                self._withdraw_if_contradicted(sweep.budget)
        elif may_run and questions.verify:
            verifier.check_predictions()
        largest = sweep.budget.largest if sweep.budget else None
        self._describe([*questions.targets, largest] if largest else questions.targets)

    def _withdraw_if_contradicted(self, budget: Budget) -> None:
        """A trial runs for longer than the points, and may have met work that they did not."""
        try:
            if self._forecast:
                self._forecast.require_agreement([trial.point for trial in budget.trials])
        except Refusal as refusal:
            sweep, self._forecast = self._sweep, None
            sweep.refusal = words.why_refused(refusal)
            sweep.predictions = [self._predict(prediction.knobs) for prediction in sweep.predictions]
            if budget.status == "predicted":
                sweep.budget = Budget(bytes=budget.bytes, trials=budget.trials, refusal=sweep.refusal)

    def _is_smallest_over(self, size: int) -> bool:
        """The search then has its answer without a run."""
        knobs = {next(iter(self._sweep.grid)): self._span.start, **self._rest}
        record = self._runner.records.get(spell(knobs))
        return record is not None and judge(knobs, record, self._sweep.memory, size).result == "over"

    def _predict(self, knobs: Knobs) -> Prediction:
        if self._forecast is None:
            return Prediction(knobs=knobs, refusal=self._sweep.refusal)
        try:
            return self._forecast.predict(knobs)
        except Refusal as refusal:
            return Prediction(knobs=knobs, refusal=words.why_refused(refusal))

    def _predict_budget(self, size: int) -> Budget:
        if self._forecast is None:
            return Budget(bytes=size, refusal=self._sweep.refusal)
        try:
            return predict_budget(self._forecast, size, self._rest, self._span)
        except Refusal as refusal:
            return Budget(bytes=size, refusal=words.why_refused(refusal))

    def _ask(self, find: Callable[[Forecast, float, Knobs, Span], Number | None], size: float) -> Number | None:
        """Find a value of the first knob, if the points say anything of its effect."""
        if self._forecast and self._forecast.follows(self._forecast.names[0]):
            with contextlib.suppress(Refusal):
                return find(self._forecast, size, self._rest, self._span)
        return None

    def _describe(self, asked: Sequence[Knobs]) -> None:
        """Give the law of the part that is highest at the largest size in question."""
        if self._forecast is None:
            return
        farthest = max(asked, key=lambda knobs: tuple(knobs.values()), default=None)
        try:
            self._sweep.law = self._forecast.law(farthest)
            self._sweep.hidden_part = self._forecast.hidden_part(farthest)
        except Refusal as refusal:
            self._sweep.refusal = words.why_refused(refusal)
