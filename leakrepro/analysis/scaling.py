"""Find the law by which a peak follows one or two knobs, and predict from it."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leakrepro.analysis.refusal import Refusal
from leakrepro.analysis.spread import t95
from leakrepro.record import layers
from leakrepro.record.model import Record
from leakrepro.record.sweep import Budget, Knobs, Law, Number, Point, Prediction, Term, spell
from leakrepro.units import KIB, MIB

Array = NDArray[np.float64]
Powers = tuple[int, ...]  # one for each knob

MIN_VALUES = 3  # two fix a line, and the third tests it
# Peaks of identical runs differ by at least this much, however well a few points happen to line up.
LEAST_NOISE = 100 * KIB
LEAST_NOISE_SHARE = 0.001
LEAST_MARGIN = 0.01  # of a prediction, since a larger run varies by more than the points do
BEND_MARGIN = 2.5  # standard errors; enough for the ranges to cover 90% of simulated runs
# A fit is poor if its held-out error is above both these shares: of the rise across the points, and of their level.
POOR_OF_RISE = 0.1
POOR_OF_LEVEL = 0.02
# A line that starts flat, under the peak of start-up, looks roughly like a parabola, so a square has to fit better.
POOR_SQUARE = 0.02
SQUARE_NOISE = 5  # times the noise; a square that misses by less is as good as any law can be
AS_GOOD = 1.5  # times the best held-out error; so few points cannot rank laws that are closer
MAX_REACH = 100  # times the largest value that was measured; further out, other terms decide the peak
WIDEST = 2  # the top of a range against the prediction; a wider range is of no use for planning
FLOAT_STEP = 1.02  # the next value of a float knob, whose answer has three digits
# A run has reached its peak if its second half adds less than both. Less would not move a prediction by 5%.
SETTLED_SHARE = 0.005
SETTLED_BYTES = MIB

_X, _Y, _XY, _XX, _YY, _XXY, _XYY = (1, 0), (0, 1), (1, 1), (2, 0), (0, 2), (2, 1), (1, 2)
_LAWS: dict[int, list[Sequence[Powers]]] = {
    1: [[], [(1,)], [(2,)], [(1,), (2,)]],
    2: [
        [],
        *([term] for term in (_X, _Y, _XY, _XX, _YY, _XXY, _XYY)),
        *([_X, _Y], [_X, _XY], [_Y, _XY], [_X, _Y, _XY]),
        *([_XX, _Y], [_X, _YY], [_X, _XX], [_Y, _YY], [_XX, _XY], [_YY, _XY], [_XY, _XXY], [_XY, _XYY]),
    ],
}


class Estimate(NamedTuple):
    value: float
    margin: float  # at 95%, if the law is exactly right
    low: float
    high: float  # `low` and `high` also allow for a bend that the points cannot rule out.


class _Fit:
    """Least squares for a constant and some terms."""

    def __init__(self, terms: Sequence[Powers], places: Array, peaks: Array) -> None:
        self.terms = list(terms)
        self._powers = np.array([(0,) * places.shape[1], *terms])
        raw = np.prod(places[:, None, :] ** self._powers, axis=2)
        self._scale = np.maximum(np.abs(raw).max(axis=0), 1e-100)
        design = raw / self._scale
        self.freedom = len(peaks) - len(self._powers)
        self.determined = np.linalg.matrix_rank(design, tol=1e-12) == len(self._powers)
        self._inverse = np.linalg.pinv(design)
        self._peaks = peaks
        self.coefficients = self._inverse @ peaks / self._scale
        misses = raw @ self.coefficients - peaks
        self.scatter = math.sqrt(misses @ misses / self.freedom) if self.freedom > 0 else 0.0

    def at(self, place: Array) -> tuple[float, float]:
        """The fitted value at that place, and its error as a multiple of the noise of one run."""
        weights = (np.prod(place**self._powers, axis=1) / self._scale) @ self._inverse
        return float(weights @ self._peaks), math.sqrt(1 + weights @ weights)


def _squared(terms: Sequence[Powers]) -> bool:
    return any(2 in term for term in terms)


class Scaling:
    """The law that best predicts the points. Raises Refusal if there are too few points, or no law predicts them."""

    def __init__(self, names: Sequence[str], points: Sequence[Point]) -> None:
        self.names = list(names)
        self.measured = [point for point in points if point.measured]
        self._bounds = [point for point in points if point.bounded]
        for name in names:
            if (count := len({point.knobs[name] for point in self.measured})) < MIN_VALUES:
                reason = "few-fit-in-memory" if self._bounds else "few-values"
                raise Refusal(reason, needed=MIN_VALUES, knob=name, count=count)
        self._places = np.array([self._place(point.knobs) for point in self.measured])
        self._peaks = np.array([point.peak_bytes for point in self.measured], dtype=float)
        self._noise = max(LEAST_NOISE, LEAST_NOISE_SHARE * self._peaks.mean())
        self._tolerance = max(POOR_OF_RISE * float(np.ptp(self._peaks)), POOR_OF_LEVEL * self._peaks.mean(), MIB)
        self._error, self._fit = self._choose()
        self._bends = self._fit_bends()

    def _place(self, knobs: Knobs) -> Array:
        return np.array([knobs[name] for name in self.names], dtype=float)

    def _choose(self) -> tuple[float, _Fit]:
        signed = bool((self._places < 0).any())  # With negative knobs, only straight lines keep rising.
        laws = [terms for terms in _LAWS[len(self.names)] if not signed or all(sum(term) == 1 for term in terms)]
        fits = [_Fit(terms, self._places, self._peaks) for terms in laws]
        scored = [(self._held_out_error(fit.terms), fit) for fit in fits if (fit.coefficients[1:] > 0).all()]
        best = min(error for error, _ in scored)
        if best > self._tolerance:
            raise Refusal("poor-fit", miss_bytes=best, allowed_bytes=self._tolerance)
        good = [
            (error, fit) for error, fit in scored if error <= min(self._tolerance, AS_GOOD * best + 2 * self._noise)
        ]
        possible = [(error, fit) for error, fit in good if not self._contradiction(fit)]
        if not possible:
            point = self._contradiction(min(good, key=lambda pair: pair[0])[1])[0]
            raise Refusal("contradicted", point=spell(point.knobs), peak_bytes=point.peak_bytes or 0)
        # Choose the simplest of the laws that do about as well as the best.
        error, fit = min(possible, key=lambda pair: (len(pair[1].terms), sum(map(sum, pair[1].terms)), pair[0]))
        if _squared(fit.terms) and error > max(POOR_SQUARE * np.ptp(self._peaks), SQUARE_NOISE * self._noise):
            raise Refusal("unknown-bend")
        return error, fit

    def _held_out_error(self, terms: Sequence[Powers]) -> float:
        """The error in predicting each value of each knob from the other values, as a real prediction has to."""
        misses = []
        for column in self._places.T:
            for value in np.unique(column):
                out = column == value
                fit = _Fit(terms, self._places[~out], self._peaks[~out])
                if not fit.determined:
                    return math.inf
                misses += [
                    fit.at(place)[0] - peak for place, peak in zip(self._places[out], self._peaks[out], strict=True)
                ]
        return math.sqrt(np.mean(np.square(misses)))

    def _contradiction(self, fit: _Fit) -> list[Point]:
        """The points that were already above this law when they ran out of memory."""

        def allowed(point: Point) -> float:
            value, margin = self._interval(fit, self._place(point.knobs))
            return value + max(margin, self._tolerance)

        return [point for point in self._bounds if (point.peak_bytes or 0) > allowed(point)]

    def _interval(self, fit: _Fit, place: Array) -> tuple[float, float]:
        value, leverage = fit.at(place)
        spread = max(t95(max(1, fit.freedom)) * fit.scatter, 2 * self._noise)
        in_proportion = max(LEAST_MARGIN, 2 * fit.scatter / self._peaks.mean())  # larger runs vary by more
        return value, math.hypot(spread * leverage, in_proportion * value)

    def _fit_bends(self) -> list[_Fit]:
        """Fit the law with one more term, a power above or below one that it has. Small runs hide such terms."""
        terms = [np.array(term) for term in [(0,) * len(self.names), *self._fit.terms]]
        steps = np.eye(len(self.names), dtype=int)
        near = {tuple(map(int, term + sign * step)) for term in terms for step in steps for sign in (1, -1)}
        extras = sorted(extra for extra in near if min(extra) >= 0 and any(extra) and extra not in self._fit.terms)
        bends = (_Fit([*self._fit.terms, extra], self._places, self._peaks) for extra in extras)
        return [bend for bend in bends if bend.determined]

    def estimate(self, knobs: Knobs) -> Estimate:
        place = self._place(knobs)
        value, margin = self._interval(self._fit, place)
        low, high = value - margin, value + margin
        for bend in self._bends:
            bent, leverage = bend.at(place)
            noise = max(self._noise, bend.scatter if bend.freedom else self._fit.scatter)
            # Only upward: memory has terms of a higher power far more often than a ceiling.
            low, high = min(low, bent), max(high, bent + BEND_MARGIN * noise * leverage)
        # A larger size needs no less than a smaller one.
        smaller = [self._interval(self._fit, other) for other in self._places if (other <= place).all()]
        passed = [point.peak_bytes or 0 for point in self._bounds if (self._place(point.knobs) <= place).all()]
        value = max([value, *passed])
        low = max([low, 0, *passed, *(level - doubt for level, doubt in smaller)])
        return Estimate(value, margin, min(value, low), max(high, value + margin))

    def law(self) -> Law:
        base, *sizes = map(float, self._fit.coefficients)
        terms = self._fit.terms
        shape: Literal["constant", "linear", "product", "quadratic"]
        if _squared(terms):
            shape = "quadratic"
        elif any(sum(term) > 1 for term in terms):
            shape = "product"
        else:
            shape = "linear" if terms else "constant"
        return Law(
            name=shape,
            base_bytes=base,
            terms=[
                Term(bytes=size, powers={name: power for name, power in zip(self.names, term, strict=True) if power})
                for size, term in zip(sizes, terms, strict=True)
            ],
            held_out_error_bytes=self._error,
            times_reference=self._times_reference() if terms else None,
        )

    def _times_reference(self) -> float | None:
        """The peak's rise for each byte of the reference size, if that size alone accounts for the peaks."""
        sizes = [point.reference_bytes for point in self.measured]
        if None in sizes or len(set(sizes)) < MIN_VALUES:
            return None
        fit = _Fit([(1,)], np.array(sizes, dtype=float)[:, None], self._peaks)
        explains = fit.scatter <= POOR_OF_RISE / 2 * np.ptp(self._peaks) and fit.coefficients[1] > 0
        return float(fit.coefficients[1]) if explains else None


