"""Everything that `check` prints and writes."""

import contextlib
import os
from pathlib import Path

from msgspec.structs import replace

from leakrepro.cli import options
from leakrepro.errors import BadInputError, LeakreproError
from leakrepro.files import require_writable, state_dir, write_atomically
from leakrepro.record.gate import Checked, Gate
from leakrepro.record.storage import fresh_name
from leakrepro.redaction.public import check_for_the_log, make_public, public_check
from leakrepro.report import write_attachment
from leakrepro.views.content.run import run_result
from leakrepro.views.documents import github
from leakrepro.views.documents.junit import junit_xml
from leakrepro.views.terminal.console import emit_verbatim, make_console
from leakrepro.views.terminal.gate import show_check, show_tally


class Outputs:
    """The outputs of `check`. Their paths are tried first, so that a bad one fails before the runs and not after."""

    def __init__(self, out: str | None, junit: str | None, json: bool) -> None:
        self._attachments = state_dir() / "attachments" if out is None else Path(out).expanduser()
        if out is not None:
            require_writable(self._attachments / fresh_name("check"), "Give --out a writable folder.")
        self._junit = None if junit is None else _junit_path(junit)
        self._json = json
        self._console = make_console(stderr=json)  # GitHub reads its commands from both streams
        self._on_github = os.environ.get("GITHUB_ACTIONS") == "true"
        self.checks: list[Checked] = []
        self._public: list[Checked] = []  # Every output that others may read is made from these redacted copies.

    def add(self, checked: Checked) -> None:
        self.checks.append(checked)
        public = public_check(checked)
        if checked.result.status == "failed":
            self._attach(checked, public)
        self._public.append(public)
        with github.commands_stopped(self._console) if self._on_github else contextlib.nullcontext():
            show_check(self._console, check_for_the_log(checked, public))
        if self._on_github:
            place = github.place_of(checked, Path(os.environ.get("GITHUB_WORKSPACE", "")))
            if line := github.annotation(public, place):
                emit_verbatim(self._console, line)

    def _attach(self, checked: Checked, public: Checked) -> None:
        assert checked.record
        folder = self._attachments / fresh_name(public.result.name)
        try:
            write_attachment(run_result(checked.record), folder)
        except (LeakreproError, OSError) as error:  # the check has still failed
            note = f"Its attachment could not be written: {error}"
            checked.result.notes.append(note)
            public.result.notes.append(make_public(note, [checked.record]))
        else:
            checked.result.attachment = str(folder)
            public.result.attachment = folder.name

    def finish(self, gate: Gate) -> None:
        show_tally(self._console, gate)
        if self._json:
            results = [check_for_the_log(*pair).result for pair in zip(self.checks, self._public, strict=True)]
            options.print_json(replace(gate, checks=results))
        if self._junit:
            write_atomically(self._junit, junit_xml(self._public))
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            try:
                with open(summary, "ab") as file:
                    file.write(github.job_summary(gate, self._public, github.MAX_SUMMARY_BYTES - file.tell()).encode())
            except OSError as error:
                emit_verbatim(self._console, f"The job summary could not be written: {error.strerror}.", "yellow")


def _junit_path(given: str) -> Path:
    path = Path(given).expanduser()
    require_writable(path, "Give --junit a file in a writable folder.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if b"<testsuite" not in file.read(1000):
                raise BadInputError(f"{path} exists and is not a JUnit report, so it stays. Give another --junit.")
    return path
