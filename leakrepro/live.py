"""Measure a block of the running program, or open a saved record. The `leakrepro` package exports these names."""

import contextlib
import importlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path
from typing import IO, Any, cast

from leakrepro.errors import CannotMeasureError, LeakreproError
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.model import Record, Verdict
from leakrepro.record.storage import choose_destination, fresh_name, load_record, save_document
from leakrepro.runner.own_modules import module_command

_PACKAGE = "_leakrepro_probe"
_START_SECONDS = 60


class Run:
    """A measurement. In a notebook it is shown with its curve, and `print` gives what the command line does."""

    def __init__(self, record: Record | None = None) -> None:
        self._record = record
        self._problem = "There is no result until the `with` block has ended."

    @property
    def record(self) -> Record:
        """All that was measured, as the command line saves it."""
        if self._record is None:
            raise CannotMeasureError(self._problem)
        return self._record

    @property
    def verdict(self) -> Verdict:
        """Its `label` is leak, plateau, stable, oversized or inconclusive, and `reason` says why."""
        return self.record.verdict

    @property
    def diagnosis(self) -> Diagnosis:
        """The `cause`, `holder`, `file`, `cell`, `line` and `fix`, each None if it is not known."""
        return self.record.diagnosis

    def save(self, path: str | os.PathLike[str]) -> Path:
        """For `leakrepro show`, `compare` and `report`. Only an earlier record is replaced. Gives the file's path."""
        record, destination = self.record, choose_destination(os.fspath(path), fresh_name("measure"))
        save_document(record, destination)
        return destination

    def __repr__(self) -> str:
        return f"<Run {self.verdict.label}: {self.verdict.reason}>" if self._record else "<Run with no result>"

    def __str__(self) -> str:
        from leakrepro.views.documents.inline import as_text

        return as_text(self._record) if self._record else self._problem

    def _repr_html_(self) -> str | None:
        from leakrepro.views.documents.inline import as_html

        return as_html(self._record) if self._record else None


class Measuring:
    """What `measure()` gives: a context manager for one use at a time."""

    def __init__(self, explain: bool) -> None:
        self._explain = explain

    def __enter__(self) -> Run:
        if sys.platform != "linux":
            raise CannotMeasureError("leakrepro measures on Linux only. Run it in a Linux container, or in WSL 2.")
        self._run, self._pid = Run(), os.getpid()
        self._errors: IO[bytes] = tempfile.TemporaryFile()
        self._supervisor: int | None = None
        starter = subprocess.Popen(
            [*module_command("leakrepro.experiments.live"), str(self._pid), str(self._explain)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={name: value for name, value in os.environ.items() if name != "LEAKREPRO_WATCH"},
            start_new_session=True,  # Ctrl-C is for the program
        )
        self._answers = cast(IO[bytes], starter.stdout)
        try:
            starter.wait()
            self._supervisor = int(self._read_line())
            self._attachment = self._start_probe()
        except BaseException:
            if self._supervisor and not self._has_answered():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._supervisor, signal.SIGTERM)
            self._close()
            raise
        return self._run

    def _start_probe(self) -> Any:
        attach = _probe_module("entry.attach")
        self._job, keep_alive = self._read_line(), self._read_line()
        deadline = time.monotonic() + _START_SECONDS
        while not attach.linux.has_reader(keep_alive):
            if self._has_answered() or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(0.002)
        return attach.begin_here(self._job)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Nothing that goes wrong here may take the place of the program's own exception, or end the program."""
        attachment, self._attachment = self._attachment, None
        if os.getpid() != self._pid:
            return
        try:
            try:
                attachment.leave(error)
            finally:
                Path(self._job).unlink(missing_ok=True)  # ends the run even if the probe can no longer send
            self._run._record = load_record(Path(self._read_line()))
            self._answers.read()  # This waits until the supervisor has ended.
            # If this is a container's first process, it has adopted the supervisor and must reap it.
            with contextlib.suppress(ChildProcessError):
                os.waitpid(cast(int, self._supervisor), 0)
        except (LeakreproError, OSError) as problem:
            self._run._problem = f"{problem} {getattr(problem, 'detail', '')}".strip()
            if error is None:
                print(f"leakrepro: {self._run._problem}", file=sys.stderr)
        finally:
            self._close()

    def _has_answered(self) -> bool:
        """Return whether the supervisor has written a line, or has ended."""
        answers = select.poll()
        answers.register(self._answers)
        return bool(answers.poll(0))

    def _read_line(self) -> str:
        line = self._answers.readline()
        if not line:
            raise self._failure()
        return os.fsdecode(line.removesuffix(b"\n"))

    def _failure(self) -> CannotMeasureError:
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip()[-2000:]
        return CannotMeasureError(f"leakrepro's measuring process ended without a result. {said}".strip())

    def _close(self) -> None:
        with contextlib.suppress(OSError), self._errors, self._answers:
            pass


def measure(*, explain: bool = True) -> Measuring:
    """Measure the `with` block. Its result is there once the block has ended, even by an exception.

        with leakrepro.measure() as run:
            train()
        print(run.verdict.label, run.diagnosis.holder)

    Without `explain` it takes no snapshots, so it costs less and names no holder.
    """
    return Measuring(explain)


def load(path: str | os.PathLike[str]) -> Run:
    """Open the record of one run, saved by `Run.save` or by the command line."""
    return Run(load_record(Path(path).expanduser()))


def _probe_module(name: str) -> Any:
    """Import a module of the probe under the name that `watch` gives it.

    That way, two sessions in one process know of each other.
    """
    if _PACKAGE not in sys.modules:
        package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
        package.__path__ = [str(Path(__file__).parent / "probe")]
    try:
        return importlib.import_module(f"{_PACKAGE}.{name}")
    except ModuleNotFoundError as error:
        raise CannotMeasureError("An older leakrepro is watching this process. Use one release for both.") from error
