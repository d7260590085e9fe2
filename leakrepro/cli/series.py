"""What the commands that make a series of runs share: their progress, and how they hand over the result."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from leakrepro.cli import exits, options
from leakrepro.cli.knobs import given_command, own_arguments
from leakrepro.cli.outcome import print_result, save_exports
from leakrepro.units import format_size
from leakrepro.views.terminal.console import emit_verbatim, make_console

if TYPE_CHECKING:
    from leakrepro.experiments.run import SavedRun
    from leakrepro.views.content.result import Result
    from leakrepro.views.export import Export

_OUTPUT_OPTIONS = ("--out", "--plot")


def announce(name: str, place: str, saved: "SavedRun") -> None:
    """Print one line about a run on stderr. A failed run also gets its traceback and the end of its log."""
    from leakrepro.views.terminal.result import show_failure

    record, console = saved.record, make_console(stderr=True)
    if exits.for_outcome(record.outcome) == exits.CANNOT_MEASURE:
        so_far = f" The verdict so far: {record.verdict.label}." if record.outcome == "timeout" else ""
        emit_verbatim(console, f"[{place}] {name}: {record.ending}{so_far}", "red")
        show_failure(console, record)
        emit_verbatim(console, f"The whole log is in {saved.log}\n")
    else:
        peak = f", peak {format_size(record.peak_bytes)}" if record.peak_bytes else ""
        emit_verbatim(console, f"[{place}] {name}: {record.verdict.label}{peak}", "dim")


def typed_command(context: typer.Context) -> list[str]:
    """Return this command's arguments in a form that can be published: without output paths or secrets."""
    from leakrepro.files import printable
    from leakrepro.runner.envs.requirements import without_credentials
    from leakrepro.runner.variables import redact

    kept = []
    words = map(printable, [context.info_name or "", *own_arguments(context)])
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in (*_OUTPUT_OPTIONS, "--env") and not equals:
            value = next(words, "")
        if flag == "--env":
            name, _, text = value.partition("=")
            kept += [flag, f"{name}={redact({name: text})[name]}"]
        elif flag not in (*_OUTPUT_OPTIONS, "--json", "--brief"):
            kept.append(without_credentials(word))
    command = list(map(printable, given_command(context)))  # The watched command's own --out or --json must stay.
    return [*kept, "--", *command] if command else kept


def deliver(result: "Result", path: Path, exports: Sequence["Export"], json: options.JsonForm) -> None:
    """Print the result and then save it. In that order, a disk that has filled meanwhile cannot lose the answer."""
    from leakrepro.record.storage import save_document
    from leakrepro.views.terminal.result import show_result

    console = make_console(stderr=bool(json))
    try:
        if json:
            print_result(result, json, path)
        else:
            show_result(console, result)
    finally:
        save_document(result.document, path)
    notes = make_console(stderr=True)
    emit_verbatim(notes, f"Saved to {path}", "dim")
    save_exports(result, exports, notes)
