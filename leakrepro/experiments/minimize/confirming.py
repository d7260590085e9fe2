"""Confirm a script in fresh runs, just as it will be saved: with private text replaced, and only its own files."""

import ast
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from leakrepro.experiments.altered.until import Until
from leakrepro.experiments.minimize.leak import Leak
from leakrepro.experiments.minimize.reducer import blamed_statement
from leakrepro.experiments.minimize.script.layout import laid_out, script_block
from leakrepro.experiments.minimize.script.looked_for import widening
from leakrepro.experiments.minimize.script.parcel import Needs, Parcel, packed
from leakrepro.experiments.minimize.script.places import MARK
from leakrepro.experiments.minimize.starts import Program
from leakrepro.experiments.minimize.trees.editing import mark_of
from leakrepro.experiments.minimize.trials.runner import Trials
from leakrepro.probe.program.distributions import canonical
from leakrepro.record.model import Record
from leakrepro.redaction.dependence import dependence_note
from leakrepro.redaction.public import Context, public_script
from leakrepro.report.project.folder import files_folder_of
from leakrepro.report.project.layout import Layout
from leakrepro.report.project.naming import named_files
from leakrepro.report.source import read_source
from leakrepro.source.syntax import strings_in
from leakrepro.units import format_duration, listed

log = logging.getLogger(__name__)

SHORTEST_CONFIRMATION = 20  # seconds; A script that goes on for longer is stopped once its leak has shown.


class Result(NamedTuple):
    parcel: Parcel  # as it is to be saved
    leak: Leak
    runs: int  # the fresh runs that showed the leak
    record: Record | None  # of a run of the parcel
    notes: list[str]


def shows_the_leak(leak: Leak, tree: ast.Module, source: str, record: Record) -> bool:
    blamed = blamed_statement(tree, source, record)
    log.debug("%s%s", source, (record.outcome, record.verdict.reason, record.diagnosis.cause, record.diagnosis.holder))
    is_same = leak.is_in(record, is_at_its_line=_is_at_its_line(leak, blamed, record))
    # A shortfall of up to 2 is allowed, or a script that only just passed its trial would often fail here.
    return is_same and leak.shortfall(record) <= 2 and record.outcome != "crashed"


def _is_at_its_line(leak: Leak, blamed: ast.stmt | None, record: Record) -> bool:
    if blamed:
        return mark_of(blamed) == "leak"
    return leak.place == f"{os.path.basename(record.diagnosis.file or '')}:{record.diagnosis.line}"


