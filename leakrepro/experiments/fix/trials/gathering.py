"""Gather what a trial computed: its output, its log, the files that it wrote, and the witness's notes."""

import contextlib
import os
from pathlib import Path
from typing import cast

from leakrepro.experiments.altered.scratch import Scratch
from leakrepro.experiments.fix.results.contents import lines_of
from leakrepro.experiments.fix.results.lines import without_accidents
from leakrepro.experiments.fix.results.texts import Kind, Results, Text
from leakrepro.runner.sandbox import Written
from leakrepro.runner.variables import without_secret_values
from leakrepro.units import MIB

LONGEST_TEXT = 4 * MIB  # Of a longer output, only the start and the end are compared.


class Gatherer:
    """For one trial. Make it before the run, since it clears the files that the witness writes."""

    def __init__(self, scratch: Scratch, cwd: Path, secrets: set[str]) -> None:
        self._scratch, self._cwd, self._secrets = scratch, cwd, secrets
        self.output, self.notes = scratch.root / "output.log", scratch.root / "notes.tsv"
        for path in (self.output, self.notes):
            path.unlink(missing_ok=True)
        self._files: list[Text] = []

    def add_outside(self, written: Written) -> None:
        """Outside the project, hidden folders have libraries' caches. A temporary module is a compiler's work."""
        is_module = written.is_temporary and written.name.endswith((".py", ".so", ".cpp"))
        if not is_module and not any(part.startswith(".") for part in Path(written.name).parts):
            self._add_file("temporary" if written.is_temporary else "file", written.name, written.path)

    def results(self, log: Path) -> Results:
        for path in self._scratch.written():
            if path.is_file() and not path.is_symlink():
                self._add_file("file", os.path.relpath(self._scratch.restore(str(path)), self._cwd), path)
        notes: dict[str, list[str]] = {}
        for line in self._lines(self.notes):
            key, _, text = line.partition("\t")
            notes.setdefault(key, []).append(text)
        ran = notes.pop("ran", [])
        texts = [
            Text(kind="output", name="", lines=self._lines(self.output)),
            Text(kind="log", name="", lines=self._lines(log)),
            *sorted(self._files, key=lambda text: text.name),
        ]
        for key, lines in notes.items():
            kind, _, name = key.partition(":")
            texts.append(Text(kind=cast(Kind, kind), name=name, lines=lines))
        return Results(texts=texts, ran=ran)

    def _lines(self, path: Path) -> list[str]:
        if not path.is_file():
            return []
        with path.open("rb") as file:
            lines = file.read(LONGEST_TEXT).split(b"\n")
            if path.stat().st_size > LONGEST_TEXT:  # Whole lines only, since a time's length moves the cuts.
                file.seek(max(LONGEST_TEXT, path.stat().st_size - LONGEST_TEXT))
                lines = lines[:-1] + file.read().split(b"\n")[1:]
        return [self._plain(line.decode(errors="replace")) for line in lines if line]

    def _plain(self, line: str) -> str:
        """A line that differs is quoted in the saved result, which must not have the value of a secret variable."""
        return without_secret_values(self._scratch.restore(line), self._secrets)

    def _add_file(self, kind: Kind, name: str, path: Path) -> None:
        if "__pycache__" in path.parts:
            return
        name = without_accidents(name.encode(errors="replace").decode(), is_temporary=kind == "temporary")
        with contextlib.suppress(OSError):
            self._files.append(Text(kind=kind, name=name, lines=list(map(self._plain, lines_of(path)))))