class Span(NamedTuple):
    """The values that a knob may take, where it declares them."""

    low: float | None = None
    high: float | None = None


def predict(scaling: Scaling, knobs: Knobs) -> Prediction:
    """The predicted peak with its range. Raises Refusal if the points say too little about that size."""
    if refusal := _too_far(scaling, knobs):
        raise refusal
    value, _, low, high = map(round, scaling.estimate(knobs))
    return Prediction(knobs=knobs, peak_bytes=value, low_bytes=low, high_bytes=high)


def _too_far(scaling: Scaling, knobs: Knobs) -> Refusal | None:
    for name, size in knobs.items():
        if abs(size) > _reach(scaling, name):
            return Refusal("too-far", reach=MAX_REACH, knob=name)
    value, _, low, high = scaling.estimate(knobs)
    if value <= 0:
        return Refusal("below-zero")
    return Refusal("wide-range", low_bytes=low, high_bytes=high) if high > WIDEST * value else None


def _reach(scaling: Scaling, name: str) -> Number:
    return MAX_REACH * max(abs(point.knobs[name]) for point in scaling.measured)


def fit_budget(scaling: Scaling, budget: int, held: Knobs, span: Span) -> Budget:
    """How far the first knob can go, with any second one at its value in `held`. Raises Refusal if nothing fits."""
    name, *others = scaling.names
    values = sorted({point.knobs[name] for point in scaling.measured})
    kind = type(values[0])
    # Search below the measured points only down to 1, unless the knob says that less makes sense.
    start = min(values[0], 1)
    if span.low is not None:
        start = math.ceil(span.low) if kind is int else span.low
    end = kind(min(_reach(scaling, name), math.inf if span.high is None else span.high))

    def largest(rest: Knobs, cautious: bool = False) -> Knobs | None:
        def fits(value: Number) -> bool:
            knobs = {name: value, **rest}
            estimate = scaling.estimate(knobs)
            top = estimate.high if cautious else estimate.value + estimate.margin
            return top <= budget and (value <= values[-1] or not _too_far(scaling, knobs))

        seen = [
            point.knobs[name]
            for point in scaling.measured
            if rest.items() <= point.knobs.items() and (point.peak_bytes or 0) <= budget
        ]
        # The range widens away from the points, so what fits is sought outward from one of them.
        known = max(seen) if seen else next((value for value in (values[0], kind(start)) if fits(value)), None)
        return None if known is None else {name: _largest_that_fits(fits, known, end), **rest}

    rest = {other: held[other] for other in others}
    found = largest(rest)
    prediction = predict(scaling, found or {name: kind(start), **rest})
    if found is None:
        raise Refusal("nothing-fits", point=spell(prediction.knobs), peak_bytes=prediction.peak_bytes)
    estimate = scaling.estimate(found | {name: found[name] + 1 if kind is int else found[name] * FLOAT_STEP})
    full = estimate.value + estimate.margin > budget and any(name in term.powers for term in scaling.law().terms)
    swept = [{other: value} for other in others for value in sorted({point.knobs[other] for point in scaling.measured})]
    return Budget(
        bytes=budget,
        largest=found,
        prediction=prediction,
        cautious=largest(rest, cautious=True),
        limited_by="knob" if found[name] == span.high else "budget" if full else "evidence",
        alternatives=[knobs for knobs in map(largest, swept) if knobs],
    )


