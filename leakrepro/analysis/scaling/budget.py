"""Predict the largest size that needs no more than a budget."""

import math
from collections.abc import Callable
from typing import NamedTuple

from leakrepro.analysis.refusal import Refusal
from leakrepro.analysis.scaling.forecast import LEAST_MARGIN, MAX_REACH, Forecast
from leakrepro.record.sweep import Budget, Knobs, Number, spell

FLOAT_STEP = 1.02  # the next value of a float knob, whose answer has three digits


class Span(NamedTuple):
    """The values of the first knob that are worth considering. Both have the knob's type."""

    start: Number
    end: Number
    is_declared: bool = False  # The knob itself allows no more than `end`.


def span_of(values: list[Number], low: float | None, high: float | None) -> Span:
    """Go below the swept values only down to 1, unless the knob says that less makes sense."""
    kind, reach = type(values[0]), MAX_REACH * max(map(abs, values))
    start = min(values[0], 1) if low is None else math.ceil(low) if kind is int else low
    is_declared = high is not None and high <= reach
    return Span(kind(start), kind(reach if high is None else min(high, reach)), is_declared)


def crossing(forecast: Forecast, size: float, rest: Knobs, span: Span) -> Number:
    """Where the estimate passes `size`, however unsure it is."""
    name = forecast.names[0]

    def is_under(value: Number) -> bool:
        return forecast.estimate({name: value, **rest}).value - forecast.file_bytes <= size

    return _largest_where(is_under, span.start, span.end)


def past_the_heap(forecast: Forecast, size: float, rest: Knobs, span: Span) -> Number | None:
    """The smallest value whose temporaries are too large for malloc's heap, if it may need less than `size`.

    The heap's free space vanishes there, so this value can fit where smaller ones do not.
    """
    name = forecast.names[0]
    start = forecast.largest_value(name)
    start = start + 1 if isinstance(start, int) else start * FLOAT_STEP
    if not forecast.is_in_heap({name: start, **rest}):
        return None
    last = _largest_where(lambda value: forecast.is_in_heap({name: value, **rest}), start, span.end)
    value = last + 1 if isinstance(last, int) else last * FLOAT_STEP
    may_fit = value <= span.end and forecast.estimate({name: value, **rest}).low - forecast.file_bytes <= size
    return value if may_fit else None


def predict_budget(forecast: Forecast, budget: int, rest: Knobs, span: Span) -> Budget:
    """How far the first knob can go, with any second one at its value in `rest`. Raises Refusal if nothing fits."""
    name, *others = forecast.names
    allowed = budget + forecast.file_bytes

    def largest(rest: Knobs, cautious: bool = False) -> Knobs | None:
        def fits(value: Number) -> bool:
            try:
                found = forecast.predict({name: value, **rest})
            except Refusal:
                return False
            return (found.high_bytes or 0 if cautious else (1 + LEAST_MARGIN) * (found.peak_bytes or 0)) <= allowed

        # The range widens away from the points, so what fits is sought outward from one of them.
        values = sorted({span.start, *(point.knobs[name] for point in forecast.measured)}, reverse=True)
        known = next(filter(fits, values), None)
        return None if known is None else {name: _largest_where(fits, known, span.end), **rest}

    found = largest(rest)
    prediction = forecast.predict(found or {name: span.start, **rest})
    if found is None:
        need = (prediction.peak_bytes or 0) - forecast.file_bytes
        raise Refusal("none-predicted", point=spell(prediction.knobs), peak_bytes=need)
    value = found[name]
    above = forecast.estimate(found | {name: value + 1 if isinstance(value, int) else value * FLOAT_STEP})
    is_full = (1 + LEAST_MARGIN) * above.value > allowed
    swept = [{other: at} for other in others for at in sorted({point.knobs[other] for point in forecast.measured})]
    return Budget(
        bytes=budget,
        status="predicted",
        largest=found,
        prediction=prediction,
        cautious=largest(rest, cautious=True),
        limited_by="knob" if span.is_declared and value == span.end else "budget" if is_full else "evidence",
        alternatives=[knobs for knobs in map(largest, swept) if knobs],
    )


def _largest_where(holds: Callable[[Number], bool], good: Number, end: Number) -> Number:
    """Bisect between `good` and `end`."""
    if end <= good or holds(end):
        return max(good, end)
    known, bad = good, end
    for _ in range(40):
        middle = (good + bad) // 2 if isinstance(good, int) else (good + bad) / 2
        if middle == good:
            break
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return max(known, rounded_down(good, type(known)))


def rounded_down(value: float, kind: type[Number]) -> Number:
    """A value that a knob of that type can take. A float keeps three digits."""
    if kind is int or value == 0:
        return kind(math.floor(value))
    digits = 2 - math.floor(math.log10(abs(value)))
    return round(math.floor(value * 10.0**digits) / 10.0**digits, digits)
