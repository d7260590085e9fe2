"""The whole of `minimize`: find the leak, shrink the script, and confirm the result in fresh runs."""

import ast
import contextlib
import hashlib
import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro import __version__
from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.experiments.minimize.edits.slicing import with_holder_marked
from leakrepro.experiments.minimize.leak import Leak
from leakrepro.experiments.minimize.progress import Progress, load_progress, progress_path, save_progress
from leakrepro.experiments.minimize.reducer import OutOfTime, Reducer, blamed_statement, with_leak_at
from leakrepro.experiments.minimize.script.bundle import Bundle, bundle
from leakrepro.experiments.minimize.script.layout import laid_out, script_block, with_imports_first
from leakrepro.experiments.minimize.target import Target
from leakrepro.experiments.minimize.trees.editing import count_lines, find_statement, mark_of
from leakrepro.experiments.minimize.trees.tidy import normalised
from leakrepro.experiments.minimize.trials.runner import Interrupted, Trials
from leakrepro.experiments.minimize.trials.scratch import Scratch
from leakrepro.files import require_writable, write_atomically
from leakrepro.record.minimization import Minimization, Stop
from leakrepro.record.model import FORMAT, Record
from leakrepro.record.storage import choose_destination, fresh_name, save_document
from leakrepro.redaction.dependence import dependence_note
from leakrepro.redaction.public import Context, public_script
from leakrepro.runner import machine
from leakrepro.runner.processes.signals import catch_interrupts
from leakrepro.source.syntax import all_statements
from leakrepro.units import format_duration, plural
from leakrepro.workload import environments
from leakrepro.workload.base import outside_settings
from leakrepro.workload.options import Options

log = logging.getLogger(__name__)

FIRST_RUN_SECONDS = 60  # A longer script is judged on this much of its run, unless --timeout is given.
_NEEDS_NETWORK = re.compile(r"(?i)connect|socket|unreachable|name resolution|offline")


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
    whole = bundle(target)
    state = progress_path(__version__, target, whole.sources, replace(options, timeout=None, memory_limit=None))
    progress = load_progress(state)
    _check_out(request, whole, progress)
    python, built = environments.interpreter_for_command([target.program, str(target.script)], options, target.cwd)
    python = python or shutil.which(target.program)
    if python is None:
        raise BadInputError(f"There is no program {target.program!r}. Check the command, or give --python.")
    settings = outside_settings(replace(options, explain=True), options.memory_limit or machine.default_memory_limit())
    with (
        catch_interrupts() as signals,
        tempfile.TemporaryDirectory(prefix="leakrepro-", ignore_cleanup_errors=True) as root,
    ):
        scratch = Scratch(Path(root).resolve(), [target.cwd, target.script.parent], request.network)
        with contextlib.closing(Trials(target, os.path.abspath(python), settings, scratch, signals)) as trials:
            work = _Work(request, whole, trials, state)
            stop, record = work.run(progress, began + request.budget)
    path = None
    if record:
        path = choose_destination(None, fresh_name("minimize"))
        save_document(environments.note_environment(record, built), path)
    return Minimization(
        format=FORMAT,
        script=str(request.out),
        lines_before=sum(map(count_lines, whole.sources.values())),
        lines_after=count_lines(work.saved),
        record=str(path) if path else None,
        cause=work.progress.leak.cause,
        holder=work.progress.leak.holder,
        stop=stop,
        trials=trials.count,
        seconds=round(time.monotonic() - began, 1),
        notes=work.notes,
    )


def _check_out(request: Request, whole: Bundle, progress: Progress | None) -> None:
    out = request.out
    if out.suffix != ".py":
        raise BadInputError(f"--out: {out} is to be a Python script. Give a name that ends in .py.")
    if out.exists() and any(out.samefile(path) for path in whole.sources):
        raise BadInputError(f"--out: {out} is part of the original, which is never changed. Give another name.")
    require_writable(out, "Give --out a path in a writable folder.")
    is_ours = out.exists() and progress and progress.saved_sha256 == hashlib.sha256(out.read_bytes()).hexdigest()
    if out.exists() and not (is_ours or request.force):
        raise BadInputError(f"{out} exists. Give another --out, or --force to replace it.")