class Confirmer:
    def __init__(
        self, program: Program, trials: Trials, out: Path, requirements_of: Callable[[Record], list[str]]
    ) -> None:
        self._program, self._trials, self._out, self._requirements_of = program, trials, out, requirements_of
        self.partly: Result | None = None  # the first script that leaked in the project, but not as it would be saved

    def confirm(self, tree: ast.Module, leak: Leak, seconds: float) -> Result | None:
        """The first run is in a copy of the project, and shows what the script imports and reads."""
        source = laid_out(tree)
        first = self._trials.run_fresh(source, seconds, self._until(leak, tree, source))
        if not shows_the_leak(leak, tree, source, first):
            return None
        tried = []
        for needs in widening(self._measured_needs(first), Layout(self._program.original), self._code_of(first)):
            private = self._parcel(tree, needs, first)
            if (private.source, private.entries, private.data) in tried:
                continue
            tried.append((private.source, private.entries, private.data))
            public, notes = self._public(private)
            self.partly = self.partly or Result(public, leak, 1, None, [*notes, *self._notes_on(public)])
            last = self._run(public, leak, seconds)
            # The holder's path may have a replaced key in it, so then the line stands for the holder.
            same = {(run.verdict.label, run.diagnosis.cause, run.diagnosis.code) for run in (first, last)}
            is_alike = bool(notes) and len(same) == 1 and last.outcome != "crashed"
            if is_alike or shows_the_leak(leak, public.tree, public.source, last):
                return Result(public, leak, 2, last, [*notes, *self._notes_on(public, last)])
            if notes and shows_the_leak(leak, private.tree, private.source, last := self._run(private, leak, seconds)):
                notes.append("With those replacements it did not show the leak. It was confirmed with the real values.")
                notes += filter(None, [dependence_note(private.source, public.source, self._out.name)])
                return Result(public, leak, 2, last, [*notes, *self._notes_on(public, last)])
        return None

    def unconfirmed(self, tree: ast.Module, leak: Leak) -> Result:
        """No run has shown what this script needs, so it gets all that it may need."""
        program, source = self._program, laid_out(tree)
        found = read_source(source, drop_main=False)
        uses_modules = not found or not program.modules.keys().isdisjoint([*found.imports, *found.optional_imports])
        code = {path: program.sources[path] for path in program.modules.values()} if uses_modules else {}
        script = {program.script: source.replace(MARK, "")}
        needs = Needs([*code, *named_files(Layout(program.original), code | script, [])], [])
        public, notes = self._public(self._parcel(tree, needs, program.original))
        return Result(public, leak, 0, None, [*notes, *self._notes_on(public)])

    def _code_of(self, record: Record) -> dict[Path, str]:
        modules = (Path(own.file) for own in record.own_modules)
        script = {Path(record.workload.script or ""): record.workload.source}
        return {path: self._program.sources.get(path, "") for path in modules} | script

    def _measured_needs(self, record: Record) -> Needs:
        scratch, script = self._trials.scratch, Path(record.workload.script or "")
        modules = [Path(own.file) for own in record.own_modules]
        read = scratch.files_read()
        # Only a file system that notes when a file is read has noted the script. Nothing is noted inside a link.
        unseen = [path for path in read if os.path.isdir(path)] if script in read else [Path("/")]
        if unseen:
            named = named_files(Layout(self._program.original), self._code_of(record), [])
            read += [path for path in named if any(map(path.is_relative_to, unseen))]
        kept = [path for path in read if path != script and "__pycache__" not in path.parts]
        kept = [path for path in kept if not path.parent.name.endswith((".egg-info", ".dist-info"))]
        return Needs([*modules, *kept], scratch.folders_written())

    def _parcel(self, tree: ast.Module, needs: Needs, record: Record) -> Parcel:
        parcel = packed(tree, needs, self._program.original, self._out)
        python = ".".join(record.versions.get("python", "").split(".")[:2])
        return parcel._replace(source=script_block(python, self._requirements_of(record)) + laid_out(parcel.tree))

    def _public(self, parcel: Parcel) -> tuple[Parcel, list[str]]:
        """Replace private text. Only the original has the names that show which text is secret."""
        program = self._program
        strings = set(re.findall(r"""["']([^"'\n]{4,})["']""", parcel.source))
        attached = {file.text for file in parcel.files}
        others = (text for text in program.sources.values() if text not in attached and text != program.target.source)
        sources = [program.target.source, *(text for text in others if any(string in text for string in strings))]
        context = Context(sources, program.target.script_arguments)
        public = public_script(parcel.source, context, [program.original], parcel.files)
        source, files = public.value
        notes = []
        if (source, files) != (parcel.source, parcel.files):
            notes.append(f"Private text was replaced: {public.review.summary()}.")
        if parcel.secrets:
            notes.append(f"Files that may hold secrets were saved empty: {listed(list(parcel.secrets))}.")
        return parcel._replace(source=source, files=files).without_secrets(), notes

    def _run(self, parcel: Parcel, leak: Leak, seconds: float) -> Record:
        until = self._until(leak, parcel.tree, parcel.source)
        return self._trials.run_apart(self._out, parcel.save_with_data, seconds, until)

    @staticmethod
    def _until(leak: Leak, tree: ast.Module, source: str) -> Until:
        return Until(lambda record: shows_the_leak(leak, tree, source, record), SHORTEST_CONFIRMATION)

    def _notes_on(self, parcel: Parcel, record: Record | None = None) -> list[str]:
        notes, folder = [], files_folder_of(self._out)
        if parcel.data:
            notes.append(
                f"It still reads data of yours, which was not saved with it. Before you run it, copy this or a "
                f"stand-in to the same path in {folder.name}: {listed(list(parcel.data))}."
            )
        if _names_a_file(parcel.tree):
            notes.append("It names a file by its whole path, so check what it reads before you share it.")
        if record is None:
            return notes
        outside = (own.name for own in record.own_modules if not Path(own.file).is_relative_to(folder))
        if names := sorted({name.partition(".")[0] for name in outside}):
            notes.append(f"It still imports {listed(names)} from your project, which no pin provides.")
        own = {package.name for package in self._program.original.own_packages}
        own.update(canonical(name.partition(".")[0]) for name in self._program.modules)
        if local := [name for name in record.local_packages if name in record.imported and name not in own]:
            notes.append(f"It needs {listed(local)}, which is not pinned, as it was installed from a folder.")
        if record.outcome == "timeout":
            notes.append(f"It had not ended after {format_duration(record.seconds)}. Run it under a memory limit.")
        elif record.outcome != "completed":
            notes.append(f"It does not end by itself. {record.ending}")
        return notes


def _names_a_file(tree: ast.Module) -> bool:
    """Whether the script names a file by its whole path, which a run in an empty folder can still read."""
    return any(re.match(r"[/~].*\w", text) and os.path.exists(os.path.expanduser(text)) for text in strings_in(tree))
