"""Run a workload at several sizes, and predict others."""

import logging
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro import __version__
from leakrepro.analysis import allocator
from leakrepro.analysis.refusal import Refusal
from leakrepro.analysis.scaling import MIN_VALUES, Scaling, Span, fit_budget, predict, still_rising
from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.experiments.cache import RunCache
from leakrepro.experiments.grid import Grid, places
from leakrepro.messages import sweep as words
from leakrepro.record import layers
from leakrepro.record.model import FORMAT, MEASURED_OUTCOMES, Outcome, Record
from leakrepro.record.sweep import Budget, Knobs, Memory, Point, Prediction, Sweep, Verification, spell
from leakrepro.runner import machine
from leakrepro.units import MIB, format_size, plural
from leakrepro.workload.base import Workload
from leakrepro.workload.options import Options

log = logging.getLogger(__name__)

# A real run that exceeds its prediction by both of these margins is run once more, to find out why.
LARGE_MISS_SHARE = 0.1
LARGE_MISS = 16 * MIB
# The steps to try, until memory stops rising. Training peaks once the optimizer has its state, in the first few steps,
# and 20 are enough for a verdict. The longer runs are for buffers and caches that fill slowly.
LENGTHS = (20, 80, 320)
LEAST_SAVING = 4  # a workload with its own number of steps is shortened only to a quarter or less


class Questions(NamedTuple):
    targets: Sequence[Knobs] = ()
    budget: int | None = None
    verify: bool = False


def usual_values(workload: Workload, grid: Grid) -> Knobs:
    """Return the value of each swept knob to use when a question does not name that knob."""
    values = {name: workload.knobs[name].check(workload.values[name]) for name in grid}
    return {name: value for name, value in values.items() if not isinstance(value, str)}


class _Points:
    """Runs the workload at given sizes, always for the same number of steps."""

    def __init__(self, workload: Workload, options: Options, cache: RunCache) -> None:
        self.workload, self.options, self.cache = workload, options, cache
        self.records: dict[str, Record] = {}

    def measure(self, wanted: Sequence[Knobs]) -> None:
        """Run every point.

        Unless the options set the steps, all the points start again with more steps whenever one has not reached its
        peak.
        """
        own = self.workload.steps
        if self.options.steps:
            lengths = [self.options.steps]
        else:
            lengths = [steps for steps in LENGTHS if own is None or LEAST_SAVING * steps <= own]
            if own:
                lengths.append(own)
        for steps in lengths:
            self.options, self.records, self.cache.resumed = replace(self.options, steps=steps), {}, 0
            for place, record in self._run_all(wanted):
                self.records[spell(place)] = record
                if steps != lengths[-1] and still_rising(record):
                    log.info("Memory may still be rising after %s steps, so every point runs for longer.", steps)
                    break
            else:
                return

    def _run_all(self, wanted: Sequence[Knobs], purpose: str = "") -> Iterator[tuple[Knobs, Record]]:
        """Yield each point with its record, and a second time if its saved run proves stale.

        It raises KeyboardInterrupt if a run is interrupted.
        """
        found = (
            (place, self.cache.recall(self.workload.with_values(place), self.options, purpose)) for place in wanted
        )
        recalled = [(place, record) for place, record in found if record]
        yield from recalled
        waiting = [place for place in wanted if place not in (known for known, _ in recalled)]
        while waiting:
            place = waiting.pop(0)
            count = f"{purpose} {len(wanted) - len(waiting)}/{len(wanted)}".strip()
            record = self.cache.run(self.workload.with_values(place), self.options, spell(place), count, purpose)
            yield place, record
            if record.outcome == "interrupted":
                raise KeyboardInterrupt
            if record.packages and any(old.packages != record.packages for _, old in recalled):
                waiting += [known for known, _ in recalled]
                self.cache.resumed -= len(recalled)
                recalled = []

    def run_one(self, place: Knobs, purpose: str, env: dict[str, str]) -> Record:
        points = _Points(self.workload, replace(self.options, env=self.options.env | env), self.cache)
        *_, (_, record) = points._run_all([place], purpose)
        return record


def run_sweep(
    workload: Workload,
    options: Options,
    cache: RunCache,
    grid: Grid,
    questions: Questions,
    memory: Memory | None = None,
) -> Sweep:
    """Run the grid and answer the questions.

    Without `memory`, it fits the GPU's peak if the workload used one. With `options.explain`, it fits only the live
    tensors.
    """
    _require_answerable(grid, questions)
    runner = _Points(workload, options, cache)
    interrupted = False
    try:
        runner.measure(places(grid))
    except KeyboardInterrupt:
        if not runner.records:
            raise
        interrupted = True
    records = runner.records
    memory = memory or ("gpu" if any(record.settings.device == "gpu" for record in records.values()) else "host")
    points = [_point(place, records[spell(place)], memory) for place in places(grid) if spell(place) in records]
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
        record=records[spell(largest.knobs)],
    )
    steps = runner.options.steps or 0
    if steps not in (options.steps, workload.steps) and sweep.record.steps >= steps:
        sweep.steps_note = words.steps_note(steps, any(map(still_rising, records.values())))
    _answer(sweep, questions, workload)
    if questions.verify and not interrupted:
        _verify(sweep, runner)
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


