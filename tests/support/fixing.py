"""Make a case for a kind of fix from source text, without running anything."""

import difflib
from pathlib import Path
from textwrap import dedent

import msgspec

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.editing import Source
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.inspection import Contents, Holder, Inspection, Snapshot
from tests.support.records import record_of

FOLDER = Path("/project")
SCRIPT = FOLDER / "train.py"
# A comment that gives the diagnosis one of its lines, and the prefix of that line's fields.
MARKS = {"# leaks": "", "# allocates": "allocated_", "# creates": "created_"}


def case_of(script, modules=None, seen=None, ask=lambda code: "", arguments=(), steps=200, **diagnosis):
    """`modules` has other files by name. `seen` has fields of the holder, and other keywords those of the diagnosis."""
    texts = {SCRIPT: script} | {FOLDER / name: text for name, text in (modules or {}).items()}
    texts = {path: dedent(text).lstrip("\n") for path, text in texts.items()}
    for path, text in texts.items():
        for number, line in enumerate(text.splitlines(), 1):
            for mark, prefix in MARKS.items():
                if mark in line:
                    diagnosis = {f"{prefix}file": str(path), f"{prefix}line": number} | diagnosis
    found = Diagnosis(**diagnosis)
    snapshots = [Snapshot(scope="script", holders=[_holder(found.holder, seen or {})])] if found.holder else []
    record = record_of(live=[0] * steps)
    record = msgspec.structs.replace(record, diagnosis=found, inspection=Inspection(snapshots=snapshots))
    sources = {path: Source(path, text.encode()) for path, text in texts.items()}
    return Case(record, found, sources, SCRIPT, FOLDER, arguments, ask)


def _holder(path, fields):
    names = [path.partition("[")[0].rpartition(".")[2]]
    usual = {"names": names, "file": str(SCRIPT), "kind": "list", "before": Contents(), "after": Contents()}
    return Holder(path=path, **usual | fields)


def diff_of(case, change):
    """The lines that a change removes and adds, as "-old" and "+new", without their indentation or marks."""
    found = []
    for path, content in change.files.items():
        compile(content, path, "exec")
        before, after = (_unmarked(text.decode()) for text in (case.sources[path].content, content))
        lines = list(difflib.unified_diff(before, after, n=0))[2:]
        found += [line[0] + line[1:].strip() for line in lines if line[0] in "+-" and line[1:].strip()]
    return found


def added_by(kind, case):
    """For each change of a kind, the likeliest first, the lines that it adds."""
    changes = sorted(kind(case), key=lambda change: change.likelihood)
    return ["\n".join(line[1:] for line in diff_of(case, change) if line[0] == "+") for change in changes]


def _unmarked(text):
    for mark in MARKS:
        text = text.replace(f"  {mark}", "")
    return text.splitlines()
