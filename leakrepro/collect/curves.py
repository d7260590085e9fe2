"""Build a curve of bounded size from any number of readings, keeping its lows and highs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from leakrepro.record.model import Curve

MAX_ROWS = 2048


@dataclass(slots=True)
class _Row:
    """Placed at its first reading, where a rising curve has its low."""

    step: int
    seconds: float
    busy: float | None
    lows: dict[str, int]
    highs: dict[str, int]
    counters: dict[str, float]
    readings: int = 1

    def absorb(self, later: "_Row") -> None:
        for name, value in later.lows.items():
            if value < self.lows.setdefault(name, value):
                self.lows[name] = value
        for name, value in later.highs.items():
            if value > self.highs.setdefault(name, value):
                self.highs[name] = value
        self.counters = later.counters | self.counters
        self.readings += later.readings
        if self.busy is not None and later.busy is not None:
            self.busy += later.busy


class CurveBuilder:
    def __init__(self, max_rows: int = MAX_ROWS) -> None:
        self._max_rows = max_rows
        self._last_step: int | None = None
        self._merged = False
        self._rows: list[_Row] = []
        self._stride = 1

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
        """With `merge`, readings taken during the same step share a row."""
        repeats, self._last_step = merge and step == self._last_step, step
        row = _Row(step, seconds, step_seconds, dict(layers), dict(layers), dict(counters), readings=int(not repeats))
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

    def build(self) -> Curve:
        rows = self._rows
        layers = sorted({name for row in rows for name in row.lows})
        counters = sorted({name for row in rows for name in row.counters})
        return Curve(
            step=[row.step for row in rows],
            seconds=[round(row.seconds, 4) for row in rows],
            step_seconds=[None if row.busy is None else round(row.busy / row.readings, 7) for row in rows],
            layers={name: [row.lows.get(name) for row in rows] for name in layers},
            highs={name: [row.highs.get(name) for row in rows] for name in layers} if self._merged else {},
            counters={name: [row.counters.get(name) for row in rows] for name in counters},
            stride=self._stride,
        )


def interpolate(at: Sequence[float], known_at: Sequence[float], known: Sequence[float], **ends: float) -> list[float]:
    import numpy  # late, so that a watched command can start first

    values: list[float] = numpy.interp(at, known_at, known, **ends).tolist()
    return values