def _point(knobs: Knobs, record: Record, memory: Memory) -> Point:
    peak, rest = record.gpu_peak_bytes if memory == "gpu" else record.peak_bytes, None
    if record.settings.explain:
        found = record.peak_breakdown
        is_known = found is not None and (found.device == "gpu") == (memory == "gpu")
        peak, rest = (found.tensor_bytes, found.bytes - found.tensor_bytes) if found and is_known else (None, None)
    return Point(
        knobs=knobs,
        outcome=record.outcome,
        label=record.verdict.label,
        only_descriptors=bool(record.verdict.only_other_leak and record.verdict.descriptors),
        only_threads=bool(record.verdict.only_other_leak and record.verdict.threads),
        peak_bytes=peak,
        rest_bytes=rest,
        reference_bytes=record.reference.bytes if record.reference and record.reference.bytes >= 0 else None,
        heap_free_bytes=round(max(free)) if (free := record.samples.readings(layers.HEAP_FREE)[1]) else None,
        ending=record.ending,
    )


def _outcome(points: Sequence[Point]) -> Outcome:
    return next((point.outcome for point in points if point.outcome not in MEASURED_OUTCOMES), "completed")


def _answer(sweep: Sweep, questions: Questions, workload: Workload) -> None:
    try:
        if sweep.outcome == "interrupted":
            raise Refusal("interrupted")
        if any(point.outcome == "completed" and not point.measured for point in sweep.points):
            raise Refusal("no-tensors") if sweep.tensors_only else Refusal("no-peak", memory=sweep.memory)
        scaling = Scaling(list(sweep.grid), sweep.points)
    except Refusal as refusal:
        sweep.refusal = words.why_refused(refusal)
        sweep.predictions = [Prediction(knobs=target, refusal=sweep.refusal) for target in questions.targets]
        sweep.budget = None if questions.budget is None else Budget(bytes=questions.budget, refusal=sweep.refusal)
        return
    sweep.law = scaling.law()
    sweep.predictions = [prediction_for(scaling, target) for target in questions.targets]
    if questions.budget is not None:
        knob = workload.knobs[scaling.names[0]]
        held = questions.targets[0] if questions.targets else usual_values(workload, sweep.grid)
        sweep.budget = budget_for(scaling, questions.budget, held, Span(knob.low, knob.high))


def prediction_for(scaling: Scaling, knobs: Knobs) -> Prediction:
    try:
        return predict(scaling, knobs)
    except Refusal as refusal:
        return Prediction(knobs=knobs, refusal=words.why_refused(refusal))


def budget_for(scaling: Scaling, size: int, held: Knobs, span: Span) -> Budget:
    try:
        return fit_budget(scaling, size, held, span)
    except Refusal as refusal:
        return Budget(bytes=size, refusal=words.why_refused(refusal))


def _verify(sweep: Sweep, runner: _Points) -> None:
    """Run the predicted sizes. With a budget, it runs only the largest that fits, since the others may not fit."""
    wanted = sweep.predictions if sweep.budget is None else [sweep.budget.prediction]
    limit = runner.workload.memory_limit or machine.default_memory_limit()
    rest = max(point.rest_bytes or 0 for point in sweep.points)
    for prediction in wanted:
        if prediction is None or prediction.peak_bytes is None:
            continue
        if sweep.memory == "host" and prediction.peak_bytes + rest > limit:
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


def _verify_one(sweep: Sweep, runner: _Points, prediction: Prediction) -> None:
    knobs, predicted = prediction.knobs, prediction.peak_bytes or 0
    record = runner.run_one(knobs, "verify", {})
    point = _point(knobs, record, sweep.memory)
    error = predicted / point.peak_bytes - 1 if point.measured and point.peak_bytes else None
    sweep.verifications.append(verification := Verification(prediction=prediction, point=point, error=error))
    sweep.outcome = _outcome([point]) if sweep.outcome == "completed" else sweep.outcome
    missed = (point.peak_bytes or 0) - predicted > max(LARGE_MISS, LARGE_MISS_SHARE * predicted)
    includes_heap = sweep.memory == "host" and not sweep.tensors_only
    if missed and (point.measured or point.bounded) and includes_heap and allocator.can_be_tried(sweep.record):
        again = runner.run_one(knobs, "retest", allocator.SETTING)
        verification.retest = _point(knobs, again, sweep.memory)
