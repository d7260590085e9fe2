"""Build a curve of bounded size from any number of readings, keeping its lows and highs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from leakrepro.record.model import Curve

MAX_ROWS = 2048


@dataclass(slots=True)
class _Row:
    """One or more readings. It has the step and time of the first, since a rising curve is lowest there."""

    step: int
    seconds: float
    step_seconds: float | None  # the sum of its steps' durations
    lows: dict[str, int]
    highs: dict[str, int]
    counters: dict[str, float]
    readings: int = 1

    @property
    def mean_step_seconds(self) -> float | None:
        return None if self.step_seconds is None else round(self.step_seconds / self.readings, 7)

    def absorb(self, later: "_Row") -> None:
        for name, value in later.lows.items():
            if value < self.lows.setdefault(name, value):
                self.lows[name] = value
        for name, value in later.highs.items():
            if value > self.highs.setdefault(name, value):
                self.highs[name] = value
        self.counters = later.counters | self.counters
        self.readings += later.readings
        if self.step_seconds is not None and later.step_seconds is not None:
            self.step_seconds += later.step_seconds


class CurveBuilder:
    """When it is full it merges each pair of rows, and from then on each row takes twice as many readings."""

    def __init__(self, max_rows: int = MAX_ROWS) -> None:
        self._max_rows = max_rows
        self._last_step: int | None = None
        self._merged = self._merges_steps = False
        self._rows: list[_Row] = []
        self._stride = 1  # readings for each row

    def __len__(self) -> int:
        return len(self._rows)

    def add(
        self,
        step: int,
        seconds: float,
        layers: Mapping[str, int],
        counters: Mapping[str, float],
        step_seconds: float | None = None,
        merge: bool = False,
    ) -> None:
        """With `merge`, readings taken during the same step share a row. So do the earlier ones, from then on."""
        if merge and not self._merges_steps:
            self._merge_earlier_steps()
        repeats = merge and step == self._last_step
        self._last_step = step
        row = _Row(step, seconds, step_seconds, dict(layers), dict(layers), dict(counters), 0 if repeats else 1)
        if repeats or (self._rows and self._rows[-1].readings < self._stride):
            self._rows[-1].absorb(row)
            self._merged = True
            return
        if len(self._rows) == self._max_rows:
            self._merged = True
            for earlier, later in zip(self._rows[::2], self._rows[1::2], strict=True):
                earlier.absorb(later)
            self._rows = self._rows[::2]
            self._stride *= 2
        self._rows.append(row)

    def _merge_earlier_steps(self) -> None:
        self._merges_steps = True
        rows, self._rows = self._rows, []
        for row in rows:
            if self._rows and self._rows[-1].step == row.step:
                row.readings = 0
                self._rows[-1].absorb(row)
                self._merged = True
            else:
                self._rows.append(row)

    def build(self) -> Curve:
        rows = self._rows
        layers = sorted({name for row in rows for name in row.lows})
        counters = sorted({name for row in rows for name in row.counters})
        return Curve(
            step=[row.step for row in rows],
            seconds=[round(row.seconds, 4) for row in rows],
            step_seconds=[row.mean_step_seconds for row in rows],
            layers={name: [row.lows.get(name) for row in rows] for name in layers},
            highs={name: [row.highs.get(name) for row in rows] for name in layers} if self._merged else {},
            counters={name: [row.counters.get(name) for row in rows] for name in counters},
            stride=self._stride,
        )


def interpolate(at: Sequence[float], known_at: Sequence[float], known: Sequence[float], **ends: float) -> list[float]:
    import numpy  # This import is late so that a watched command can start first.

    values: list[float] = numpy.interp(at, known_at, known, **ends).tolist()
    return values