class _Work:
    """One attempt to minimize, from the first run to the saved script."""

    def __init__(self, request: Request, whole: Bundle, trials: Trials, state: Path) -> None:
        self._request, self._whole, self._trials, self._state = request, whole, trials, state
        self._first_seconds = request.options.timeout or FIRST_RUN_SECONDS
        self.notes: list[str] = []
        self.saved = ""

    def run(self, progress: Progress | None, deadline: float) -> tuple[Stop, Record | None]:
        try:
            first = self._resume(progress) if progress else self._start()
        except Interrupted:
            raise KeyboardInterrupt from None  # Nothing is new, so there is nothing to save.
        reducer = self._reducer(first, deadline)
        stop: Stop = "finished"
        try:
            try:
                is_ready = reducer.warm_up()
                if not (is_ready or progress) and self._whole.modules:
                    log.info("The leak is not the same with your modules in the script, so they stay apart.")
                    self._begin_with(bundle(self._request.target, with_modules=False), first)
                    reducer = self._reducer(first, deadline)
                    is_ready = reducer.warm_up()
                if not is_ready:
                    raise self._lost()
                reducer.reduce()
            except OutOfTime:
                stop = "out-of-time"
            self._trials.close()
            tree, source, record = self._confirm(reducer)
            source, record = self._confirm_public(source, record, first)
        except Interrupted:
            self._save(reducer.tree, self._public(self._with_header(reducer.tree, first), first))
            return "interrupted", None
        self._save(tree, source)
        if stop == "finished":
            self._state.unlink(missing_ok=True)
        return stop, record

    def _reducer(self, first: Record, deadline: float) -> Reducer:
        known_text = "\n".join([*self._whole.sources.values(), *self._request.target.script_arguments])
        progress = self.progress
        self._trials.search_libraries = not progress.leak.is_in_script
        reducer = Reducer(progress.tree, first, progress.leak, self._trials, known_text, progress.rejected)
        reducer.deadline, reducer.most_to_confirm = deadline, self._request.budget / 4
        reducer.on_change = lambda: self._keep(reducer.tree)
        return reducer

    def _start(self) -> Record:
        target = self._request.target
        log.info("Running %s once, to find its leak.", target.script.name)
        if target.is_notebook:
            record = self._trials.run_fresh(target.source, self._first_seconds, target.script.with_suffix(".py"))
        else:
            record = self._trials.run_original(self._first_seconds)
        _require_a_known_leak(record, self._request.network)
        self._begin_with(self._whole, record)
        log.info("Found: %s.", self.progress.leak.label)
        return record

    def _begin_with(self, whole: Bundle, record: Record) -> None:
        self.progress = Progress(leak=Leak.of(record, whole.modules), source="", marks=[])
        self._keep(self._marked(whole, record))

    def _marked(self, whole: Bundle, record: Record) -> ast.Module:
        script, diagnosis = self._request.target.script, record.diagnosis
        is_in_script = diagnosis.file == record.workload.script
        node = whole.places.get((str(script) if is_in_script else diagnosis.file or "", diagnosis.line or 0))
        blamed = find_statement(all_statements(whole.tree), node)
        return with_holder_marked(normalised(with_leak_at(whole.tree, blamed)), diagnosis.holder)

    def _resume(self, progress: Progress) -> Record:
        log.info("Resuming from %s.", plural(count_lines(progress.source), "line"))
        self.progress, record = progress, self._trials.run_fresh(progress.source, self._first_seconds)
        if self._shows_the_leak(progress.tree, progress.source, record):
            return record
        log.info("That script does not show the leak now, so this starts again.")
        return self._start()

    def _shows_the_leak(self, tree: ast.Module, source: str, record: Record) -> bool:
        leak, blamed = self.progress.leak, blamed_statement(tree, source, record)
        log.debug(
            "%s%s", source, (record.outcome, record.verdict.reason, record.diagnosis.cause, record.diagnosis.holder)
        )
        is_same = leak.is_in(record, is_at_its_line=blamed is not None and mark_of(blamed) == "leak")
        # A shortfall of up to 2 is allowed, or a script that only just passed its trial would often fail here.
        return is_same and leak.shortfall(record) <= 2 and record.outcome != "crashed"

    def _confirm(self, reducer: Reducer) -> tuple[ast.Module, str, Record]:
        """The smallest script that leaks in two fresh runs, with the record of the second."""
        log.info("Confirming the result in fresh runs.")
        seconds, out = max(self._first_seconds, 2 * reducer.fresh_seconds), self._request.out.absolute()
        run, alone = partial(self._trials.run_fresh, seconds=seconds, as_path=out), True
        for tree in _best_first(reducer.history):
            source = laid_out(tree)
            first = run(source, alone=alone)
            if alone and first.outcome == "crashed":
                alone = False  # It needs the project's files.
                first = run(source, alone=alone)
            # The first run shows what it imports, for the header of the script that the second one runs.
            if self._shows_the_leak(tree, source, first):
                source = self._with_header(tree, first)
                last = run(source, alone=alone)
                if self._shows_the_leak(tree, source, last):
                    self._add_notes(last, alone and not _names_a_file(tree))
                    return tree, source, last
        raise self._lost()

    def _public(self, source: str, first: Record) -> str:
        """The script with private text replaced. Only the original has the names that show which text is secret."""
        context = Context(list(self._whole.sources.values()), self._request.target.script_arguments)
        public = public_script(source, context, [first])
        if public.value != source:
            self.notes.append(f"Private text was replaced in it: {public.review.summary()}.")
        return public.value

    def _confirm_public(self, source: str, record: Record, first: Record) -> tuple[str, Record]:
        """The script to save, and its own record if it leaks as the private one does."""
        public = self._public(source, first)
        if public == source:
            return source, record
        out = self._request.out
        last = self._trials.run_fresh(public, max(self._first_seconds, 2 * record.seconds), out.absolute())
        # The holder's path may have a replaced key in it, so the line stands for the holder.
        same = [(run.verdict.label, run.diagnosis.cause, run.diagnosis.line) for run in (record, last)]
        if same[0] == same[1] and last.outcome != "crashed":
            return public, last
        self.notes.append("With those replacements it did not show the leak. It was confirmed with the real values.")
        self.notes += filter(None, [dependence_note(source, public, out.name)])
        return public, record

    def _lost(self) -> CannotMeasureError:
        self._state.unlink(missing_ok=True)
        return CannotMeasureError(
            f"The leak ({self.progress.leak.label}) did not show again, so there is no result. Check "
            "that `leakrepro watch --explain` names the same holder every time. More steps usually help."
        )

    def _add_notes(self, record: Record, alone: bool) -> None:
        leak = self.progress.leak
        self.notes = []
        if not alone:
            self.notes.append(
                "It still needs files or modules from your project, so check what it reads before you share it."
            )
        if not (leak.holder or leak.has_line):
            self.notes.append("No holder or line was found for this leak, so only its cause is known to be the same.")
        if record.outcome != "completed":
            self.notes.append(f"It does not end by itself. {record.ending}")

    def _with_header(self, tree: ast.Module, record: Record) -> str:
        python = ".".join(record.versions.get("python", "").split(".")[:2])
        return script_block(python, self._request.requirements_of(record)) + laid_out(tree)

    def _keep(self, tree: ast.Module) -> None:
        self.progress.take(tree)
        save_progress(self.progress, self._state)

    def _save(self, tree: ast.Module, source: str) -> None:
        write_atomically(self._request.out, source.encode())
        self.saved, self.progress.saved_sha256 = source, hashlib.sha256(source.encode()).hexdigest()
        self._keep(tree)


