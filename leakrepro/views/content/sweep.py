"""A sweep, as any format can draw it."""

import math
from collections.abc import Iterable

from leakrepro.messages.sweep import counting_note, need
from leakrepro.record.sweep import Knobs, Law, Point, Prediction, Sweep, Trial, spell
from leakrepro.units import format_size, plural
from leakrepro.views.content import summary
from leakrepro.views.content.result import Figure, Result, Series

_LINE_POINTS = 40
_MOST_LINES = 4


def sweep_result(sweep: Sweep) -> Result:
    rows = [_point_row(sweep, point, "") for point in sweep.points]
    rows += [_prediction_row(sweep, prediction) for prediction in _predictions(sweep)]
    rows += [_trial_row(sweep, trial) for trial in _trials(sweep)]
    for verification in [] if _trials(sweep) else sweep.verifications:
        rows.append(_point_row(sweep, verification.point, ", to verify"))
        if verification.retest:
            rows.append(_point_row(sweep, verification.retest, ", with malloc's threshold fixed"))
    peak = "GPU peak" if sweep.memory == "gpu" else "Peak"
    if sweep.tensors_only:
        peak = "Live tensors"
    return Result(
        document=sweep,
        title=f"Sweep of {sweep.title} over {' and '.join(sweep.grid)}",
        figures=[_figure(sweep)],
        headings=[*sweep.grid, peak, "Range", "Result"],
        rows=rows,
        facts=[row for row in _facts(sweep) if row[1]],
        conclusion=sweep.conclusion,
        command=sweep.command,
        records=[sweep.record],
    )


def _predictions(sweep: Sweep) -> list[Prediction]:
    largest = sweep.budget.prediction if sweep.budget and sweep.budget.status == "predicted" else None
    return sweep.predictions + ([largest] if largest and largest not in sweep.predictions else [])


def _trials(sweep: Sweep) -> list[Trial]:
    return sweep.budget.trials if sweep.budget else []


def _values(sweep: Sweep, knobs: Knobs) -> list[str]:
    return [spell({name: knobs[name]}).removeprefix(f"{name}=") for name in sweep.grid]


def _point_row(sweep: Sweep, point: Point, purpose: str) -> list[str]:
    if point.peak_bytes is None:
        peak = "-"
    else:
        peak = format_size(point.peak_bytes) if point.measured else f"at least {format_size(point.peak_bytes)}"
    ending = "leak" if point.label == "leak" else "measured"
    result = ending if point.outcome == "completed" else point.outcome.replace("-", " ")
    rest = "" if point.rest_bytes is None else f"; the rest {format_size(point.rest_bytes)}"
    return [*_values(sweep, point.knobs), peak, "", result + purpose + rest]


def _trial_row(sweep: Sweep, trial: Trial) -> list[str]:
    results = {"ran": f"took {need(trial.point)} of the budget", "over": "over the budget", "failed": "failed"}
    return [*_point_row(sweep, trial.point, "")[:-1], results[trial.result]]


def _prediction_row(sweep: Sweep, prediction: Prediction) -> list[str]:
    if prediction.peak_bytes is None:
        return [*_values(sweep, prediction.knobs), "-", "", "not predicted"]
    span = f"{format_size(prediction.low_bytes or 0)} to {format_size(prediction.high_bytes or 0)}"
    return [*_values(sweep, prediction.knobs), format_size(prediction.peak_bytes), span, "predicted"]


def _facts(sweep: Sweep) -> list[tuple[str, str]]:
    record, measured = sweep.record, plural(sum(point.measured for point in sweep.points), "point")
    fit = (
        sweep.law and f"{sweep.law.name}, from {measured}; held-out error {format_size(sweep.law.held_out_error_bytes)}"
    )
    length = plural(record.steps, "step") if record.steps else "no steps found"
    return [
        ("Each run", f"{length}, {summary.setup(record)}"),
        ("Steps", sweep.steps_note),
        ("Fit", fit or ""),
        ("Budget", counting_note(sweep)),
        ("Also predicted", "; ".join(map(spell, sweep.budget.alternatives if sweep.budget else []))),
        ("Warning", "\n".join(sweep.warnings)),
    ]


def _figure(sweep: Sweep) -> Figure:
    """Plot the peak against the product of the knobs if that is the whole law, and otherwise against the first knob."""
    law, (first, *others) = sweep.law, sweep.grid
    by_product = law is not None and law.name == "product" and len(law.terms) == 1
    across = list(sweep.grid) if by_product else [first]

    def position(knobs: Knobs) -> float:
        return math.prod(knobs[name] for name in across)

    def dots(name: str, items: Iterable[Point | Prediction]) -> Series:
        drawn = [(position(item.knobs), item.peak_bytes) for item in items if item.peak_bytes is not None]
        return Series(name, [x for x, _ in drawn], [y for _, y in drawn], "points")

    predictions = [prediction for prediction in _predictions(sweep) if prediction.peak_bytes is not None]
    ranges = [(prediction.low_bytes or 0, prediction.high_bytes or 0) for prediction in predictions]
    tried = [trial.point for trial in _trials(sweep)] or [verification.point for verification in sweep.verifications]
    series = [
        dots("measured", (point for point in sweep.points if point.measured)),
        dots("verified", (point for point in tried if point.measured)),
        dots("predicted", predictions)._replace(ranges=ranges),
        dots("out of memory (at least)", (point for point in (*sweep.points, *tried) if point.bounded)),
    ]
    span = [x for drawn in series for x in drawn.x]
    if law and span and (by_product or not others):
        series.append(_line("law", law, first, dict.fromkeys(others, 1), min(span), max(span)))
    elif law and span:
        shown = [prediction.knobs for prediction in predictions] + [point.knobs for point in reversed(sweep.points)]
        for value in sorted(list(dict.fromkeys(knobs[others[0]] for knobs in shown))[:_MOST_LINES]):
            held = {others[0]: value}
            series.append(_line(f"law at {spell(held)}", law, first, held, min(span), max(span)))
    if sweep.budget and span and sweep.budget.limited_by in ("budget", "spread"):
        files = max(point.file_bytes for point in sweep.points)
        name = "budget and mapped files" if files else "budget"
        series.append(Series(name, [min(span), max(span)], [sweep.budget.bytes + files] * 2))
    whole = "Peak GPU memory" if sweep.memory == "gpu" else "Peak resident memory"
    title = "Peak of live tensors" if sweep.tensors_only else whole
    return Figure(title, " x ".join(across), [drawn for drawn in series if drawn.x])


def _line(name: str, law: Law, knob: str, held: Knobs, start: float, end: float) -> Series:
    x = [start + (end - start) * index / _LINE_POINTS for index in range(_LINE_POINTS + 1)]
    return Series(name, x, [max(0, law.at({knob: at, **held})) for at in x])
