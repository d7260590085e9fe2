"""The whole of `minimize`: find the leak, shrink the script, and confirm the result in fresh runs."""

import ast
import contextlib
import hashlib
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro import __version__
from leakrepro.errors import BadInputError, LeakreproError
from leakrepro.experiments.altered.original import LONGEST_FIRST_RUN
from leakrepro.experiments.altered.program import AlteredProgram
from leakrepro.experiments.altered.resuming import digest_of, progress_path
from leakrepro.experiments.altered.scratch import Scratch
from leakrepro.experiments.altered.target import Target, interpreter_for
from leakrepro.experiments.minimize.confirming import Confirmer, Result, shows_the_leak
from leakrepro.experiments.minimize.first_run import SHORTEST_SECONDS, find_leak
from leakrepro.experiments.minimize.lasting import TIMES_LONGER, LongRuns
from leakrepro.experiments.minimize.leak import Leak
from leakrepro.experiments.minimize.progress import Progress, load_progress, save_progress
from leakrepro.experiments.minimize.reducer import OutOfTime, Reducer
from leakrepro.experiments.minimize.script.bundle import parse_file
from leakrepro.experiments.minimize.script.layout import with_imports_first
from leakrepro.experiments.minimize.starts import Program, Start
from leakrepro.experiments.minimize.trees.editing import count_lines, source_of
from leakrepro.experiments.minimize.trials.runner import Interrupted, Trials
from leakrepro.files import require_writable
from leakrepro.record.minimization import Minimization, Stop
from leakrepro.record.model import FORMAT, Record
from leakrepro.record.storage import choose_destination, fresh_name, save_document
from leakrepro.report.project.contents import MANIFEST
from leakrepro.report.project.folder import files_folder_of
from leakrepro.runner import machine
from leakrepro.runner.processes.signals import catch_interrupts
from leakrepro.units import plural
from leakrepro.workload import environments
from leakrepro.workload.base import outside_settings
from leakrepro.workload.options import Options

log = logging.getLogger(__name__)

_UNDONE = "A smaller script grew differently in a longer run, so this is an earlier one."
_LONG_RUN_NOTES: dict[bool | None, list[str]] = {  # by whether the growth levels off
    False: [],
    None: ["It could not be run for longer, so it is not known whether its growth goes on."],
    True: [
        f"In a run {TIMES_LONGER} times as long its growth levels off, so it may be a cache that is filling. "
        "Watch your program for longer before you report a leak."
    ],
}


class Request(NamedTuple):
    target: Target
    out: Path
    options: Options
    budget: float  # seconds
    force: bool
    network: bool
    requirements_of: Callable[[Record], list[str]]


def minimize(request: Request) -> Minimization:
    machine.require_linux()
    began, target, options = time.monotonic(), request.target, request.options
    if target.script:
        parse_file(target.source, target.script)
    state = progress_path("minimize", __version__, target, replace(options, timeout=None, memory_limit=None))
    progress = load_progress(state)
    _check_out(request, progress)
    python, built = interpreter_for(target, options)
    settings = outside_settings(replace(options, explain=True), options.memory_limit or machine.default_memory_limit())
    with (
        catch_interrupts() as signals,
        tempfile.TemporaryDirectory(prefix="leakrepro-", ignore_cleanup_errors=True) as root,
    ):
        scratch = Scratch(Path(root).resolve(), [target.cwd, target.folder], request.network)
        with contextlib.closing(
            Trials(target, AlteredProgram(python, target.cwd, settings, scratch, signals))
        ) as trials:
            work = _Work(request, trials, state, progress, began + request.budget)
            stop, result = work.run()
    path = None
    if result.record:
        path = choose_destination(None, fresh_name("minimize"))
        save_document(environments.note_environment(result.record, built), path)
    parcel, folder = result.parcel, files_folder_of(request.out)
    return Minimization(
        format=FORMAT,
        script=str(request.out),
        files=[str(folder / name) for name, content in parcel.entries.items() if content is not None],
        lines_before=work.program.lines,
        lines_after=count_lines(parcel.source) + sum(count_lines(file.text) for file in parcel.files if file.is_code),
        record=str(path) if path else None,
        confirming_runs=result.runs,
        cause=result.leak.cause,
        holder=result.leak.holder,
        stop=stop,
        trials=trials.count,
        seconds=round(time.monotonic() - began, 1),
        notes=result.notes,
    )


