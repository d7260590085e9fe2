"""The fix in a report. A diff shows too little of a file to redact, so it is made again from whole, redacted files."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro.errors import BadInputError
from leakrepro.files import printable, state_dir
from leakrepro.record.fix import Fix
from leakrepro.record.model import Record
from leakrepro.record.project import ProjectFile
from leakrepro.record.storage import convert_document, read_document
from leakrepro.report.project.contents import attachable_text, may_hold_secrets, small_text
from leakrepro.report.project.layout import Layout
from leakrepro.source.patches import WrittenDiff, unified_diff, written_diffs
from leakrepro.views.content.fix import proof_of

PATCH = "fix.patch"  # in the attachment
_MOST_SEARCHED = 500  # of the latest saved results


class ChangedFile(NamedTuple):
    old: ProjectFile | None
    new: ProjectFile


class ReportedFix(NamedTuple):
    fix: Fix
    changed: list[ChangedFile]
    relative_left_out: list[str]  # the files whose diffs cannot be shared

    @property
    def files(self) -> list[ProjectFile]:
        return [file for pair in self.changed for file in pair if file]


def gather_fix(fix: Fix, with_project: bool) -> ReportedFix:
    """Find each changed file's whole text, before and after. The user may have applied the patch since."""
    proof = proof_of(fix)
    if proof is None:
        return ReportedFix(fix, [], [])
    changed, left_out = [], []
    for diff in written_diffs(proof.diff):
        if texts := next(_versions(diff, Path(proof.folder), fix.before, with_project), None):
            old, new = (ProjectFile(diff.name, text, _is_code(diff, fix.before)) for text in texts)
            changed.append(ChangedFile(None if diff.is_new else old, new))
        else:
            left_out.append(diff.name)
    return ReportedFix(fix, changed, left_out)


def _is_script(diff: WrittenDiff, record: Record) -> bool:
    workload = record.workload
    if workload.is_command:
        return f"/{workload.script}".endswith(f"/{diff.name}")
    return diff.name.endswith(".py") and diff.applied(workload.source) is not None


def _is_code(diff: WrittenDiff, record: Record) -> bool:
    return diff.name.endswith(".py") or _is_script(diff, record)


def _versions(diff: WrittenDiff, folder: Path, record: Record, with_project: bool) -> Iterator[tuple[str, str]]:
    texts = [record.workload.source] if _is_script(diff, record) else []
    layout = Layout(record)
    # Under git's own header, the name is from a folder above.
    for path in (above / diff.name for above in (folder, *folder.parents)) if with_project else ():
        lists_packages = path.match("*requirements*") or path.match("requirements*/*") or path.match("constraints*")
        if diff.is_new:
            if path.suffix == ".py" or (lists_packages and not may_hold_secrets(path, layout)):
                yield "", diff.applied("") or ""
            return
        if os.path.isfile(path):
            is_list = lists_packages and not may_hold_secrets(path, layout)
            texts.append((small_text(path) if is_list else attachable_text(path, layout)) or "")
    for text in (text.replace("\r\n", "\n").removeprefix("\ufeff") for text in texts):
        if (new := diff.applied(text)) is not None:
            yield text, new
        if (old := diff.applied(text, reverse=True)) is not None:
            yield old, text


def with_public_diff(public: ReportedFix) -> ReportedFix:
    """Give a redacted fix the diff of its redacted files. A file is empty if its secrets could not be cut out."""
    if public.fix.proof is None:
        return public
    diffs, left_out = [], list(public.relative_left_out)
    for old, new in public.changed:
        diff = unified_diff(Path(new.relative_path), old.text.encode() if old else None, new.text.encode())
        if diff and new.text and (old is None or old.text):
            diffs.append(printable(os.fsdecode(diff)))
        else:
            left_out.append(new.relative_path)
    fix = replace(public.fix, proof=replace(public.fix.proof, diff="".join(diffs)), patch=PATCH if diffs else None)
    return public._replace(fix=fix, relative_left_out=left_out)


def find_proven_fix(record: Record) -> tuple[Fix, Path] | None:
    """Find the latest saved fix that was proven for this run's program and problem."""
    if record.verdict.label not in ("leak", "oversized") or not record.workload.source:
        return None
    for path in sorted((state_dir() / "runs").glob("*.json"), reverse=True)[:_MOST_SEARCHED]:
        with contextlib.suppress(OSError, BadInputError), path.open("rb") as file:
            if b'"kind":"fix"' in file.read(64):
                fix = convert_document(read_document(path), Fix, path)
                if proof_of(fix) and _is_same_problem(record, fix.before):
                    return fix, path
    return None


def _is_same_problem(record: Record, other: Record) -> bool:
    def identity(run: Record) -> Sequence[object]:
        workload, releases = run.workload, [run.packages.get(name) for name in public_packages]
        program = workload.source, workload.script or workload.name, workload.folder, list(workload.arguments)
        return *program, releases, run.verdict.label

    public_packages = set(record.imported) - {own.name for own in record.own_packages} - set(record.local_packages)
    holders = {run.diagnosis.holder for run in (record, other)} - {None}
    return identity(record) == identity(other) and len(holders) <= 1 and not _has_other_modules(record, other)


def _has_other_modules(record: Record, other: Record) -> bool:
    """A record has only the script's source. A module that was edited after the earlier run may differ between them."""
    earlier = min(datetime.fromisoformat(run.created).timestamp() + 1 for run in (record, other))
    return any(os.path.isfile(own.file) and os.path.getmtime(own.file) > earlier for own in record.own_modules)
