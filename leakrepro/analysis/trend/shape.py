"""The shape of one layer's curve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.trend import envelope
from leakrepro.analysis.trend.envelope import Array, Rate


class Trend(Enum):
    GROWING = auto()
    STOPPED = auto()
    FLAT = auto()
    # The other trends make a verdict inconclusive.
    SLOWING = auto()
    LATE_RISE = auto()
    JUMPS = auto()
    FAINT = auto()
    MASKED = auto()
    NOISY = auto()
    SPARSE = auto()

    @property
    def unsettled(self) -> bool:
        return self not in (Trend.GROWING, Trend.STOPPED, Trend.FLAT)


@dataclass(frozen=True)
class Shape:
    trend: Trend
    warmup: int  # the step at which warm-up ended
    start: int  # the step at which the growth began; for a flat curve, the first step that was judged
    end: int
    growth: float
    rate: Rate  # at the end of the run
    swing: float  # the height of a sawtooth, or 0
    evenness: float = 0.0  # the slowest stretch of the growth over the fastest
    peaks_only: bool = False
    resting: bool = False  # The growth is pausing between two bursts.


@dataclass(frozen=True)
class _Tail:
    """The end of the curve, cut into blocks."""

    share: float
    first: int
    rises: Array  # from each block's low to the next
    rising: int  # how many of the rises are large enough to count
    last_rises: bool
    noise: float
    paces: Array  # each rise over the steps between its two readings, which sparse readings make unequal

    @property
    def steady(self) -> float:
        """The growth that no single jump explains."""
        return float(self.rises.sum() - self.rises.max())

    @property
    def evenness(self) -> float:
        return max(0.0, float(self.paces.min() / self.paces.max())) if self.paces.max() > 0 else 0.0

    @property
    def slowing(self) -> bool:
        first, second, third, last = self.rises
        return bool(last < first / 2 and last < th.STILL_FALLING * third and third < second)

    @property
    def keeps_pace(self) -> bool:
        """Whether the growth is not slowing.

        Any curve looks straight up close, so a shorter tail must be straighter.
        """
        return bool(self.rises[2:].sum() >= (1 - th.BEND * self.share) * self.rises[:2].sum())


def find_shape(
    steps: Sequence[float], values: Sequence[float], sensitivity: th.Sensitivity, highs: Sequence[float] | None = None
) -> Shape | None:
    """Classify the curve, or return None if it has too few readings to have a shape."""
    curve = _on_a_grid(steps, values, sensitivity, highs)
    shape = curve.shape() if curve else None
    if shape and shape.trend is Trend.SPARSE:
        return _growth_across_last_gap(steps, values, sensitivity) or shape
    return shape


def _growth_across_last_gap(
    steps: Sequence[float], values: Sequence[float], sensitivity: th.Sensitivity
) -> Shape | None:
    """Alone, a high last reading may be a spike. If the growth before it predicts it, that growth has gone on."""
    curve = _on_a_grid(steps[:-1], values[:-1], sensitivity, None)
    before = curve.shape() if curve else None
    if before is None or before.trend is not Trend.GROWING or before.peaks_only:
        return None
    predicted, gained = before.rate.value * (steps[-1] - steps[-2]), values[-1] - values[-2]
    if predicted - gained > th.SOME * predicted:
        return None
    return replace(before, end=int(steps[-1]), growth=before.growth + min(gained, predicted))


def find_ended_rise(steps: Sequence[float], values: Sequence[float], sensitivity: th.Sensitivity) -> Shape | None:
    """Return the rise after warm-up, if it is as large as a jump and has ended."""
    curve = _on_a_grid(steps, values, sensitivity, None)
    shape = curve.other_growth(curve.latest_warmup) if curve else None
    return shape if shape and shape.trend is Trend.STOPPED else None


def _on_a_grid(
    steps: Sequence[float], values: Sequence[float], sensitivity: th.Sensitivity, highs: Sequence[float] | None
) -> "_Curve | None":
    if len(set(steps)) < th.MIN_POINTS:
        return None
    at = np.asarray(steps, dtype=float)
    if np.diff(at).max() > th.LONGEST_GAP * (at[-1] - at[0]):
        return None
    grid, lows = envelope.even_grid(at, np.asarray(values, dtype=float))
    _, peaks = envelope.even_grid(at, np.asarray(highs or values, dtype=float), np.maximum)
    _, read_at = envelope.even_grid(at, at)
    return _Curve(grid, lows, peaks, read_at, at[-1], sensitivity)


class _Curve:
    def __init__(
        self, steps: Array, values: Array, peaks: Array, read_at: Array, last_step: float, least: th.Sensitivity
    ) -> None:
        self.read_at = read_at  # the step of each point's reading, which is earlier where a reading is repeated
        self.steps, self.values, self.peaks, self.last_step = steps, values, peaks, int(last_step)
        self.size = len(values)
        self._last_stretch = self.size * th.LAST_STRETCH
        jump = max(least.jump, th.JUMP_OF_LEVEL * float(np.median(values)))
        # In a long enough run, even the slowest growth adds up.
        self.least = least._replace(jump=jump, rate=min(least.rate, jump / last_step / 2))
        self.spacing = float(steps[1] - steps[0])
        self.judged = round(self.size * th.WARMUP_SHARE)
        self.latest_warmup = max(1, min(self.judged, int(th.MAX_WARMUP_STEPS / self.spacing)))
        self.spike_width = max(2, int(self.size * th.SPIKE_WIDTH))
        self.smooth = envelope.rolling_low(values, self.spike_width)
        self.floor = envelope.never_returned(self.smooth)
        self.bump = envelope.largest_bump(self.smooth[self.judged :])
        self.troughs: list[int] = []
        if self.bump >= least.sustained:
            self.troughs = [
                self.judged + index for index in envelope.troughs(self.smooth[self.judged :], self.bump / 2)
            ]

    def shape(self) -> Shape:
        tails = [self._tail(share) for share in th.TAIL_SHARES if round(self.size * share) >= th.FEWEST_TAIL_POINTS]
        return (
            self._sustained_growth(tails)
            or self._doubtful_growth(tails)
            or self.other_growth(self.latest_warmup)
            or self._rising_peaks()
            or self._level()
        )

    def _tail(self, share: float) -> _Tail:
        first = self.size - round(self.size * share)
        width = (self.size - first) / th.BLOCKS
        rises = np.diff(envelope.block_lows(self.steps[first:], self.values[first:], th.BLOCKS)[1])
        counts = rises >= max(th.MOST * self.least.rate * width * self.spacing, th.LITTLE * float(np.median(rises)))
        bump = envelope.largest_bump(envelope.rolling_low(self.values[self.judged :], int(width)))
        # The low of a few noisy points is itself noisy, and a short curve may show no bump by chance.
        noise = max(th.NOISE_MARGIN * bump, th.JITTER_MARGIN * envelope.jitter(self.values[self.judged :]) / width)
        if width >= th.FEWEST_TAIL_POINTS:
            luck = envelope.luck_of_lows(self.values[first:], th.BLOCKS, np.median(rises) / width)
            noise = max(noise, th.LUCK_MARGIN * luck)
        gaps = np.diff(envelope.block_lows(self.read_at[first:], self.values[first:], th.BLOCKS)[0])
        return _Tail(share, first, rises, int(counts.sum()), bool(counts[-1]), noise, rises / np.maximum(gaps, 1))

    def _is_sustained(self, tail: _Tail) -> bool:
        steps = (self.size - tail.first) / th.BLOCKS * (th.BLOCKS - 2) * self.spacing
        return tail.rising >= th.BLOCKS - 2 and tail.steady >= max(self.least.sustained, self.least.rate * steps)

    def _sustained_growth(self, tails: list[_Tail]) -> Shape | None:
        fading, doubt = False, None
        for tail in tails:
            if not self._is_sustained(tail) or tail.steady < tail.noise:
                continue
            quiet, pause = self._pauses(tail.first)
            if quiet > th.OVER * pause + 2:
                fading = True
            elif quiet > th.DOUBTFUL * pause + 1 or (not tail.last_rises and quiet > th.OVERDUE * pause):
                fading, doubt = True, doubt or (Trend.JUMPS if pause > self._last_stretch else Trend.LATE_RISE)
            elif tail.slowing or (fading and not tail.keeps_pace):
                spent = (
                    tail.rises[-1] < th.SPENT * (self.floor[-1] - self.floor[0]) and tail.rises[-1] < self.least.jump
                )
                fading, doubt = True, doubt or (None if spent else Trend.SLOWING)
            else:
                shape = self._growing(tail)
                if shape.rate.low > 0:
                    return shape
                if shape.growth >= self.least.jump:
                    # A staircase's interval can include zero. Accept it if its rate still accounts for the growth.
                    if shape.rate.value * (shape.end - shape.start) >= th.MOST * shape.growth:
                        return shape
                    doubt = doubt or Trend.SLOWING
        if doubt is None:
            return None
        shape = self._doubt(doubt, self.judged)
        # Small growth is over once it has slowed to less than the least rate that counts.
        is_over = doubt is Trend.SLOWING and shape.growth < self.least.jump and shape.rate.value < self.least.rate
        return None if is_over else shape

    def _pauses(self, first: int) -> tuple[float, float]:
        """How long ago the curve last gained a notch, and how long its longer earlier pauses were, both in points."""
        floor = self.floor[first:]
        total = floor[-1] - floor[0]
        notch = max(total / th.NOTCHES, th.NOISE_MARGIN * self.bump)
        if total < 3 * notch or total <= 0:
            return 0, 1  # teeth hide the fine detail, so the blocks decide
        reached = np.unique(np.searchsorted(floor, np.arange(floor[-1] - notch, floor[0], -notch)))
        pauses = np.sort(np.diff(reached))
        if len(pauses) == 0:
            return 0, 1
        return float(len(floor) - 1 - reached[-1]), float(pauses[-2] if len(pauses) >= 4 else pauses[-1])

    def _growing(self, tail: _Tail) -> Shape:
        slope = float(np.median(tail.rises)) / ((self.size - tail.first) / th.BLOCKS)
        distance = np.arange(len(self.floor), 0, -1)
        gained = self.floor[-1] - self.floor
        # Where growth of at least half this pace began, and where anything over twice as fast ended.
        began = int(np.argmax(gained - slope / 2 * distance))
        settled = int(np.argmax((2 * slope * distance - gained)[: tail.first + 1]))
        start = min(max(1, began, settled), self.size - th.FEWEST_TAIL_POINTS)
        rate = envelope.robust_rate(self.steps[start:], self.values[start:])
        if rate.low <= 0:  # a staircase or sawtooth needs longer blocks
            rate = envelope.robust_rate(self.steps[start:], self.values[start:], th.BLOCKS)
        return self._shape(Trend.GROWING, start, None, rate, evenness=tail.evenness)

    def _doubtful_growth(self, tails: list[_Tail]) -> Shape | None:
        """Growth in every block that is too small to call, or could be one tooth of a sawtooth."""
        for tail in tails:
            if tail.rising < th.BLOCKS - 1 or tail.evenness < th.UNEVEN:
                continue
            if self._is_sustained(tail) and tail.steady < tail.noise:
                if tail.share == th.TAIL_SHARES[0] or len(self.troughs) < 2:
                    return self._doubt(Trend.MASKED, tail.first)
            elif (
                tail.share == th.TAIL_SHARES[0] and tail.noise < tail.steady < self.least.sustained and tail.keeps_pace
            ):
                doubt = self._doubt(Trend.FAINT, tail.first)
                if doubt.rate.low > th.FAINT_RATES * self.least.rate:
                    return doubt
        if 2 <= len(self.troughs) <= 2 * th.BLOCKS and not self._level_since_last_tooth():
            # A trough's true bottom may lie as much lower as the curve gains from one reading to the next.
            gains = np.diff(self.values[self.judged :])
            unseen = float(np.median(gains[gains > 0]))
            least = np.maximum(
                max(self.least.sustained / 2, unseen), self.least.rate * self.spacing * np.diff(self.troughs)
            )
            if (np.diff(self.smooth[self.troughs]) > least).all():
                return self._doubt(Trend.MASKED, self.troughs[0])
        return None

    def _level_since_last_tooth(self) -> bool:
        """Whether the next tooth is overdue, with the curve all but still meanwhile."""
        overdue = self.size - int(max(np.diff(self.troughs).max(), th.SOME * self.size))
        return bool(self.troughs[-1] < overdue and np.ptp(self.values[overdue:]) < self.least.sustained)

    def other_growth(self, first: int) -> Shape | None:
        """Jumps, and growth that has ended or only just begun."""
        noise = th.NOISE_MARGIN * self.bump
        last_tenth = self.size - max(th.BLOCKS + 1, int(self._last_stretch))
        late = np.diff(envelope.block_lows(self.steps[last_tenth:], self.values[last_tenth:], th.BLOCKS)[1])
        if late.min() > th.UNEVEN * late.max() > 0 and late.sum() - late.max() > max(self.least.sustained, noise):
            return self._doubt(Trend.LATE_RISE, last_tenth)
        total = self.floor[-1] - self.floor[first]
        if total < max(self.least.jump, noise):
            return None
        tolerance = max(th.LEVEL_TOLERANCE * total, self.bump, min(self.least.sustained, th.SOME * total))
        end = int(np.searchsorted(self.floor, self.floor[-1] - tolerance))
        # A heap that is trimmed now and then dips below its level, and the last such dip is not the end of its growth.
        typical = envelope.rolling_median(self.values, 2 * self.spike_width + 1)[first:]
        end = min(end, first + int(np.argmax(np.append(typical >= self.floor[-1] - tolerance, True))))
        start = max(first, int(np.searchsorted(self.floor, self.floor[first] + tolerance)) - 1)
        if start == first:
            start = self._warmup(grows_on=True)
        end = max(end, start + 1)
        quiet, least_quiet = self.size - end, max(th.BLOCKS, int(self._last_stretch))
        if quiet < least_quiet:
            return self._doubt(Trend.LATE_RISE, start)
        jumps = first + np.flatnonzero(np.diff(self.floor[first:]) >= max(self.least.jump, th.LARGE_JUMP * total))
        if len(jumps) >= 2 and quiet < th.OVERDUE * np.diff(jumps).max():
            return self._doubt(Trend.JUMPS, start)
        # A gap in the readings is not known to be level, unless the reading after it is.
        last_level = np.flatnonzero(self.values <= self.floor[-1] + tolerance)[-1]
        unseen = int((self.steps[last_level] - self.read_at[last_level]) / self.spacing)
        if quiet - unseen < least_quiet:
            return self._doubt(Trend.SPARSE, start)
        return self._shape(Trend.STOPPED, start, end, self._level_rate(end + int(quiet * th.BRIEF_REST)))

    def _rising_peaks(self) -> Shape | None:
        steps, peaks = self.steps[self.judged :], self.peaks[self.judged :]
        width = len(peaks) // th.BLOCKS
        if width < 4:
            return None
        rises = -np.diff(envelope.block_lows(steps, -peaks, th.BLOCKS)[1])
        ceiling = -envelope.rolling_low(-peaks, width)
        fall = float((np.maximum.accumulate(ceiling) - ceiling).max())
        steady_rise = rises.sum() - rises.max()
        if rises.min() < th.EVEN_PEAKS * rises.max() or steady_rise < max(self.least.jump, th.PEAK_MARGIN * fall):
            return None
        rate = envelope.robust_rate(steps, -peaks, th.BLOCKS)
        rate = Rate(-rate.value, -rate.high, -rate.low)
        warmup, growth = int(self.steps[self._warmup(grows_on=False)]), float(rises.sum())
        return Shape(Trend.GROWING, warmup, int(steps[0]), self.last_step, growth, rate, 0.0, peaks_only=True)

    def _level(self) -> Shape:
        """The shape of a curve in which no growth was found.

        A rise that began during warm-up, and ended soon after it, tilts the rest. It is a plateau, and not noise.
        """
        flat = self._flat()
        risen = self.other_growth(max(1, self._warmup(grows_on=True))) if flat.trend is Trend.NOISY else None
        if risen is None or risen.trend is not Trend.STOPPED or risen.end > self.last_step / 2:
            return flat
        return risen if np.ptp(self.values[self.size // 2 :]) < th.SOME * risen.growth else flat

    def _flat(self) -> Shape:
        warmup = self._warmup(grows_on=False)
        rate = self._level_rate(self.judged)
        could_hide = (rate.high - rate.low) / 2 * self.last_step
        noisy = could_hide > max(self.least.jump, th.SOME * float(np.median(self.values)))
        noisy = noisy or rate.value * self.last_step > self.least.jump
        noisy = noisy and (len(self.troughs) < 3 or self.size < 2 * th.MIN_POINTS)
        return self._shape(Trend.NOISY if noisy else Trend.FLAT, warmup, None, rate)

    def _level_rate(self, first: int) -> Rate:
        """The rate from that point on, measured over blocks that are no shorter than a tooth of any sawtooth."""
        teeth = sum(trough >= first for trough in self.troughs)
        blocks = min(th.RATE_BLOCKS, max(3, teeth - 1)) if teeth >= 2 else th.RATE_BLOCKS
        return envelope.robust_rate(self.steps[first:], self.values[first:], blocks)

    def _doubt(self, trend: Trend, start: int) -> Shape:
        if trend is Trend.SLOWING:
            recent = self.size - max(th.BLOCKS, int(self.size * th.TAIL_SHARES[-1]))
        else:
            recent = min(start, self.size - th.BLOCKS)
        return self._shape(trend, start, None, envelope.robust_rate(self.steps[recent:], self.values[recent:]))

    def _warmup(self, grows_on: bool) -> int:
        """The point after which early growth is no faster than what follows."""
        last = self.latest_warmup
        slope = (self.floor[last] - self.floor[last // 2]) / (last - last // 2) if grows_on else 0.0
        lead = self.floor[: last + 1] - 2 * slope * np.arange(last + 1)
        tolerance = max(self.least.sustained, self.bump, th.LEVEL_TOLERANCE * (lead.max() - lead[0]))
        return int(np.argmax(lead >= lead.max() - tolerance))

    def _shape(self, trend: Trend, start: int, end: int | None, rate: Rate, evenness: float = 0.0) -> Shape:
        warmup = min(start, self._warmup(grows_on=trend is not Trend.FLAT))
        # Without a spike at the very end, the last reading is the best measure of how far it got.
        reached = min(self.values[-1], self.floor[-1] + max(0.0, rate.value) * self.spacing * self.spike_width)
        return Shape(
            trend=trend,
            warmup=int(self.steps[warmup]),
            start=int(self.steps[start]),
            end=self.last_step if end is None else int(self.steps[end]),
            growth=float(reached - self.floor[min(start, len(self.floor) - 1)]),
            rate=rate,
            swing=envelope.largest_bump(self.values[self.judged :]) if self.troughs else 0.0,
            evenness=evenness,
        )
