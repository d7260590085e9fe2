"""What a kind of fix is given: the measured run, and the user's code. It has nothing of a scenario's variants."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import libcst as cst

from leakrepro.experiments.fix.editing import Source
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.inspection import Holder
from leakrepro.record.model import Record


class Case(NamedTuple):
    record: Record  # of a run with --explain
    diagnosis: Diagnosis  # the record's own, or one of its `also`
    sources: Mapping[Path, Source]  # the user's Python files that the run imported
    script: Path  # the one of them that starts the program
    cwd: Path
    arguments: Sequence[str]  # the script's own
    # Runs Python code with the program's interpreter, in the sandbox, and returns what it printed, or "" if it failed.
    # Importing a framework takes seconds, so ask once. The same code is run only once.
    ask: Callable[[str], str]

    def statement_at(self, file: str | None, line: int | None) -> tuple[Source, cst.BaseStatement] | None:
        source = self.sources.get(Path(file or ""))
        statement = source.statement_at(line) if source and line else None
        return (source, statement) if source and statement else None

    @property
    def holder(self) -> Holder | None:
        """What was last seen of the diagnosis's holder."""
        snapshots = self.record.inspection.snapshots if self.record.inspection else []
        seen = [found for snapshot in snapshots for found in snapshot.holders if found.path == self.diagnosis.holder]
        return seen[-1] if seen else None
