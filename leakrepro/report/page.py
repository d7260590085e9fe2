"""report.html: one file that needs no network."""

import base64

from leakrepro.record import layers
from leakrepro.record.model import Record
from leakrepro.report.content import TITLES, Content
from leakrepro.report.templates import render_template
from leakrepro.views.content.curves import panel, panels
from leakrepro.views.content.flames import flames_of
from leakrepro.views.content.result import Figure, Result, Series
from leakrepro.views.terminal.console import literal


def render_page(content: Content, picture: bytes) -> str:
    """Render the page. `picture` is shown in a browser whose scripts are off."""
    return render_template(
        "page.html",
        title=content.title,
        sections=[(TITLES[name], blocks) for name, blocks in content.parts.items() if blocks and name != "expected"],
        picture=base64.b64encode(picture).decode(),
        charts_of=_charts,
        flames_of=flames_of,
        kind_of=lambda block: type(block).__name__,
        plain=lambda text: literal(text).plain,
    )


def _charts(result: Result) -> list[dict[str, object]]:
    if result.only_run:
        return _charts_of_run(result.only_run)
    return [_chart(figure, [True] * len(figure.series)) for figure in result.figures if figure.series]


def _charts_of_run(record: Record) -> list[dict[str, object]]:
    """Return charts of every layer that was read, with only the telling ones switched on."""
    main = [curve_panel.layer for curve_panel in panels(record) if not curve_panel.counts]
    # Beside another layer's level, a slow leak would look flat.
    leaking = record.verdict.leaks_memory
    shown = [*(main[:1] if leaking else main), layers.TREE]
    charts = [_chart(curve_panel.figure, [True]) for curve_panel in panels(record) if curve_panel.counts]
    for title, curve in (("Read inside the process", record.samples), ("Read from outside", record.timeline)):
        ordered = dict.fromkeys(layer for layer in (*main, *shown, *curve.layers) if layer in curve.layers)
        ordered.pop(layers.OBJECT_BYTES, None)  # it is what `objects` is drawn from
        curves = [panel(record.samples, record.timeline, layer) for layer in ordered]
        if drawn := [line for line in curves if line.x]:
            figure = Figure(title, drawn[0].x_name, [Series(line.title, line.x, line.y) for line in drawn])
            marks = [(phase.step if figure.x_name == "step" else phase.started, phase.name) for phase in record.phases]
            chart = _chart(figure, [line.layer in shown or line is drawn[0] for line in drawn])
            charts.append(chart | {"marks": marks, "fromZero": not leaking})
    by_process = [
        Series(f"{process.name} (pid {process.pid})", *process.timeline.readings(layers.TREE, by_time=True))
        for process in record.processes
    ]
    if by_process:
        charts.append(_chart(Figure("Each process", "second", by_process), [True] * len(by_process)))
    return charts


def _chart(figure: Figure, shown: list[bool]) -> dict[str, object]:
    series = [
        {"name": line.name, "x": list(line.x), "y": list(line.y), "points": line.kind == "points", "shown": is_shown}
        for line, is_shown in zip(figure.series, shown, strict=True)
        if line.x
    ]
    return {
        "title": figure.title,
        "xName": figure.x_name,
        "series": series,
        "marks": [],
        "fromZero": True,
        "counts": figure.counts,
    }
