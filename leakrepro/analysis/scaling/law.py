"""Find the simplest formula that describes how a size follows one or two knobs."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from leakrepro.analysis.refusal import Refusal
from leakrepro.analysis.scaling.projection import MIN_VALUES, Sizes, noise_of
from leakrepro.record.sweep import Law, Term
from leakrepro.units import MIB

Array = NDArray[np.float64]
Powers = tuple[int, ...]  # one for each knob

# A fit is poor if its held-out error is above both these shares: of the rise across the points, and of their level.
POOR_OF_RISE = 0.1
POOR_OF_LEVEL = 0.02
# A line that starts flat, under the peak of start-up, looks roughly like a parabola, so a square has to fit better.
POOR_SQUARE = 0.02
SQUARE_NOISE = 5  # times the noise; a square that misses by less is as good as any law can be
AS_GOOD = 1.5  # times the best held-out error; so few points cannot rank laws that are closer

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


class _Fit:
    """Least squares for a constant and some terms."""

    def __init__(self, terms: Sequence[Powers], places: Array, sizes: Array) -> None:
        self.terms = list(terms)
        self._powers = np.array([(0,) * places.shape[1], *terms])
        raw = np.prod(places[:, None, :] ** self._powers, axis=2)
        scale = np.maximum(np.abs(raw).max(axis=0), 1e-100)
        freedom = len(sizes) - len(self._powers)
        self.determined = np.linalg.matrix_rank(raw / scale, tol=1e-12) == len(self._powers)
        self.coefficients = np.linalg.pinv(raw / scale) @ sizes / scale
        misses = raw @ self.coefficients - sizes
        self.scatter = math.sqrt(misses @ misses / freedom) if freedom > 0 else 0.0

    def at(self, place: Array) -> float:
        return float(np.prod(place**self._powers, axis=1) @ self.coefficients)


def fit_law(names: Sequence[str], sizes: Sizes, references: Sequence[int | None] = ()) -> Law:
    """The law that best predicts each size from the others. Raises Refusal if none does.

    `references` has the scenario's reference size at each place.
    """
    places, values = np.array(list(sizes), dtype=float), np.array(list(sizes.values()), dtype=float)
    error, fit = _choose(places, values, noise_of(sizes))
    base, *factors = map(float, fit.coefficients)
    return Law(
        name=_shape(fit.terms),
        base_bytes=base,
        terms=[
            Term(bytes=factor, powers={name: power for name, power in zip(names, term, strict=True) if power})
            for factor, term in zip(factors, fit.terms, strict=True)
        ],
        held_out_error_bytes=error,
        times_reference=_times_reference(references, values) if fit.terms else None,
    )


def _shape(terms: Sequence[Powers]) -> Literal["constant", "linear", "product", "quadratic"]:
    if any(2 in term for term in terms):
        return "quadratic"
    if any(sum(term) > 1 for term in terms):
        return "product"
    return "linear" if terms else "constant"


def _choose(places: Array, sizes: Array, noise: float) -> tuple[float, _Fit]:
    tolerance = max(POOR_OF_RISE * float(np.ptp(sizes)), POOR_OF_LEVEL * sizes.mean(), MIB)
    signed = bool((places < 0).any())  # With negative knobs, only straight lines keep rising.
    laws = [terms for terms in _LAWS[places.shape[1]] if not signed or all(sum(term) == 1 for term in terms)]
    fits = [_Fit(terms, places, sizes) for terms in laws]
    scored = [(_held_out_error(fit.terms, places, sizes), fit) for fit in fits if (fit.coefficients[1:] > 0).all()]
    best = min(error for error, _ in scored)
    if best > tolerance:
        raise Refusal("poor-fit", miss_bytes=best, allowed_bytes=tolerance)
    good = [(error, fit) for error, fit in scored if error <= min(tolerance, AS_GOOD * best + 2 * noise)]
    # Choose the simplest of the laws that do about as well as the best.
    error, fit = min(good, key=lambda pair: (len(pair[1].terms), sum(map(sum, pair[1].terms)), pair[0]))
    if _shape(fit.terms) == "quadratic" and error > max(POOR_SQUARE * np.ptp(sizes), SQUARE_NOISE * noise):
        raise Refusal("unknown-bend")
    return error, fit


def _held_out_error(terms: Sequence[Powers], places: Array, sizes: Array) -> float:
    """The error in predicting each value of each knob from the other values, as a real prediction has to."""
    misses = []
    for column in places.T:
        for value in np.unique(column):
            out = column == value
            fit = _Fit(terms, places[~out], sizes[~out])
            if not fit.determined:
                return math.inf
            misses += [fit.at(place) - size for place, size in zip(places[out], sizes[out], strict=True)]
    return math.sqrt(np.mean(np.square(misses)))


def _times_reference(references: Sequence[int | None], sizes: Array) -> float | None:
    """The rise for each byte of the reference size, if that size alone accounts for the rise."""
    if None in references or len(set(references)) < MIN_VALUES:
        return None
    fit = _Fit([(1,)], np.array(references, dtype=float)[:, None], sizes)
    explains = fit.scatter <= POOR_OF_RISE / 2 * np.ptp(sizes) and fit.coefficients[1] > 0
    return float(fit.coefficients[1]) if explains else None
