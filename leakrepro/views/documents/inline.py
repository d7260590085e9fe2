"""A record as a notebook's output, and as plain text."""

import base64
import html
import io

from rich.console import Console

from leakrepro.record.model import Record
from leakrepro.views.content.answer import answer_of
from leakrepro.views.content.run import run_result
from leakrepro.views.documents.plot import render_plot
from leakrepro.views.terminal.console import MAX_WIDTH, literal
from leakrepro.views.terminal.result import show_record

# Each label has its own background, so it can be read in a light and in a dark theme.
_COLOURS = {"leak": "#b3261e", "oversized": "#b3261e", "plateau": "#00639b", "stable": "#1b6e2d"}
_CELL = "text-align:left;vertical-align:top;padding:2px 12px 2px 0;white-space:pre-wrap"


def as_text(record: Record) -> str:
    text = io.StringIO()
    console = Console(file=text, width=MAX_WIDTH, color_system=None, force_jupyter=False, markup=False, emoji=False)
    show_record(console, record)
    return text.getvalue().rstrip()


def as_html(record: Record) -> str:
    answer, parts = answer_of(record), []
    for headline in answer.headlines:
        badge = f"background:{_COLOURS.get(headline.label, '#7a5900')};color:#fff;padding:2px 8px;border-radius:4px"
        parts.append(f'<p><b style="{badge}">{headline.lead}</b> {_text(headline.sentence)}</p>')
    picture = base64.b64encode(render_plot(run_result(record), "png")).decode()
    curve = f'<img alt="Memory curve" style="width:100%;max-width:720px" src="data:image/png;base64,{picture}">'
    # Without these classes, Jupyter would read the text between two dollar signs as TeX.
    opening = '<div class="tex2jax_ignore mathjax_ignore" style="max-width:900px">'
    return f"{opening}{''.join(parts)}{_table(answer.facts)}{curve}{_table(answer.details)}</div>"


def _table(facts: list[tuple[str, str]]) -> str:
    rows = "".join(
        f'<tr style="background:none"><th style="{_CELL};white-space:nowrap">{_text(label)}</th>'
        f'<td style="{_CELL}">{_text(fact)}</td></tr>'
        for label, fact in facts
    )
    return f'<table style="margin-left:0;table-layout:auto">{rows}</table>' if rows else ""


def _text(text: str) -> str:
    return html.escape(literal(text).plain)
