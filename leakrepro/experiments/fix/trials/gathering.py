"""Gather what a trial computed: its output, its log, the files that it wrote, and the witness's notes."""

import contextlib
import csv
import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from leakrepro.experiments.altered.scratch import Scratch
from leakrepro.experiments.fix.results.lines import without_accidents
from leakrepro.experiments.fix.results.texts import Kind, Results, Text
from leakrepro.experiments.fix.trials.marks import LOSS
from leakrepro.runner.sandbox import Written
from leakrepro.units import MIB

LONGEST_TEXT = 4 * MIB  # A longer file is compared by its hash, and a longer output by its start and its end.


class Gatherer:
    """For one trial. Make it before the run, since it clears the files that the witness writes."""

    def __init__(self, scratch: Scratch, cwd: Path) -> None:
        self._scratch, self._cwd = scratch, cwd
        self.output, self.notes = scratch.root / "output.log", scratch.root / "notes.tsv"
        for path in (self.output, self.notes):
            path.unlink(missing_ok=True)
        self._files: list[Text] = []

    def add_outside(self, written: Written) -> None:
        """Outside the project, hidden folders have libraries' caches and settings."""
        if not any(part.startswith(".") for part in Path(written.name).parts):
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
            texts.append(Text(kind="loss" if kind == LOSS else "value", name=name, lines=lines))
        return Results(texts=texts, ran=ran)

    def _lines(self, path: Path) -> list[str]:
        if not path.is_file():
            return []
        with path.open("rb") as file:
            lines = file.read(LONGEST_TEXT).split(b"\n")
            if path.stat().st_size > LONGEST_TEXT:  # Whole lines only, since a time's length moves the cuts.
                file.seek(max(LONGEST_TEXT, path.stat().st_size - LONGEST_TEXT))
                lines = lines[:-1] + file.read().split(b"\n")[1:]
        return [self._scratch.restore(line.decode(errors="replace")) for line in lines if line]

    def _add_file(self, kind: Kind, name: str, path: Path) -> None:
        if "__pycache__" in path.parts:
            return
        name = without_accidents(name.encode(errors="replace").decode(), is_temporary=kind == "temporary")
        with contextlib.suppress(OSError):
            text = _read_text(path)
            if text is None:
                self._files.append(Text(kind=kind, name=name, lines=_hashes(path), is_hashed=True))
            elif text or kind == "file":
                self._files.append(
                    Text(kind=kind, name=name, lines=_as_lines(self._scratch.restore(text), path.suffix))
                )


def _read_text(path: Path) -> str | None:
    with contextlib.suppress(UnicodeDecodeError):
        if path.stat().st_size <= LONGEST_TEXT and "\0" not in (text := path.read_bytes().decode()):
            return text
    return None


def _hashes(path: Path) -> list[str]:
    """An archive, such as a checkpoint, is hashed by its members. Their dates differ from run to run."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [f"{member.filename} h{member.CRC:08x}{member.file_size:x}" for member in archive.infolist()]
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        with path.open("rb") as file:
            return [f"h{_sha256(file)}"]


def _sha256(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while block := file.read(MIB):
        digest.update(block)
    return digest.hexdigest()


def _as_lines(text: str, suffix: str) -> list[str]:
    """In a table or a JSON file, each value is put beside its name, which tells a time from a result."""
    with contextlib.suppress(ValueError, csv.Error, RecursionError):
        if suffix == ".json":
            return list(_leaves("", json.loads(text)))
        if suffix in (".csv", ".tsv") and text[:1].strip('"').isidentifier():
            names, *rows = csv.reader(io.StringIO(text), delimiter="," if suffix == ".csv" else "\t")
            cells = ([f"{name}={cell}" for name, cell in zip(names, row, strict=True)] for row in rows)
            return [",".join(names), *map(", ".join, cells)]
    return text.splitlines()


def _leaves(path: str, value: object) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, part in value.items():
            yield from _leaves(f"{path} {key}".strip(), part)
    elif isinstance(value, list) and value:
        for part in value:
            yield from _leaves(path, part)
    else:
        yield f"{path}: {json.dumps(value)}"
