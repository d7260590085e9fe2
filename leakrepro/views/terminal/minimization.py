"""Show the result of `minimize`."""

from pathlib import Path

from rich.console import Console

from leakrepro.record.minimization import Minimization
from leakrepro.units import format_duration, plural
from leakrepro.views.terminal.console import emit, emit_verbatim, facts

LONGEST_SHOWN = 60  # lines of the script
_STOPS = {
    "finished": "",
    "out-of-time": "The time budget ran out. Run the same command again to go on.",
    "interrupted": "Interrupted. Run the same command again to go on.",
}


def show_minimization(console: Console, result: Minimization) -> None:
    if result.lines_after <= LONGEST_SHOWN:
        emit_verbatim(console, "\n" + Path(result.script).read_text(encoding="utf-8"))
    work = f"{plural(result.trials, 'trial')}, {format_duration(result.seconds)}"
    rows = [
        ("Lines", f"{result.lines_before:,} before, {result.lines_after:,} after ({work})"),
        ("Cause", result.cause.replace("-", " ").capitalize()),
        ("Holder", result.holder),
        ("Confirmed", "The same leak, in two fresh runs." if result.record else "Not yet, by any fresh run."),
        ("Stopped", _STOPS[result.stop]),
        *(("Note", note) for note in result.notes),
    ]
    emit(console, facts(rows))
    emit_verbatim(console, f"Script saved to {result.script}", "dim")
    if result.record:
        emit_verbatim(console, f"Record saved to {result.record}. `leakrepro report` makes a bug report of it.", "dim")
