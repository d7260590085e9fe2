"""Curves as PNG or SVG."""

import io
import textwrap
from typing import Any

from leakrepro.record.model import Record
from leakrepro.record.peak import PeakBreakdown
from leakrepro.units import MIB, format_size
from leakrepro.views.content.result import Result
from leakrepro.views.terminal.console import literal

SIGNATURE = "leakrepro"  # in the metadata of each picture
# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")  # so that a line shows through one that covers it
_CAPTION_COLUMNS = 105
_BAR_INCHES = 1.7


def render_plot(result: Result, image_format: str) -> bytes:
    import warnings

    import matplotlib
    from matplotlib.figure import Figure as Canvas
    from matplotlib.ticker import MaxNLocator

    record, figures = result.only_run, result.figures
    lines = textwrap.wrap(literal(result.conclusion).plain, _CAPTION_COLUMNS)
    header = 0.55 + 0.19 * len(lines)  # inches
    breakdown = record.peak_breakdown if record else None
    heights = [3.6 if len(figures) <= 1 else 2.5] * max(1, len(figures))
    bar = _BAR_INCHES if breakdown else 0
    height = header + sum(heights) + bar
    # Without parse_math, a dollar sign in a user's name would be read as TeX.
    style = {"text.parse_math": False, "font.size": 10, "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Canvas(figsize=(9, height), dpi=130)
        canvas.set_layout_engine("constrained", rect=(0.005, 0.005, 0.98, 1 - header / height))
        canvas.text(0.012, 1 - 0.12 / height, literal(result.title).plain[:90], va="top", size=13, weight="bold")
        canvas.text(0.012, 1 - 0.42 / height, "\n".join(lines), va="top", color="#333333")
        rows = [*heights, bar / 4] if breakdown else heights  # the bar's title and legend take the rest of its room
        grid = canvas.add_gridspec(len(rows), 1, height_ratios=rows)
        if record and breakdown:
            _draw_bar(canvas.add_subplot(grid[-1]), record, breakdown)
        for row, figure in enumerate(figures):
            axes = canvas.add_subplot(grid[row])
            axes.set_title(literal(figure.title).plain, loc="left", size=11)
            axes.set(xlabel=literal(figure.x_name).plain, ylabel="" if figure.counts else "MiB")
            axes.grid(color="#e8e8e8")
            handles = []
            for index, series in enumerate(figure.series):
                mark = "o" if series.kind == "points" else _DASHES[index % len(_DASHES)]
                colour = _COLOURS[index % len(_COLOURS)]
                depth = 3 if series.kind == "points" else 2
                handles += axes.plot(
                    series.x,
                    [size / (1 if figure.counts else MIB) for size in series.y],
                    mark,
                    color=colour,
                    zorder=depth,
                )
                for x, (low, high) in zip(series.x, series.ranges, strict=False):
                    axes.plot([x, x], [low / MIB, high / MIB], "_-", color=colour)
            # The axis starts at zero, so that noise does not look like growth. For a leak, that would hide the growth.
            if not (record and record.verdict.leaks_memory):
                axes.set_ylim(0, axes.dataLim.y1 * 1.08 if axes.dataLim.y1 > 0 else 1)
            axes.ticklabel_format(useOffset=False, style="plain")
            if figure.x_name == "step":
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            for phase in record.phases if record else []:
                axes.axvline(phase.step if figure.x_name == "step" else phase.started, color="#999999", ls=":", lw=1)
            names = [literal(series.name).plain[:40] for series in figure.series]
            if any(names):
                axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        image = io.BytesIO()
        metadata = {"Creator": SIGNATURE, "Date": None} if image_format == "svg" else {"Software": SIGNATURE}
        canvas.savefig(image, format=image_format, metadata=metadata)
    return image.getvalue()


def _draw_bar(axes: Any, record: Record, found: PeakBreakdown) -> None:
    # This loads the analysis, which `watch` does only after its command has started.
    from leakrepro.views.content import peak

    start = 0.0
    for part in peak.segments(found):
        axes.barh(0, part.share, left=start, color=part.colour, label=f"{part.name}, {format_size(part.bytes)}")
        start += part.share
    axes.set_title(peak.heading(record, found), loc="left", size=11)
    axes.set_xlim(0, 1)
    axes.set_axis_off()
    axes.legend(loc="upper left", bbox_to_anchor=(-0.01, 0), ncol=2, frameon=False)
