"""A record on the terminal."""

import string

from rich.console import Console
from rich.table import Table
from rich.text import Text

from leakrepro.record.model import Record
from leakrepro.record.peak import PARTS
from leakrepro.units import format_size
from leakrepro.views.content import allocations, peak, summary
from leakrepro.views.content.answer import answer_of
from leakrepro.views.content.curves import panels
from leakrepro.views.content.result import Figure, Result
from leakrepro.views.terminal.chart import Line, draw_chart
from leakrepro.views.terminal.console import LABEL_STYLES, columns, emit, emit_verbatim, facts, has_unicode, literal

_LINE_STYLES = ("cyan", "red", "green", "magenta", "yellow", "blue")
_RAMPS = {True: "▁▂▃▄▅▆▇█", False: "_.-~^"}  # by whether the terminal has Unicode
_PART_MARKS = dict(zip(PARTS, "PGOA#y.", strict=True))


def show_record(console: Console, record: Record) -> None:
    emit(console, literal(record.workload.label, "bold"), literal(summary.setup(record), "dim"), "")
    answer = answer_of(record)
    for headline in answer.headlines:
        lead = literal(f"{headline.lead}:", f"bold {LABEL_STYLES[headline.label]}")
        emit(console, Text.assemble(lead, " ", literal(headline.sentence)))
    if answer.facts:
        emit(console, "", facts(answer.facts))
    emit(console, "")
    _show_curves(console, record)
    emit(console, "", facts(answer.details))
    show_allocations(console, record)
    if found := record.peak_breakdown:
        heading = literal(peak.heading(record, found), "bold")
        emit(console, "", heading, _draw_bar(peak.segments(found), console.width))
        if rows := peak.facts(record):
            emit(console, "", facts(rows))


def _show_curves(console: Console, record: Record) -> None:
    for index, panel in enumerate(panels(record)):
        marks = [phase.step if panel.x_name == "step" else phase.started for phase in record.phases]
        chart = draw_chart(
            [Line(panel.x, panel.y, "blue" if index else "cyan")],
            width=console.width,
            height=4 if index else 7,
            unicode=has_unicode(console),
            x_name=panel.x_name,
            marks=marks,
            counts=panel.counts,
        )
        emit(console, literal(panel.title + (" (^ marks a phase)" if marks and not index else "")), chart)


def show_allocations(console: Console, record: Record) -> None:
    section = allocations.section(record)
    if section is None:
        return
    ramp = _RAMPS[has_unicode(console)]
    grid = Table.grid(padding=(0, 2))
    grid.add_column(justify="right", no_wrap=True)
    grid.add_column(overflow="fold")
    for entry in section.entries:
        curve = "".join(ramp[round(level * (len(ramp) - 1))] for level in entry.curve)
        size = Text("\n").join([literal(entry.size, "bold"), *([literal(curve, "cyan")] if curve else [])])
        grid.add_row(size, Text("\n").join([literal(entry.place), *(literal(line, "dim") for line in entry.details)]))
    emit(console, "", literal(section.heading, "bold"), grid)


def _draw_bar(segments: list[peak.Segment], width: int) -> Text:
    """Draw the peak's bar and its legend. Each part has its own character, so it needs no colour."""
    bar, legend, drawn, reached = Text(), Text(), 0, 0.0
    for segment in segments:
        mark = _PART_MARKS[segment.part]
        reached += segment.share
        bar.append(mark * (round(reached * width) - drawn), segment.colour)
        drawn = round(reached * width)
        legend.append(f"\n{mark * 2}", segment.colour)
        legend.append(f" {format_size(segment.bytes):>9} {segment.share:4.0%}  {segment.name}")
    return bar + legend


def show_result(console: Console, result: Result) -> None:
    if record := result.only_run:
        show_record(console, record)
        if record.outcome in ("crashed", "timeout"):
            show_failure(console, record)
        return
    emit(console, literal(result.title, "bold"), "")
    show_runs(console, result)
    emit(console, literal(result.conclusion, "bold"))


def show_runs(console: Console, result: Result) -> None:
    """Show the charts, the table and the facts of a result of several runs."""
    for figure in result.figures:
        emit(console, literal(figure.title), draw_figure(figure, console.width, has_unicode(console)), "")
    table = columns(*result.headings)
    for row in result.rows:
        table.add_row(*(literal(cell, LABEL_STYLES.get(cell, "")) for cell in row))
    emit(console, table, "")
    if result.facts:
        emit(console, facts(result.facts), "")


def draw_figure(figure: Figure, width: int, unicode: bool) -> Text:
    """Draw a figure and its legend. Several lines get a letter each, so they need no colour."""
    lines, legend = [], []
    for index, series in enumerate(figure.series):
        style = _LINE_STYLES[index % len(_LINE_STYLES)]
        marker = string.ascii_letters[index % len(string.ascii_letters)] if len(figure.series) > 1 else ""
        lines.append(Line(series.x, series.y, style, series.kind == "line", marker))
        legend.append(literal(f"{marker} {series.name}", style))
    # The first series is drawn last, so it stays on top.
    chart = draw_chart(
        lines[::-1], width=width, height=11, unicode=unicode, x_name=literal(figure.x_name).plain, counts=figure.counts
    )
    return Text.assemble(chart, "\n", Text("   ").join(legend)) if len(legend) > 1 else chart


def show_failure(console: Console, record: Record) -> None:
    """Print the end of the framework's log and the workload's own traceback."""
    if log := record.last_log_lines:
        emit(console, "", literal("The log ends:", "bold"))
        emit_verbatim(console, log)
    if record.traceback:
        emit(console, "")
        emit_verbatim(console, record.traceback.rstrip())
