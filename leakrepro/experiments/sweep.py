"""Run a scenario at several sizes, and predict others."""

from collections.abc import Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from leakrepro import __version__
from leakrepro.analysis import allocator, sweep_words
from leakrepro.analysis.forecast import Span, fit_budget, predict
from leakrepro.analysis.scaling import MIN_VALUES, NoLaw, Scaling
from leakrepro.catalog.selection import Selection
from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.experiments.grid import Grid, places
from leakrepro.experiments.points import PointRunner
from leakrepro.experiments.single import describe_selection
from leakrepro.record import layers
from leakrepro.record.model import FORMAT, MEASURED_OUTCOMES, Outcome, Record
from leakrepro.record.sweep import Budget, Knobs, Memory, Point, Prediction, Sweep, Verification, spell
from leakrepro.runner import machine
from leakrepro.units import MIB, format_size, plural

# A real run that passes its prediction by both of these is worth one more, to find out why.
LARGE_MISS_SHARE = 0.1
LARGE_MISS = 16 * MIB


class Questions(NamedTuple):
    targets: Sequence[Knobs] = ()
    budget: int | None = None
    verify: bool = False


def usual_values(base: Selection, grid: Grid) -> Knobs:
    """Where a swept knob is held when a question does not name it."""
    return {name: value for name in grid if not isinstance(value := base.knobs[name], str)}


def run_sweep(runner: PointRunner, grid: Grid, questions: Questions, memory: Memory = "host") -> Sweep:
    _require_answerable(grid, questions)
    records: dict[str, Record] = {}
    interrupted = False
    try:
        for place, record in runner.run_all(places(grid)):
            records[spell(place)] = record
    except KeyboardInterrupt:
        if not records:
            raise
        interrupted = True
    points = [_point(place, records[spell(place)], memory) for place in places(grid) if spell(place) in records]
    largest = max(points, key=lambda point: (point.measured, point.peak_bytes or 0))
    sweep = Sweep(
        format=FORMAT,
        leakrepro=__version__,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        title=describe_selection(runner.base).label,
        outcome="interrupted" if interrupted else _outcome(points),
        memory=memory,
        grid=grid,
        points=points,
        record=records[spell(largest.knobs)],
    )
    _answer(sweep, questions, runner.base)
    if questions.verify and not interrupted:
        _verify(sweep, runner)
    if runner.resumed:
        sweep.warnings.append(
            f"{plural(runner.resumed, 'point')} came from an unfinished sweep. --force runs them all."
        )
    sweep.warnings += sweep_words.cautions(sweep)
    sweep.conclusion = sweep_words.conclude(sweep)
    return sweep


def _require_answerable(grid: Grid, questions: Questions) -> None:
    asked = bool(questions.targets) or questions.budget is not None
    if questions.verify and not asked:
        raise BadInputError("--verify has no size to run. Add --predict KNOB=VALUE or --budget SIZE.")
    for name, values in grid.items():
        if asked and len(values) < MIN_VALUES:
            advice = f"Add more, or fix it with --{name} {values[0]}." if len(grid) > 1 else "Add more."
            raise BadInputError(
                f"Too few points to predict from: {name} needs {MIN_VALUES} values, not {len(values)}. {advice}"
            )


def _point(knobs: Knobs, record: Record, memory: Memory) -> Point:
    return Point(
        knobs=knobs,
        outcome=record.outcome,
        label=record.verdict.label,
        only_descriptors=bool(record.verdict.only_descriptors),
        peak_bytes=record.gpu_peak_bytes if memory == "gpu" else record.peak_bytes,
        reference_bytes=record.reference.bytes if record.reference and record.reference.bytes >= 0 else None,
        heap_free_bytes=round(max(free)) if (free := record.samples.readings(layers.HEAP_FREE)[1]) else None,
        ending=record.ending,
    )


def _outcome(points: Sequence[Point]) -> Outcome:
    return next((point.outcome for point in points if point.outcome not in MEASURED_OUTCOMES), "completed")


def _answer(sweep: Sweep, questions: Questions, base: Selection) -> None:
    try:
        if sweep.outcome == "interrupted":
            raise NoLaw("The sweep was interrupted. The same command resumes it.")
        if any(point.outcome == "completed" and not point.measured for point in sweep.points):
            raise NoLaw(f"The {sweep.memory} peak could not be read. `leakrepro doctor` says what this machine offers.")
        scaling = Scaling(list(sweep.grid), sweep.points)
    except NoLaw as refusal:
        sweep.refusal = str(refusal)
        sweep.predictions = [Prediction(knobs=target, refusal=sweep.refusal) for target in questions.targets]
        sweep.budget = None if questions.budget is None else Budget(bytes=questions.budget, refusal=sweep.refusal)
        return
    sweep.law = scaling.law()
    sweep.predictions = [predict(scaling, target) for target in questions.targets]
    if questions.budget is not None:
        knob = base.scenario.knobs[scaling.names[0]]
        held = questions.targets[0] if questions.targets else usual_values(base, sweep.grid)
        sweep.budget = fit_budget(scaling, questions.budget, held, Span(knob.low, knob.high))


def _verify(sweep: Sweep, runner: PointRunner) -> None:
    """The largest that fits, if there is a budget: a prediction may well be for a size that does not."""
    wanted = sweep.predictions if sweep.budget is None else [sweep.budget.prediction]
    limit = runner.base.memory_limit or machine.default_memory_limit()
    for prediction in wanted:
        if prediction is None or prediction.peak_bytes is None:
            continue
        if sweep.memory == "host" and prediction.peak_bytes > limit:
            sweep.warnings.append(
                f"{spell(prediction.knobs)} was not verified: it needs over the {format_size(limit)} memory limit."
            )
            continue
        try:
            _verify_one(sweep, runner, prediction)
        except KeyboardInterrupt:
            sweep.outcome = "interrupted"
            sweep.warnings.append("Interrupted before it was verified. The same command resumes it.")
            return
        except CannotMeasureError as error:
            sweep.outcome = "crashed"
            sweep.warnings.append(f"{spell(prediction.knobs)} was not verified. {error}")


def _verify_one(sweep: Sweep, runner: PointRunner, prediction: Prediction) -> None:
    knobs, predicted = prediction.knobs, prediction.peak_bytes or 0
    record = runner.run_one(knobs, "verify ")
    point = _point(knobs, record, sweep.memory)
    error = predicted / point.peak_bytes - 1 if point.measured and point.peak_bytes else None
    sweep.verifications.append(verification := Verification(prediction=prediction, point=point, error=error))
    sweep.outcome = _outcome([point]) if sweep.outcome == "completed" else sweep.outcome
    missed = (point.peak_bytes or 0) - predicted > max(LARGE_MISS, LARGE_MISS_SHARE * predicted)
    if missed and (point.measured or point.bounded) and sweep.memory == "host" and allocator.can_be_tried(sweep.record):
        again = runner.with_env(allocator.SETTING).run_one(knobs, "retest ")
        verification.retest = _point(knobs, again, sweep.memory)