def _best_first(history: list[ast.Module]) -> Iterator[ast.Module]:
    """A trial can pass by luck, or because it was forked. So earlier scripts follow, ever further back."""
    yield with_imports_first(history[-1])
    indexes = [max(0, len(history) - back) for back in (1, 2, 4, 10)]
    for index in dict.fromkeys([*indexes, 0]):
        yield history[index]


def _names_a_file(tree: ast.Module) -> bool:
    """Whether the script names a file by its whole path, which a run in an empty folder can still read."""
    texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return any(re.match(r"[/~].*\w", text) and os.path.exists(os.path.expanduser(text)) for text in texts)


def _require_a_known_leak(record: Record, network: bool) -> None:
    verdict = record.verdict
    if record.outcome == "crashed":
        advice = "Check that the command runs by itself."
        if not network and _NEEDS_NETWORK.search(record.log_tail):
            advice = "Trials have no network, and cannot reach local sockets. If it needs either, add --network."
        raise CannotMeasureError(
            f"The script failed before any change. {record.ending.rstrip('.')}. {advice}", record.last_log_lines
        )
    if verdict.label != "leak":
        seen = f" in its first {format_duration(record.seconds)}" if record.outcome == "timeout" else ""
        advice = " If the leak starts later, raise --timeout." if seen else ""
        raise CannotMeasureError(
            f"There is nothing to minimize: the verdict{seen} is {verdict.label}, not leak. {verdict.reason}{advice}"
        )
    if record.diagnosis.cause is None:
        raise CannotMeasureError(
            "It leaks, but the cause was not found, so a smaller script could not be told from one with another leak. "
            "See what `leakrepro watch --explain` says. More steps usually help."
        )