def _check_out(request: Request, progress: Progress | None) -> None:
    out, target, folder = request.out, request.target, files_folder_of(request.out)
    if out.suffix != ".py":
        raise BadInputError(f"--out: {out} is to be a Python script. Give a name that ends in .py.")
    is_imported = re.search(rf"^\s*(from|import) +{re.escape(out.stem)}\b", target.source, re.MULTILINE)
    _require_apart(out, [*filter(None, [target.script]), *([target.folder / out.name] if is_imported else [])])
    require_writable(out, "Give --out a path in a writable folder.")
    is_ours = out.exists() and progress and progress.saved_sha256 == hashlib.sha256(out.read_bytes()).hexdigest()
    if os.path.lexists(folder) and (folder.is_symlink() or not (folder / MANIFEST).is_file()):
        raise BadInputError(f"{folder} exists, and the script's own files would go there. Give another --out.")
    for path in (out, folder):
        if path.exists() and not (is_ours or request.force):
            raise BadInputError(f"{path} exists. Give another --out, or --force to replace it.")


def _require_apart(out: Path, originals: list[Path]) -> None:
    folder = files_folder_of(out).resolve()
    if any(
        path.exists() and (path.resolve().is_relative_to(folder) or (out.exists() and out.samefile(path)))
        for path in originals
    ):
        raise BadInputError(f"--out: {out} is part of the original, which is never changed. Give another name.")


