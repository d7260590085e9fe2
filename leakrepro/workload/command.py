"""A command that knows nothing of leakrepro, or a notebook in its place."""

import copy
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from leakrepro.catalog.knobs import Value
from leakrepro.errors import BadInputError
from leakrepro.files import printable
from leakrepro.record.model import Record
from leakrepro.runner import machine
from leakrepro.runner.command import Launch, measure_command
from leakrepro.runner.processes.process import Exit
from leakrepro.runner.results.phases import Part
from leakrepro.runner.results.unmeasured import launcher_in
from leakrepro.workload import placeholders
from leakrepro.workload.base import Attempt, Launcher, Measured, Relocate, Workload, outside_settings
from leakrepro.workload.options import Options
from leakrepro.workload.sources import package_folders, source_files

# These need a shell outside quotes: an operator, a wildcard, a variable, a home folder, or NAME=VALUE at the start.
_NEEDS_A_SHELL = re.compile(r"[|&;<>*?$`\n]|(^|\s)~|^\s*\w+=")
# This matches quoted text in which a shell expands nothing.
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")


class Command(Workload):
    name = "watch"

    def __init__(
        self,
        argv: Sequence[str],
        cwd: Path | None = None,
        *,
        knobs: Mapping[str, Sequence[str]] | None = None,
        memory_limit: int | None = None,
        pin_device: bool = False,
        output: Literal["inherit", "stderr", "log"] = "log",
    ) -> None:
        """`knobs` has the values that were typed. Without `pin_device`, it uses whatever device it would alone."""
        self.template, self.cwd = list(argv), (cwd or Path()).absolute()
        self.label = printable(shlex.join(argv))
        self.knobs = {name: placeholders.infer_knob(name, values) for name, values in (knobs or {}).items()}
        self.values = {
            name: values[0] if len(values) == 1 else self.knobs[name].default for name, values in (knobs or {}).items()
        }
        self.memory_limit, self.pin_device, self.output = memory_limit, pin_device, output
        self.exit: Exit | None = None  # of its first run

    @property
    def argv(self) -> list[str]:
        return placeholders.fill(self.template, self.values)

    def with_values(self, values: Mapping[str, object]) -> Workload:
        changed = copy.copy(self)
        given = {self.knob(name).name: value for name, value in values.items() if isinstance(value, Value)}
        changed.values = {**self.values, **given}
        changed.label = printable(shlex.join(changed.argv))
        return changed

    def relocated(self, relocate: Relocate) -> Workload:
        moved = copy.copy(self)
        moved.template, moved.values = list(map(relocate, self.argv)), {}
        moved.cwd = Path(relocate(str(self.cwd)))
        return moved

    def why_no_sandbox(self) -> str | None:
        if launcher := launcher_in(self.argv):
            return f"The job that {launcher} starts is outside the sandbox."
        return super().why_no_sandbox()

    def fingerprint(self) -> object:
        return self.argv, self.cwd, shutil.which(self.argv[0]), self.pin_device

    def input_files(self) -> list[Path]:
        names = {name for word in self.argv for name in (word, *re.split(r"[\s='\"]+", word))}
        named = [self.cwd / name for name in names if os.path.isfile(self.cwd / name)]
        folders = [self.cwd, *(path.parent for path in named if path.suffix in (".py", ".ipynb"))]
        return named + source_files(folders) + package_folders(self.argv[0])

    def base_python(self, options: Options) -> str | None:
        from leakrepro.workload.environments import python_for_command

        return python_for_command(self.argv, options)

    def prepare(self, options: Options) -> AbstractContextManager[Launcher]:
        python = built = None
        if options.chooses_environment:
            from leakrepro.workload import environments  # slow to import, and `watch` has to start fast

            python, built = environments.interpreter_for_command(self.argv, options, self.cwd)
        launch = Launch(self.argv, self.cwd, self.output, self.pin_device, python, on_exit=self._note_exit)

        notebook = None
        if names_a_notebook(self.argv):
            from leakrepro.workload.kernel import NotebookRun

            notebook = NotebookRun(launch)

        def measure(attempt: Attempt) -> Measured:
            return notebook.measure(attempt, _run) if notebook else _run(launch, attempt)

        def annotate(record: Record) -> Record:
            return environments.note_environment(record, built) if built else record

        is_watched = self.output != "log"
        memory_limit = options.memory_limit if is_watched else _limit_or_default(options.memory_limit)
        settings = outside_settings(options, memory_limit)
        return nullcontext(Launcher(settings, measure, annotate, foreground=is_watched))

    def _note_exit(self, exit_status: Exit) -> None:
        self.exit = self.exit or exit_status  # a second run only tests the diagnosis


def _limit_or_default(memory_limit: int | None) -> int:
    return memory_limit or machine.default_memory_limit()


def names_a_notebook(argv: Sequence[str]) -> bool:
    return bool(argv) and argv[0].lower().endswith(".ipynb")


def _run(launch: Launch, attempt: Attempt) -> list[Part]:
    launch, settings = launch._replace(sandbox=attempt.sandbox), attempt.settings
    if attempt.is_retest:
        launch = launch._replace(output="log")
        settings = replace(settings, memory_limit_bytes=_limit_or_default(settings.memory_limit_bytes))
    return measure_command(launch, settings, attempt.log, attempt.signals, attempt.on_progress, attempt.on_checkpoint)


def split_command(text: str, flag: str) -> list[str]:
    """Split a command that was given as one text into words. It is run by a shell only if it needs one."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise BadInputError(f"{flag}: cannot read {text!r} as a command ({error}). Check its quotes.") from error
    if not words:
        raise BadInputError(f"{flag} is empty. Give a command in quotes, as in {flag} 'python train.py'.")
    return ["sh", "-c", text] if _NEEDS_A_SHELL.search(_QUOTED.sub("''", text)) else words
