"""Which curves of a run are worth drawing, for any format."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro.record import layers
from leakrepro.record.model import Curve, Record, Verdict
from leakrepro.units import format_number
from leakrepro.views.content.result import Figure, Series

MIN_STEPS_TO_DRAW = 3
MIN_ROWS_BY_STEP = 10
_COUNTED = {layers.OPEN_DESCRIPTORS: "Open file descriptors", layers.THREADS: "Threads"}


class Panel(NamedTuple):
    layer: str
    title: str
    x_name: str  # "step" or "second"
    x: list[float]
    y: list[float]
    counts: bool = False  # The values are counts, not bytes.

    @property
    def figure(self) -> Figure:
        return Figure(self.title, self.x_name, [Series("", self.x, self.y)], self.counts)


def panel(samples: Curve, timeline: Curve, layer: str, timer_by_step: bool = False) -> Panel:
    """Return one layer's curve.

    The probe's layers go by step, and the timer's by time. A thinned row gives both its low and its high.
    """
    if layer in _COUNTED:
        return _counted(samples, layer)
    curve = samples if layer in samples.layers else timeline
    by_time = not (timer_by_step if curve is timeline else any(samples.step))
    x, y = curve.sizes(layer, by_time=by_time)
    if curve.highs:
        highs = curve.sizes(layer, highs=True)[1]
        x, y = [at for at in x for _ in range(2)], [value for pair in zip(y, highs, strict=False) for value in pair]
    column, scale = layers.in_bytes(layer, curve.layers)
    title = layers.TITLES.get(column, column) + (f", at {scale} bytes each" if scale > 1 else "")
    return Panel(layer, title[:1].upper() + title[1:], "second" if by_time else "step", x[: len(y)], y)


def overlay(records: Mapping[str, Record], layer: str, timer_by_step: bool = False) -> Figure:
    """Draw one layer of several runs together.

    A run is left out if it lacks the layer, or has another axis than the first.
    """
    drawn = {name: panel(record.samples, record.timeline, layer, timer_by_step) for name, record in records.items()}
    first = next((curve for curve in drawn.values() if curve.x), next(iter(drawn.values())))
    series = [
        Series(name, curve.x, curve.y) for name, curve in drawn.items() if curve.x and curve.x_name == first.x_name
    ]
    return Figure(first.title, first.x_name, series, first.counts)


def growth_overlay(records: Mapping[str, Record], layer: str, leak: Verdict) -> Figure:
    """Draw each run from its own level at the start of the leak.

    That way, start-up and different levels hide no growth.
    """
    trimmed = {
        name: replace(record, timeline=_during_steps(record.timeline, record.steps)) for name, record in records.items()
    }
    has_steps = all(trimmed[name].timeline is not record.timeline for name, record in records.items())
    figure = overlay(trimmed, layer, timer_by_step=has_steps)
    span = leak.growth_steps if figure.x_name == "step" else leak.growth_seconds
    start = span[0] if span else 0
    series = []
    for whole in figure.series:
        points = [(x, y) for x, y in zip(whole.x, whole.y, strict=True) if x >= start]
        if len(points) < MIN_STEPS_TO_DRAW:  # This run ended before the leak began, so only levels can be compared.
            return figure
        level = min(y for _, y in points[: len(points) // 4 + 1])
        series.append(Series(whole.name, [x for x, _ in points], [max(0, y - level) for _, y in points]))
    since = f" since {figure.x_name} {format_number(round(start, 1))}" if start else ""
    return figure._replace(title=f"{figure.title}: growth{since}", series=series)


def main_layers(samples: Curve, timeline: Curve) -> list[str]:
    """Choose the layers for what is in use and what is held, on the GPU too if there is one.

    Before there are steps, only the timer's layers can be chosen.
    """
    stepped = samples.layers if len(samples.step) >= MIN_STEPS_TO_DRAW else {}
    present = [*stepped, *timeline.layers]
    gpu = [layer for layer in (layers.GPU_ALLOCATED, layers.GPU_PROCESS, layers.GPU_DEVICE) if layer in present]
    host = [layer for layer in (layers.LIVE, layers.ANON) if layer in present] or [layers.TREE]
    return gpu[:2] + host


def panels(record: Record) -> list[Panel]:
    chosen = main_layers(record.samples, record.timeline)
    if record.verdict.layer and record.verdict.label != "stable" and len(record.samples.step) >= MIN_STEPS_TO_DRAW:
        chosen.insert(0, record.verdict.layer)
    if record.exhausted == "cpu" or record.processes:
        chosen.append(layers.TREE)  # only the timer saw the last climb, or the other processes
    if record.cgroup and (record.cgroup.throttled_seconds or (record.cgroup.killed_job and record.cgroup.limit_bytes)):
        chosen.append(layers.CGROUP)
    # Start-up and shutdown would dwarf the steps, but the last climb before running out is the point.
    timeline = record.timeline if record.exhausted else _during_steps(record.timeline, record.steps)
    by_step = timeline is not record.timeline
    drawn = (panel(record.samples, timeline, layer, by_step) for layer in dict.fromkeys(chosen))
    found = [curve for curve in drawn if curve.x]
    leaks = {layers.OPEN_DESCRIPTORS: record.verdict.descriptors, layers.THREADS: record.verdict.threads}
    for counter in filter(leaks.get, leaks):
        found.insert(int(record.verdict.leaks_memory), _counted(record.samples, counter))
    return found


def _counted(samples: Curve, counter: str) -> Panel:
    by_step = any(samples.step)
    x, y = samples.counts(counter, by_time=not by_step)
    return Panel(counter, _COUNTED[counter], "step" if by_step else "second", x, y, counts=True)


def _during_steps(timeline: Curve, steps: int) -> Curve:
    """Return the part of the timeline during the steps, or the same timeline if too little would be left."""
    rows = [row for row, step in enumerate(timeline.step) if 1 <= step < steps]
    if len(rows) < MIN_ROWS_BY_STEP:
        return timeline
    return timeline.only(range(rows[0], rows[-1] + 1))
