"""Show the result of `fix`."""

import shlex

from rich.console import Console
from rich.text import Text

from leakrepro.record.fix import Fix
from leakrepro.units import format_duration, plural
from leakrepro.views.content.fix import (
    ALTERS_RESULTS,
    applying_commands,
    conclusion_of,
    fix_result,
    outcome_of,
    proof_of,
)
from leakrepro.views.terminal.console import emit, emit_verbatim, facts, literal
from leakrepro.views.terminal.result import show_runs

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_STOPS = {"out-of-time": "The time budget ran out.", "interrupted": "Interrupted."}


def show_fix(console: Console, fix: Fix) -> None:
    proof = proof_of(fix)
    lead, sentence = conclusion_of(fix)
    colour = "red" if proof is None else "yellow" if proof.alters_results else "green"
    emit(console, literal(fix.before.workload.label, "bold"), "")
    emit(console, Text.assemble(literal(f"{lead.upper()} ", f"bold {colour}"), literal(sentence)), "")
    if proof:
        if proof.alters_results:
            emit(console, literal(ALTERS_RESULTS, "yellow"), "")
        _show_diff(console, proof.diff)
        show_runs(console, fix_result(fix))
    _show_tried(console, fix)
    if commands := applying_commands(fix):
        emit(console, literal("Your files are as they were. To make the change:", "bold"))
        emit_verbatim(console, "\n".join(f"  {command}" for command in commands))
    if fix.stop in _STOPS:
        emit(console, literal(f"{_STOPS[fix.stop]} Run the same command again to go on from here.", "yellow"))
        if fix.command:
            emit_verbatim(console, f"  {shlex.join(['leakrepro', *fix.command])}")


def _show_diff(console: Console, diff: str) -> None:
    if diff:
        for line in diff.replace("\r\n", "\n").removesuffix("\n").split("\n"):
            emit_verbatim(console, line, _DIFF_STYLES.get(line[:1], ""))
        emit(console, "")


def _show_tried(console: Console, fix: Fix) -> None:
    rows = [
        (outcome_of(each).capitalize(), Text("\n").join([literal(each.change), literal(each.reason, "dim")]))
        for each in fix.tried
        if each.result != "proven"
    ]
    if rows:
        work = f"Tried {plural(len(fix.tried), 'change')} in {format_duration(fix.seconds)}."
        emit(console, literal(f"{work} Not proven:", "bold"), facts(rows), "")
