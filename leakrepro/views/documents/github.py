"""A gate's results for GitHub Actions: annotations, and the job summary."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console

from leakrepro.record.gate import Checked, Gate, Place
from leakrepro.units import MIB
from leakrepro.views.documents import markdown
from leakrepro.views.terminal.console import emit_verbatim, literal
from leakrepro.views.terminal.gate import STATUS_WORDS, TEXT_WIDTH, draw_curve, evidence, tally

MAX_SUMMARY_BYTES = MIB  # GitHub's limit for one step. It drops a larger summary whole.
_CUT = "The rest is too long for a job summary. See the log."


@contextlib.contextmanager
def commands_stopped(console: Console) -> Iterator[None]:
    """Turn GitHub's workflow commands off inside the block.

    GitHub obeys lines such as `::error::` anywhere in a log, even in a workload's traceback.
    """
    token = os.urandom(16).hex()
    emit_verbatim(console, f"::stop-commands::{token}")
    try:
        yield
    finally:
        emit_verbatim(console, f"::{token}::")


def annotation(checked: Checked, place: dict[str, str]) -> str | None:
    result = checked.result
    if result.status in ("passed", "skipped"):
        return None
    properties = {"title": f"leakrepro: {result.name} {STATUS_WORDS[result.status]}", **place}
    listed = ",".join(
        f"{key}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items()
    )
    lines = [result.message, *(f"{label}: {text}" for label, text in evidence(checked))]
    return f"::error {listed}::" + _escaped("\n".join(lines))


def _escaped(text: str) -> str:
    return literal(text).plain.replace("%", "%25").replace("\n", "%0A")


def place_of(checked: Checked, workspace: Path) -> dict[str, str]:
    """Return where to put the annotation: on the line to blame if that is known, or else on the check's definition.

    Only files of the repository can be marked.
    """
    diagnosis = checked.result.diagnosis
    blamed = Place(Path(diagnosis.file), diagnosis.line) if diagnosis and diagnosis.file else None
    for file, line in filter(None, (blamed, checked.defined_at)):
        if file.resolve().is_relative_to(workspace.resolve()):
            place = {"file": str(file.resolve().relative_to(workspace.resolve()))}
            if line:
                place["line"] = str(line)
            return place
    return {}


def job_summary(gate: Gate, checks: Sequence[Checked], room: int = MAX_SUMMARY_BYTES) -> str:
    """Return the job summary in at most `room` bytes. It is cut only between blocks."""
    results = [checked.result for checked in checks]
    rows = [(result.name, STATUS_WORDS[result.status], " ".join([result.message, *result.notes])) for result in results]
    blocks = [f"## leakrepro: {markdown.inline(tally(gate))}", markdown.table(("Check", "Result", "Finding"), rows)]
    blocks += filter(None, map(_section, checks))
    text = ""
    for block in blocks:
        if len(f"{text}{block}\n\n{_CUT}\n\n".encode()) > room:
            return f"{text}{_CUT}\n\n" if text else ""
        text += f"{block}\n\n"
    return text


def _section(checked: Checked) -> str | None:
    result = checked.result
    if result.status in ("passed", "skipped"):
        return None
    curve = draw_curve(checked, TEXT_WIDTH, unicode=False)
    parts = [
        f"### {markdown.inline(result.name)}",
        markdown.inline(result.message),
        markdown.fence(curve.plain) if curve else "",
        "\n".join(f"- **{label}:** {markdown.inline(text)}" for label, text in evidence(checked)),
        markdown.details("Output", markdown.fence(result.detail)) if result.detail else "",
    ]
    return "\n\n".join(filter(None, parts))
