"""Show the result of `minimize`."""

from pathlib import Path

from rich.console import Console

from leakrepro.record.minimization import Minimization
from leakrepro.units import format_duration, listed, plural
from leakrepro.views.terminal.console import emit, emit_verbatim, facts

LONGEST_SHOWN = 60  # lines of the script
_STOPS = {
    "finished": "",
    "out-of-time": "The time budget ran out. Run the same command again to go on.",
    "interrupted": "Interrupted. Run the same command again to go on.",
}
_CONFIRMED = (
    "No. No fresh run of this script has shown the leak.",
    "Only in a copy of your project. As it is saved, with its own files, it has not shown the leak.",
    "The same leak, in two fresh runs.",
)


def show_minimization(console: Console, result: Minimization) -> None:
    source = Path(result.script).read_text(encoding="utf-8")
    if sum(map(bool, source.split("\n"))) <= LONGEST_SHOWN:
        emit_verbatim(console, "\n" + source)
    work = f"{plural(result.trials, 'trial')}, {format_duration(result.seconds)}"
    rows = [
        ("Lines", f"{result.lines_before:,} before, {result.lines_after:,} after ({work})"),
        ("Cause", result.cause.replace("-", " ").capitalize()),
        ("Holder", result.holder),
        ("Confirmed", _CONFIRMED[result.confirming_runs]),
        ("Needs", listed(result.files)),
        ("Stopped", _STOPS[result.stop]),
        *(("Note", note) for note in result.notes),
    ]
    emit(console, facts(rows))
    emit_verbatim(console, f"Script saved to {result.script}", "dim")
    if result.record:
        emit_verbatim(console, f"Record saved to {result.record}. `leakrepro report` makes a bug report of it.", "dim")
