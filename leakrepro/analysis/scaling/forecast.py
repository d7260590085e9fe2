"""Predict the peak at a size that has not run, or refuse to.

The peak is the highest part of the step, with the free space in malloc's heap and what is outside the process's own
memory, such as libraries' code and workers. Without the recorder's moments, as on a GPU, the peak is the only part.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from leakrepro.analysis.refusal import Refusal
from leakrepro.analysis.scaling.law import fit_law
from leakrepro.analysis.scaling.parts import Part, Step
from leakrepro.analysis.scaling.points import Sample
from leakrepro.analysis.scaling.projection import (
    MIN_VALUES,
    STRAIGHT,
    Place,
    Range,
    Sizes,
    is_straight,
    last_row,
    noise_of,
    project,
)
from leakrepro.record.sweep import HiddenPart, Knobs, Law, Number, Point, Prediction, spell

ACCURACY = 0.1  # A prediction is refused unless it is this near to every peak in its range.
LEAST_MARGIN = 0.01  # of a prediction, since a larger run varies by more than the points do
MAX_REACH = 100  # times the largest value that was measured; further out, other terms decide the peak
USUAL_REACH = 4  # With no size in question, the law is that of the part that is highest at this multiple.
HEAP_WASTE = 2  # A heap that fragments can leave this many bytes unused for each that passes through it in a step.
_NOTHING = Range(0, 0, 0)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    part: Part  # the highest
    doubt: str  # the key of the refusal that names the widest share of the range


class _HeapGrowth(NamedTuple):
    bytes: float  # how many more pass through malloc's heap than at the largest point
    share: float | None  # of the rise of all temporaries; None if none is seen to rise


class Forecast:
    """Raises Refusal if there are too few points."""

    def __init__(self, names: Sequence[str], samples: Sequence[Sample]) -> None:
        self.names = list(names)
        self._samples = {self._place(sample.point.knobs): sample for sample in samples if sample.point.measured}
        self.measured = [sample.point for sample in self._samples.values()]
        self._bounds = [sample.point for sample in samples if sample.point.bounded]
        for name in names:
            if (count := len({point.knobs[name] for point in self.measured})) < MIN_VALUES:
                reason = "few-fit-in-memory" if self._bounds else "few-values"
                raise Refusal(reason, needed=MIN_VALUES, knob=name, count=count)
        self._last = max(self._samples)
        self.file_bytes = self._samples[self._last].point.file_bytes
        self._peaks = self._sizes(lambda sample: sample.point.peak_bytes or 0)
        self._step: Step | None = None
        self._whole = Part("", self._peaks, dict.fromkeys(self._peaks, 0), dict.fromkeys(self._peaks, 0))
        if all(sample.moments for sample in self._samples.values()):
            self._step = Step({place: sample.moments for place, sample in self._samples.items()})
            self._whole = self._step.whole
        self._squared = self._step.squared_bytes() if self._step else [0] * len(names)
        self._tolerance = STRAIGHT * noise_of(self._peaks)
        inside = self._whole.used, self._whole.free, self._whole.stray
        self._outside = {place: peak - sum(sizes[place] for sizes in inside) for place, peak in self._peaks.items()}
        self._parts = self._distinct_parts()
        self.require_agreement(self._bounds)

    def _place(self, knobs: Knobs) -> Place:
        return tuple(knobs[name] for name in self.names)

    def _sizes(self, read: Callable[[Sample], float]) -> Sizes:
        return {place: read(sample) for place, sample in self._samples.items()}

    def _project(self, sizes: Sizes, place: Place) -> Range:
        if (found := project(sizes, place, self._squared)) is None:
            raise Refusal("gaps", needed=MIN_VALUES)
        return found

    def _rise(self, sizes: Sizes, place: Place) -> float:
        return max(0, self._project(sizes, place).value - sizes[self._last])

    def _usual_target(self) -> Place:
        return tuple(USUAL_REACH * abs(value) or 1 for value in self._last)

    def _distinct_parts(self) -> list[Part]:
        """Leave out each part that is only a bent view of another: the same at the largest size, and higher below."""
        target, kept = self._usual_target(), list[Part]()
        parts = [*(self._step.parts if self._step else []), self._whole]
        for part in sorted(parts, key=lambda part: self._project(part.used, target).width):
            # Blocks of one size can be freed at another place in each run, by chance or by the cycle collector.
            is_erratic = part.is_fixed and not is_straight(part.used)
            if not is_erratic and not any(self._is_view_of(part, other) for other in kept):
                kept.append(part)
        return kept

    def _is_view_of(self, part: Part, other: Part) -> bool:
        tolerance = noise_of(self._whole.used) * 2
        if abs(part.used[self._last] - other.used[self._last]) > tolerance:
            return False
        return all(size >= other.used[place] - tolerance for place, size in part.used.items())

    def require_agreement(self, points: Sequence[Point]) -> None:
        """Raise Refusal if one of those runs took more than the points allow."""
        for point in points:
            peak, estimate = point.peak_bytes or 0, self._estimate(self._place(point.knobs))
            if peak > max(estimate.high, (1 + ACCURACY) * estimate.value):
                raise Refusal("contradicted", point=spell(point.knobs), peak_bytes=peak)

    def estimate(self, knobs: Knobs) -> Estimate:
        place = self._place(knobs)
        found = self._estimate(place)
        # A larger size needs no less than one that ran out of memory had reached.
        passed = [point.peak_bytes or 0 for point in self._bounds if _is_within(self._place(point.knobs), place)]
        value = max([found.value, *passed])
        low = max([min(found.low, (1 - LEAST_MARGIN) * value), *passed])
        return found._replace(value=value, low=low, high=max(found.high, (1 + LEAST_MARGIN) * value))

    def _estimate(self, place: Place) -> Estimate:
        outside, growth = self._outside_at(place), self._heap_growth(place)
        totals = []
        for part in self._parts:
            used = self._used_at(part, place)
            free = self._free_space(part, place, growth, used)
            totals.append((Range(*map(sum, zip(used, free, outside, strict=True))), free, part))
        highest, free, part = max(totals, key=lambda total: total[0].value)
        low, high = max(total.low for total, *_ in totals), max(total.high for total, *_ in totals)
        hidden = self._hidden_high(place) + outside.high
        doubts = {"fragmentation": free.width, "wide-range": high - low - free.width, "hidden": hidden - high}
        return Estimate(highest.value, low, max(high, hidden), part, max(doubts, key=doubts.__getitem__))

    def _used_at(self, part: Part, place: Place) -> Range:
        """What seems to differ by chance may be the start of a rise, so the range allows for both."""
        value, low, high = self._project(part.used, place)
        return Range(
            value, low + min(part.stray.values()), high + max(self._rise(part.stray, place), *part.stray.values())
        )

    def _outside_at(self, place: Place) -> Range:
        """Mapped files differ by chance, so only the rest is followed, and only if it moves."""
        if self._step is None:
            return _NOTHING
        rest = {at: size - self._samples[at].point.file_bytes for at, size in self._outside.items()}
        if self._is_steady(self._outside) or self._is_steady(rest):
            return Range(self._outside[self._last], min(self._outside.values()), max(self._outside.values()))
        return Range(*(size + self.file_bytes for size in self._project(rest, place)))

    def _is_steady(self, sizes: Sizes) -> bool:
        return max(sizes.values()) - min(sizes.values()) <= 2 * self._tolerance

    def _heap_growth(self, place: Place) -> _HeapGrowth:
        limit = self._samples[self._last].heap_limit
        in_heap = everywhere = 0.0
        for temporary in self._step.temporaries if self._step else []:
            largest = temporary.size[self._last]
            scale = 1 + self._rise(temporary.size, place) / max(1, largest)
            small = sum(size for size in temporary.sizes_at_last if size * scale < limit)
            rise = self._rise(temporary.held, place)
            everywhere += rise
            in_heap += rise * small / max(1, sum(temporary.sizes_at_last))
        return _HeapGrowth(in_heap, in_heap / everywhere if everywhere else None)

    def is_in_heap(self, knobs: Knobs) -> bool:
        """Whether most of the temporaries that grow are small enough to be in malloc's heap at that size."""
        return (self._heap_growth(self._place(knobs)).share or 0) > 1 / 2

    def _free_space(self, part: Part, place: Place, growth: _HeapGrowth, used: Range) -> Range:
        """The heap's free space follows no law. It can vanish, or grow with what passes through the heap."""
        if _is_within(place, self._last):
            return self._project(part.free, place)
        in_heap, share = growth
        more = [0.0, min(in_heap, used.value - part.used[self._last])]
        if share is None:
            more.append(self._rise(part.free, place))
        else:
            between_steps = self._sizes(lambda sample: sample.point.heap_free_bytes or 0)
            more += [share * self._rise(part.free, place), share * self._rise(between_steps, place)]
        least, most = min(part.free.values()), max(part.free.values())
        low, high = max(0, least - (most - least) - max(more)), most + HEAP_WASTE * max(more)
        return Range((low + high) / 2, low, high)

    def _hidden_high(self, place: Place) -> float:
        """The peak if a part that cannot be seen were just under it, and rose in proportion to the knobs."""
        unseen: Sizes
        if self._step:
            unseen = {at: min(size, self._samples[at].pooled_bytes) for at, size in self._step.blocks.items()}
        elif all(sample.resting_bytes is not None for sample in self._samples.values()):
            unseen = self._sizes(lambda sample: max(0, (sample.point.peak_bytes or 0) - (sample.resting_bytes or 0)))
        else:
            return 0
        times = 1.0
        for knob, target in enumerate(place):
            origin = min(0, *(at[knob] for at in self._samples))
            times *= max(1, (target - origin) / ((self._last[knob] - origin) or 1))
        if times == 1:
            return 0
        seen = {at: size - unseen[at] for at, size in self._whole.used.items()}
        return self._project(seen, place).value + self._whole.free[self._last] + times * unseen[self._last]

    def follows(self, name: str) -> bool:
        """Whether any part of the step was seen to rise with that knob."""
        curves = [self._peaks, *(part.used for part in self._parts)]
        rows = (list(last_row(sizes, self.names.index(name)).values()) for sizes in curves)
        return any(row[-1] - row[0] > self._tolerance for row in rows)

    def largest_value(self, name: str) -> Number:
        return max(point.knobs[name] for point in self.measured)

    def reach(self, name: str) -> Number:
        return MAX_REACH * max(abs(point.knobs[name]) for point in self.measured)

    def predict(self, knobs: Knobs) -> Prediction:
        """The predicted peak with its range. Raises Refusal if the points say too little about that size."""
        for name, size in knobs.items():
            if abs(size) > self.reach(name):
                raise Refusal("too-far", reach=MAX_REACH, knob=name)
            if size > self.largest_value(name) and not self.follows(name):
                raise Refusal("no-effect", knob=name)
        value, low, high, _, doubt = self.estimate(knobs)
        if value <= 0:
            raise Refusal("below-zero")
        if not (1 - ACCURACY) * high <= value <= (1 + ACCURACY) * low:
            raise Refusal(doubt, low_bytes=low, high_bytes=high)
        return Prediction(knobs=knobs, peak_bytes=round(value), low_bytes=round(low), high_bytes=round(high))

    def _highest_part(self, knobs: Knobs | None) -> Part:
        place = self._place(knobs) if knobs else self._usual_target()
        return max(self._parts, key=lambda part: self._project(part.used, place).value)

    def law(self, knobs: Knobs | None) -> Law:
        """The formula of the part that is highest at that size. Raises Refusal if it follows none."""
        used = self._highest_part(knobs).used
        sizes = {at: size + self._outside_at(at).value for at, size in used.items()}
        return fit_law(self.names, sizes, [self._samples[at].point.reference_bytes for at in sizes])

    def hidden_part(self, knobs: Knobs | None) -> HiddenPart | None:
        """The part that is highest at that size, if another one hid it in some of the runs."""
        part = self._highest_part(knobs)
        under = [at for at, size in part.used.items() if size < self._whole.used[at] - 2 * self._tolerance]
        return (
            HiddenPart(line=part.line or None, up_to=dict(zip(self.names, max(under), strict=True))) if under else None
        )


def _is_within(place: Place, corner: Place) -> bool:
    return all(value <= most for value, most in zip(place, corner, strict=True))
