"""A peak's breakdown, reduced to what any format can draw: a stacked bar and labelled lines."""

from typing import NamedTuple

from leakrepro.analysis import thresholds as th
from leakrepro.messages import peak as words
from leakrepro.messages import remedies
from leakrepro.record.model import Record
from leakrepro.record.peak import PARTS, PeakBreakdown
from leakrepro.units import format_size

# Okabe and Ito's palette, which colour-blind readers can tell apart, and grey for the remainder.
_COLOURS = dict(zip(PARTS, ("#0072B2", "#56B4E9", "#009E73", "#D55E00", "#E69F00", "#CC79A7", "#BBBBBB"), strict=True))
_SMALLEST_SHARE = 0.005
_MOST_LINES = 4


class Segment(NamedTuple):
    part: str
    name: str
    bytes: int
    share: float
    colour: str


def heading(record: Record, found: PeakBreakdown) -> str:
    """Return the breakdown's heading. It says what the breakdown covers, where that is not the run's own peak."""
    text = f"{'GPU peak' if found.device == 'gpu' else 'Peak'} of {format_size(found.bytes)}"
    if found.device == "cpu" and record.processes:
        text += " in one process alone (without its mapped files)"
    elif found.device == "cpu" and format_size(found.bytes) != format_size(record.peak_bytes or 0):
        text += " (with memory that was allocated and not yet written to)"
    return ", ".join(filter(None, [text, words.when(found)]))


def segments(found: PeakBreakdown) -> list[Segment]:
    """Return the parts of the bar, without those that are too small to see."""
    shares = {part: found.parts.get(part, 0) / max(1, found.bytes) for part in PARTS}
    return [
        Segment(part, words.PART_NAMES[part], found.parts[part], share, _COLOURS[part])
        for part, share in shares.items()
        if share >= _SMALLEST_SHARE
    ]


def facts(record: Record) -> list[tuple[str, str]]:
    """Return labelled lines about the peak.

    The label is empty on a line that continues a list. A leak gets no lines, since its diagnosis says where the memory
    is kept.
    """
    found = record.peak_breakdown
    if found is None or record.verdict.leaks_memory:
        return []
    lines = [
        f"{format_size(line.bytes)} at {record.workload.short_path(line.file)}:{line.line}, {words.held(line)}"
        for line in found.lines[:_MOST_LINES]
        if line.bytes >= th.PEAK_LINE * found.bytes
    ]
    other = sorted(found.other.items(), key=lambda item: -item[1])
    rest = [
        f"{words.OTHER_NAMES[name]} {format_size(size)}" for name, size in other if size >= th.PEAK_LINE * found.bytes
    ]
    # The cause of an oversized run has said this already.
    is_unusual = found.usual_bytes and record.verdict.label != "oversized"
    rest_sentence = f"{'; '.join(rest)}."
    lists = {
        "Everything else": [rest_sentence[:1].upper() + rest_sentence[1:]] if rest else [],
        "Held by": lines,
        "Copies": [words.table_copies(found)] if found.table else [],
        "Unusual": [words.unlike_the_others(found)] if is_unusual else [],
        "To save": remedies.savings(found),
        "Plan": remedies.plan_lines(found.plan, found.basis) if found.plan else [],
    }
    return [("" if index else label, text) for label, texts in lists.items() for index, text in enumerate(texts)]