class _Work:
    """One attempt to minimize, from the first run to the saved script."""

    def __init__(
        self, request: Request, trials: Trials, state: Path, earlier: Progress | None, deadline: float
    ) -> None:
        self._request, self._trials, self._state, self._deadline = request, trials, state, deadline
        self.program, self._progress = self._begin(earlier)
        self._out = Path(os.path.abspath(request.out))
        self._reducer: Reducer | None = None
        self._fault = ""
        self._has_gone_back = False  # The best script of the trials could not be confirmed.

    def _begin(self, earlier: Progress | None) -> tuple[Program, Progress]:
        request = self._request
        if earlier and digest_of((program := Program(request.target, earlier.original)).sources) == earlier.digest:
            log.info("Resuming from %s.", plural(count_lines(earlier.source) or program.lines, "line"))
            return program, earlier
        seconds = request.options.timeout or max(request.budget, LONGEST_FIRST_RUN)
        try:
            original = find_leak(request.target, self._trials, seconds, request.network)
        except Interrupted:
            raise KeyboardInterrupt from None  # Nothing is new, so there is nothing to save.
        program = Program(request.target, original)
        _require_apart(request.out, list(program.sources))
        progress = Progress(original=original, digest=digest_of(program.sources), leak=Leak.of(original, []))
        progress.saved_sha256 = earlier.saved_sha256 if earlier else ""
        log.info("Found: %s.", progress.leak.label)
        return program, progress

    def run(self) -> tuple[Stop, Result]:
        self._trials.include(self.program.original)
        confirmer = Confirmer(self.program, self._trials, self._out, self._request.requirements_of)
        stop: Stop = "finished"
        result = None
        try:
            try:
                self._shrink()
            except OutOfTime:
                stop = "out-of-time"
            except (Interrupted, LeakreproError):
                raise
            except Exception as error:  # The scripts that have leaked so far are still good.
                log.debug("The search failed.", exc_info=True)
                self._fault = f"The search ended early, at a fault in leakrepro ({type(error).__name__}: {error})."
            self._trials.close()
            result = self._confirm(confirmer)
        except Interrupted:
            stop = "interrupted"
        if result is None:
            best = (self._progress.tree, self._progress.leak) if self._progress.source else self.program.unchanged()[:2]
            result = confirmer.partly or confirmer.unconfirmed(*best)
        result = result._replace(notes=[*self._notes(result, stop), *result.notes])
        result.parcel.save(self._out)
        self._progress.saved_sha256 = hashlib.sha256(result.parcel.source.encode()).hexdigest()
        save_progress(self._progress, self._state)
        if stop == "finished" and result.record:
            self._state.unlink()
        return stop, result

    def _shrink(self) -> None:
        for start in self._starts():
            self._trials.search_libraries = not start.leak.is_in_script
            rejected = self._progress.rejected
            reducer = Reducer(start.tree, start.record, start.leak, self._trials, self.program.known_text, rejected)
            reducer.deadline, reducer.most_to_confirm = self._deadline, self._request.budget / 4
            self._reducer, self._start = reducer, start
            reducer.on_change = self._keep
            if start.record is not self.program.original:  # A fresh run has shown that this very script leaks.
                self._keep()
            if reducer.warm_up():
                reducer.reduce()
                return
            if self._progress.source:  # It leaks, though not in trials, so it is confirmed as it is.
                return
            self._reducer = None
            self._trials.forget_preloaded()

    def _starts(self) -> Iterator[Start]:
        progress = self._progress
        if progress.source:
            record = self._trials.run_fresh(progress.source, self._seconds)
            if shows_the_leak(progress.leak, progress.tree, progress.source, record):
                yield Start(progress.tree, progress.leak, record, progress.note)
            log.info("That script does not show the leak now, so this starts again.")
            progress.source, progress.marks, progress.rejected = "", [], set()
        yield from self.program.starts(self._trials, self._seconds_left)

    def _keep(self) -> None:
        assert self._reducer
        self._progress.take(self._reducer.tree)
        self._progress.leak, self._progress.note = self._start.leak, self._start.note
        save_progress(self._progress, self._state)

    def _confirm(self, confirmer: Confirmer) -> Result | None:
        """The smallest script that leaks in two fresh runs. The last to be tried is the whole program."""
        log.info("Confirming the result in fresh runs.")
        seconds = max(self._seconds, 2 * self._reducer.fresh_seconds if self._reducer else 0)
        if reducer := self._reducer:
            long_runs = LongRuns(self._trials, self._start.leak, reducer.surveys, seconds)
            history = long_runs.faithful(reducer.history)
            if has_undone := len(history) < len(reducer.history):
                reducer.go_back_to(len(history))
            for tree in _best_first(history):
                if result := confirmer.confirm(tree, self._start.leak, seconds):
                    notes = [_UNDONE] if has_undone else []
                    if self._progress.source:
                        notes += _LONG_RUN_NOTES[long_runs.levels_off(tree)]
                    return result._replace(notes=[*result.notes, *notes])
                if tree is history[-1]:
                    self._has_gone_back = bool(self._progress.source)
        return confirmer.confirm(*self.program.unchanged()[:2], seconds)

    def _notes(self, result: Result, stop: Stop) -> Iterator[str]:
        if self._fault:
            yield self._fault
        if result.record and self._has_gone_back:
            yield "A smaller script leaked in trials, but not in fresh runs, so this is an earlier one."
        if stop == "finished" and result.record and self._reducer is None:
            yield "No smaller script showed the same leak, so this one starts your whole program."
        if self._progress.note and result.leak == self._progress.leak:
            yield self._progress.note
        if not (result.leak.holder or result.leak.has_line):
            yield "No holder or line was found for this leak, so only its cause is known to be the same."
        if stop != "interrupted" and not result.runs:
            yield (
                f"The leak ({result.leak.label}) did not show again in a fresh run, even of the whole program. Check "
                "that `leakrepro watch --explain` names the same holder every time. More steps usually help."
            )

    @property
    def _seconds(self) -> float:
        return max(self._request.options.timeout or SHORTEST_SECONDS, 2 * self.program.original.seconds)

    def _seconds_left(self) -> float:
        self._trials.check_signals()
        if (left := self._deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return left


def _best_first(history: list[ast.Module]) -> Iterator[ast.Module]:
    """A trial can pass by luck, or because it was forked. So earlier scripts follow, ever further back."""
    if source_of(tidy := with_imports_first(history[-1])) != source_of(history[-1]):
        yield tidy
    indexes = [max(0, len(history) - back) for back in (1, 2, 4, 10)]
    for index in dict.fromkeys([*indexes, 0]):
        yield history[index]
