"""A gate's results on the terminal, and as plain text for the other formats."""

import io
from collections import Counter

from rich.console import Console
from rich.text import Text

from leakrepro.record import layers
from leakrepro.record.gate import Checked, CheckResult, Gate, Status
from leakrepro.record.model import Record
from leakrepro.views.content import accounts, summary
from leakrepro.views.content.curves import MIN_STEPS_TO_DRAW, panel, panels
from leakrepro.views.terminal.chart import Line, draw_chart
from leakrepro.views.terminal.console import emit, emit_verbatim, facts, has_unicode, literal

TEXT_WIDTH = 80
STATUS_WORDS: dict[Status, str] = {
    "passed": "passed",
    "failed": "failed",
    "unmeasured": "not measured",
    "invalid": "invalid",
    "skipped": "skipped",
}
_TELLING_FACTS = ("Decided by", "Cause", "Holder", "Line", "Usual fix", "Second cause")
_STYLES = {"passed": "green", "failed": "red", "skipped": "dim"}


def show_check(console: Console, checked: Checked) -> None:
    result = checked.result
    status = literal(STATUS_WORDS[result.status].upper(), f"bold {_STYLES.get(result.status, 'yellow')}")
    emit(console, Text.assemble(status, " ", literal(result.name, "bold"), ": ", literal(result.message)))
    if result.status in ("passed", "skipped"):
        emit(console, *(literal(line, "dim") for line in (*accounts.lines(result.accounts), *result.notes)))
        return
    if curve := draw_curve(checked, console.width, has_unicode(console)):
        emit(console, "", curve)
    if rows := evidence(checked):
        emit(console, "", facts(rows))
    if result.detail:
        emit_verbatim(console, f"\n{result.detail.rstrip()}")
    if result.attachment:
        emit_verbatim(console, f"Attachment saved to {result.attachment}", "dim")
    elif result.runs:
        emit_verbatim(console, f"Record saved to {result.runs[-1].record}", "dim")
    emit(console, "")


def as_text(checked: Checked) -> str:
    """Return what the terminal shows, in ASCII art and without colour."""
    file = _Ascii()
    show_check(Console(file=file, width=TEXT_WIDTH, color_system=None, markup=False, highlight=False), checked)
    return file.getvalue().strip()


class _Ascii(io.StringIO):
    encoding = "ascii"  # This is read only to choose the chart's characters.


def draw_curve(checked: Checked, width: int, unicode: bool) -> Text | None:
    """Draw the layer that failed, if the run got far enough to have one."""
    record = checked.record
    if record is None or (record.outcome == "crashed" and not record.steps) or not (drawn := panels(record)):
        return None
    curve = drawn[0]
    if (layer := _peak_layer(checked.result, record)) is not None:
        curve = panel(record.samples, record.timeline, layer)
    chart = draw_chart(
        [Line(curve.x, curve.y)], width=width, height=7, unicode=unicode, x_name=curve.x_name, counts=curve.counts
    )
    return Text.assemble(literal(curve.title), "\n", chart, no_wrap=True, overflow="crop")


def _peak_layer(result: CheckResult, record: Record) -> str | None:
    """Return the timer's layer if only a peak failed, since readings between steps miss a peak within a step."""
    rules = [breach.rule for breach in result.breaches]
    if not rules or not all(rule.endswith("peak") for rule in rules):
        return None
    if rules[0].endswith("gpu-peak"):  # The timer reads only the driver's figure, and this is the allocator's.
        return None
    layer = layers.GPU_PROCESS if "gpu" in rules[0] else layers.TREE_RESIDENT
    return layer if len(record.timeline.readings(layer)[0]) >= MIN_STEPS_TO_DRAW else None


def evidence(checked: Checked) -> list[tuple[str, str]]:
    result, record = checked.result, checked.record
    rows = []
    if record and result.status == "failed":
        if record.verdict.reason not in result.message:
            rows.append(("Verdict", f"{record.verdict.label.capitalize()}. {record.verdict.reason}"))
        rows += [row for row in summary.facts(record) if row[0] in _TELLING_FACTS]
        if record.verdict.label == "leak" and record.inspection is None:
            rows.append(("Next", "Add --explain to find what keeps the memory, and the line to change."))
    rows.append(("Accounts", "\n".join(accounts.lines(result.accounts))))
    rows += [("Suspects", "; ".join(result.suspects)), *(("Note", note) for note in result.notes)]
    return [row for row in rows if row[1]]


def tally(gate: Gate) -> str:
    counts = Counter(result.status for result in gate.checks)
    text = ", ".join(f"{counts[status]} {word}" for status, word in STATUS_WORDS.items() if counts[status])
    shard = f" in shard {gate.shard}" if gate.shard else ""
    return f"{text}{shard}{', so nothing was checked' if gate.status == 'skipped' else ''}"


def show_tally(console: Console, gate: Gate) -> None:
    emit(console, literal(f"{tally(gate)}.", f"bold {_STYLES.get(gate.status, 'yellow')}"))