def _largest_that_fits(fits: Callable[[Number], bool], good: Number, end: Number) -> Number:
    """Bisect between `good` and `end` for the largest value that fits. A float is rounded down to three digits."""
    if end <= good or fits(end):
        return max(good, end)
    known, bad = good, end
    for _ in range(80):
        middle = (good + bad) // 2 if isinstance(good, int) else (good + bad) / 2
        good, bad = (middle, bad) if middle == good or fits(middle) else (good, middle)
    if isinstance(good, int) or good == 0:
        return good
    digits = 2 - math.floor(math.log10(abs(good)))
    return max(known, round(math.floor(good * 10**digits) / 10**digits, digits))


def still_rising(record: Record) -> bool:
    """Whether more steps could raise the peak: its end is above all of its first half, or too brief to tell."""
    if record.outcome != "completed" or record.steps < (record.settings.steps or math.inf):
        return False
    curves = [record.samples.readings(layer) for layer in (layers.ANON, layers.GPU_ALLOCATED)]
    curves += [record.timeline.readings(layers.TREE)] if record.processes else []
    rises = []
    for steps, sizes in curves:
        first = [size for step, size in zip(steps, sizes, strict=True) if step <= record.steps / 2]
        second = sizes[len(first) :]
        if first and second:  # the median, because a reading on a timer can fall on a step's temporaries
            rises.append(statistics.median(second[len(second) // 2 :]) - max(first))
    return max(rises, default=math.inf) > max(SETTLED_BYTES, SETTLED_SHARE * (record.peak_bytes or 0))
