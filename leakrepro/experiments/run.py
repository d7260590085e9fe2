"""One run of any workload, from its options to its saved record. Every other experiment repeats this."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

from leakrepro.errors import LeakreproError
from leakrepro.experiments.checkpoints import Checkpoints
from leakrepro.record.model import Record, Settings
from leakrepro.record.progress import OnProgress
from leakrepro.record.storage import NotSavedError, choose_destination, choose_log, fresh_name, save_document
from leakrepro.runner import machine
from leakrepro.runner.processes.signals import ENDING_SIGNALS, PASSED_SIGNALS, catch_interrupts
from leakrepro.runner.sandbox import Rules
from leakrepro.workload.base import Attempt, Measured, Workload
from leakrepro.workload.options import Options

_log = logging.getLogger(__name__)


class SavedRun(NamedTuple):
    record: Record
    path: Path
    log: Path
    unsaved: str = ""  # why the record is not at `path`


# A display takes a run's name and settings, and shows its progress for as long as the context lasts.
Display = Callable[[str, Settings], AbstractContextManager[OnProgress | None]]
# This is called as each run of a series ends, with the run's name, its place in the series, and the run.
OnRun = Callable[[str, str, SavedRun], None]


def no_display(name: str, settings: Settings) -> AbstractContextManager[None]:
    return nullcontext()


def run_workload(
    workload: Workload,
    options: Options,
    out: str | None = None,
    display: Display = no_display,
    *,
    keeps_saving: bool = False,
    warn: Callable[[Record, Path], None] | None = None,
    on_saved: Callable[[Record], None] | None = None,
) -> SavedRun:
    """Run the workload once. An interrupted run is returned too, so callers that loop must check its outcome.

    With `keeps_saving` its record is saved as it goes and given to `on_saved`, and `warn` is told once if it will run
    out of memory.
    """
    machine.require_linux()
    name = fresh_name(workload.name)
    log = choose_log(name)
    # The user's job starts even where there is no writable home.
    path = log.with_suffix(".json") if keeps_saving and out is None else choose_destination(out, name)
    with (
        workload.prepare(options) as launcher,
        catch_interrupts(PASSED_SIGNALS if launcher.foreground else ENDING_SIGNALS) as signals,
    ):

        def measure(settings: Settings, log: Path, is_retest: bool = False) -> Record:
            checkpoints = Checkpoints(path, _judge, warn, on_saved)
            on_checkpoint = checkpoints.offer if keeps_saving and not is_retest else None
            with (no_display if launcher.foreground else display)(workload.label, settings) as on_progress:
                sandbox = _sandbox_for(workload, options, is_retest)
                attempt = Attempt(settings, log, signals, on_progress, is_retest, on_checkpoint, sandbox)
                measured = launcher.measure(attempt)
            checkpoints.finish()
            return _judge(measured)

        try:
            record = launcher.annotate(measure(launcher.settings, log))
        except LeakreproError:
            log.unlink(missing_ok=True)
            raise
        from leakrepro.experiments.allowing import allow
        from leakrepro.experiments.retest import offer_second_run, retest, second_log, second_test

        allow(record, options.allow)
        test, may_rerun = second_test(record), workload.repeatable or options.rerun
        if test and not may_rerun and launcher.can_run_again:
            offer_second_run(record)
        try:
            save_document(record, path)
            if test and may_rerun:
                retest(record, launcher.settings, lambda settings: measure(settings, second_log(log), is_retest=True))
                save_document(record, path)
        except NotSavedError as error:
            if not launcher.foreground:
                raise
            return SavedRun(record, path, log, str(error))  # the job cannot be run again, so its verdict is still shown
    return SavedRun(record, path, log)


def _sandbox_for(workload: Workload, options: Options, is_retest: bool) -> Rules | None:
    """Return the sandbox's rules for a run, or None for no sandbox.

    A second run may be cut short, so it must not write over what the first one saved.
    """
    if is_retest and not workload.repeatable:
        return Rules() if can_sandbox(workload) else None
    return Rules() if options.sandboxed and not workload.is_builtin else None


def can_sandbox(workload: Workload) -> bool:
    """Return whether the workload can run in the sandbox. If it cannot, warn the user where it will write."""
    if reason := workload.why_no_sandbox():
        warning = "%s So %s runs in %s, and what it writes there or elsewhere is real, even if the run is cut short."
        _log.warning(warning, reason, workload.title, Path.cwd())
    return reason is None


def _judge(measured: Measured) -> Record:
    # The analysis is slow to import, so a watched command starts first.
    from leakrepro.experiments.judging import gravest_record, make_record

    return gravest_record(measured) if isinstance(measured, list) else make_record(*measured)
