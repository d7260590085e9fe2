"""The command to run after a run, for a person, a script or a coding agent."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro.record.model import Record
from leakrepro.record.secrets import LEFT_OUT
from leakrepro.record.start import start_of
from leakrepro.views.content.run import repeating_arguments

_BRIEF = ("--json", "--brief")


class NextStep(NamedTuple):
    reason: str
    command: Sequence[str] = ()


def next_step(record: Record, path: Path | None) -> NextStep:
    verdict, diagnosis = record.verdict, record.diagnosis
    if record.running and verdict.label != "leak" and path:
        return NextStep("The job is still running, so read it again later.", _leakrepro("show", *_BRIEF, str(path)))
    if record.command and record.command.runs_pytest and verdict.label in ("leak", "inconclusive"):
        return NextStep(
            "It says which tests keep memory. leakrepro must be installed beside pytest.",
            [*record.command.argv, "--leakrepro"],
        )
    if verdict.label in ("leak", "oversized"):
        if command := fixing_command(record, *_BRIEF):
            return NextStep("It finds the cause, tries changes on a copy, and writes a proven patch.", command)
        if record.inspection is None:
            return NextStep("It finds what keeps the memory, and the line.", _again(record, explain=True))
        if diagnosis.library and diagnosis.fix and "leakrepro report" in diagnosis.fix and path:
            report = _leakrepro("report", str(path), "--out", "bug-report")
            return NextStep("Try diagnosis.fix first. If the library is at fault, this writes a bug report.", report)
        again = [] if record.workload.is_attached else _again(record)  # The changed job will have another pid.
        return NextStep("Make the change in diagnosis.fix. Then measure it again, to see whether that worked.", again)
    if record.outcome == "crashed":
        return NextStep("The program failed. Fix that, and then measure it again.", _again(record))
    if verdict.label == "inconclusive":
        if verdict.suggested_steps and record.settings.steps:
            return NextStep("More steps are needed for a verdict.", _again(record, steps=verdict.suggested_steps))
        return NextStep("Do what verdict.reason says, and then measure it again.", _again(record))
    return NextStep("The steps that ran do not leak.")


def fixing_command(record: Record, *options: str) -> list[str]:
    """Return the `fix` command for the run's problem, or nothing if `fix` cannot run that program."""
    if record.verdict.label not in ("leak", "oversized") or LEFT_OUT in record.settings.env.values():
        return []
    if command := record.command:
        is_one_program = start_of(record.workload) and not (command.cell or record.cells or command.runs_pytest)
        if not is_one_program or command.attached or record.server or record.commit:
            return []
    elif record.settings.device == "gpu":
        return []
    settings = replace(record.settings, explain=False, timeout_seconds=None, seed=None, threads=None, device="cpu")
    if command and record.environment.get("CUDA_VISIBLE_DEVICES") == "":
        settings.env = settings.env | {"CUDA_VISIBLE_DEVICES": ""}  # This is what --device cpu does.
    arguments = repeating_arguments(replace(record, settings=settings, environment={}), is_here=True)
    return _leakrepro("fix", *options, *arguments[1:]) if arguments else []


def _again(record: Record, **settings: object) -> list[str]:
    """Return the command that repeats the run with these settings, or nothing if the record does not tell it."""
    if record.workload.is_attached:
        return _leakrepro("attach", *_BRIEF, str(record.pid)) if record.pid else []
    if LEFT_OUT in record.settings.env.values() or (record.command and record.command.cell):
        return []
    changed = replace(record, settings=replace(record.settings, **settings))
    arguments = repeating_arguments(changed, is_here=True)
    return _leakrepro(arguments[0], *_BRIEF, *arguments[1:]) if arguments else []


def _leakrepro(*arguments: str) -> list[str]:
    return ["leakrepro", *arguments]
