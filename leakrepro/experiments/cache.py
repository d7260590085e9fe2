"""Keep the runs of a long experiment on disk until it ends, so that the same command can resume it."""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from leakrepro import __version__
from leakrepro.experiments.run import Display, OnRun, no_display, run_workload
from leakrepro.files import require_writable, state_dir, write_atomically
from leakrepro.record.model import Record
from leakrepro.record.storage import recall_record
from leakrepro.runner.variables import recorded_variables
from leakrepro.workload.base import Workload
from leakrepro.workload.options import Options
from leakrepro.workload.sources import CODE_SUFFIXES


class RunCache:
    """The saved runs of one experiment.

    A `purpose` keeps two runs of the same workload apart, such as a sweep's point and its verification.
    """

    def __init__(
        self, folder: str, display: Display = no_display, on_run: OnRun | None = None, resume: bool = True
    ) -> None:
        self._folder = state_dir() / folder
        self._display, self._on_run, self._resume = display, on_run, resume
        self._paths: set[Path] = set()
        self.resumed = 0
        self.runs = 0

    def recall(self, workload: Workload, options: Options, purpose: str = "") -> Record | None:
        """Return the record that an unfinished experiment saved, unless a file of the workload was edited since."""
        path = self._path(workload, options, purpose)
        try:
            inputs = json.loads(_inputs_path(path).read_bytes())
        except (OSError, ValueError):
            return None
        record = recall_record(path) if self._resume and inputs == _stamps(inputs) else None
        self.resumed += record is not None
        return record

    def run(self, workload: Workload, options: Options, name: str, count: str = "", purpose: str = "") -> Record:
        """Run the workload and save its record. An interrupted run is returned too, but is never recalled."""
        path = self._path(workload, options, purpose)
        _remove(path)
        before = _stamps(map(str, workload.input_files()))
        saved = run_workload(workload, options, str(path), self._display)
        after = _stamps(before)
        # A file that changed during the run is one of its outputs, unless it is code.
        inputs = {file: stamp for file, stamp in before.items() if after[file] == stamp or file.endswith(CODE_SUFFIXES)}
        write_atomically(_inputs_path(path), json.dumps(inputs).encode())
        self.runs += 1
        if self._on_run and saved.record.outcome != "interrupted":
            self._on_run(name, count or f"run {self.runs}", saved)
        return saved.record

    def discard(self, workload: Workload, options: Options, purpose: str = "") -> None:
        _remove(self._path(workload, options, purpose))

    def forget(self) -> None:
        """Delete the saved runs, so that the same command measures afresh next time."""
        for path in self._paths:
            _remove(path)

    def _path(self, workload: Workload, options: Options, purpose: str) -> Path:
        """Return a path that is named after everything that could change the result.

        The timeout is left out, since a longer one could not.
        """
        variables = recorded_variables({}), os.environ.get("PYTHONPATH")
        parts = __version__, sys.executable, variables, replace(options, timeout=None), workload.fingerprint(), purpose
        path = self._folder / f"{hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]}.json"
        require_writable(path, "Runs are kept there until the end. Set LEAKREPRO_HOME to a writable folder.")
        self._paths.add(path)
        return path


def _inputs_path(path: Path) -> Path:
    return path.with_suffix(".inputs")


def _remove(path: Path) -> None:
    _inputs_path(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def _stamps(files: Iterable[str]) -> dict[str, str]:
    stamps = dict.fromkeys(files, "missing")
    for file in stamps:
        with contextlib.suppress(OSError):
            found = os.stat(file)
            stamps[file] = f"{found.st_size} {found.st_mtime_ns}"
    return stamps
