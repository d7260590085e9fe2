"""Show a run that has just ended."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from leakrepro.cli.options import JsonForm, print_json
from leakrepro.views.terminal.console import emit_verbatim, make_console

if TYPE_CHECKING:
    from leakrepro.experiments.run import SavedRun
    from leakrepro.views.content.result import Result
    from leakrepro.views.export import Export


def present_run(run: "SavedRun", console: Console, exports: Sequence["Export"], json: JsonForm) -> None:
    from leakrepro.messages.accounts import WHICH_TESTS
    from leakrepro.views.content.next_step import fixing_command
    from leakrepro.views.content.run import run_result
    from leakrepro.views.terminal.result import show_failure, show_record

    record = run.record
    if json:
        print_result(run_result(record), json, None if run.unsaved else run.path)
    else:
        show_record(console, record)
    if record.outcome in ("crashed", "timeout") and run.log.exists():  # a watched command has shown its own output
        errors = make_console(stderr=True)
        show_failure(errors, record)
        emit_verbatim(errors, f"\nError: {record.ending}\nThe whole log is in {run.log}", "red")
    can_explain = record.inspection is None and not record.workload.is_attached
    if record.verdict.label == "leak" and can_explain and not json:
        other = "the threads running" if record.verdict.threads else "the files open"
        kept = other if record.verdict.only_other_leak else "the memory"
        emit_verbatim(console, f"Add --explain to find what keeps {kept}, and the line to change.", "dim")
    if not json and (command := fixing_command(record)):
        emit_verbatim(console, f"To find a fix and prove it: {shlex.join(command)}")
    if record.command and record.command.runs_pytest and WHICH_TESTS not in record.verdict.reason and not json:
        emit_verbatim(console, WHICH_TESTS, "dim")
    emit_verbatim(console, run.unsaved or f"Record saved to {run.path}", "red" if run.unsaved else "dim")
    if exports:
        save_exports(run_result(record), exports, console)


def print_result(result: "Result", form: JsonForm, path: Path | None) -> None:
    from leakrepro.views.content.brief import brief_of

    print_json(brief_of(result, path) if form == "brief" else result.document)


def save_exports(result: "Result", exports: Sequence["Export"], console: Console) -> None:
    for export in exports:
        emit_verbatim(console, export.save(result), "dim")
