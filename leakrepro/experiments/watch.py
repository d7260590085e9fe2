"""Watch an unmodified command, or a job that is already running."""

from pathlib import Path
from typing import Literal

from leakrepro.errors import LeakreproError
from leakrepro.experiments.environments import interpreter_for_command, note_environment
from leakrepro.experiments.judging import gravest_record
from leakrepro.experiments.options import Options
from leakrepro.experiments.retest import retest, second_log, second_test
from leakrepro.experiments.single import Display, SavedRun, no_display
from leakrepro.record.model import Settings
from leakrepro.record.storage import choose_destination, choose_log, fresh_name, save_document
from leakrepro.runner import machine
from leakrepro.runner.command import Launch, measure_command, measure_running_job
from leakrepro.runner.process import AttachedProcess
from leakrepro.runner.signals import ENDING_SIGNALS, PASSED_SIGNALS, catch_interrupts


def watch_command(
    argv: list[str],
    options: Options,
    out: str | None = None,
    display: Display = no_display,
    *,
    cwd: Path | None = None,
    capture: bool = False,
    stdout_to_stderr: bool = False,
    pin_device: bool = True,
) -> SavedRun:
    """With `capture`, the command runs apart from the terminal, and its output goes to the log."""
    machine.require_linux()
    name = fresh_name("watch")
    path, log = choose_destination(out, name), choose_log(name)
    interpreter = interpreter_for_command(argv, options, cwd)
    settings = _settings(options, options.memory_limit or machine.default_memory_limit())
    output: Literal["inherit", "stderr", "log"] = "log" if capture else "stderr" if stdout_to_stderr else "inherit"
    launch = Launch(argv, (cwd or Path()).absolute(), output, pin_device, interpreter.python)
    with catch_interrupts(ENDING_SIGNALS if capture else PASSED_SIGNALS) as signals:
        try:
            with (display if capture else no_display)(" ".join(argv), settings) as on_progress:
                views = measure_command(launch, settings, log, signals, on_progress)
        except LeakreproError:
            log.unlink(missing_ok=True)
            raise
        record = gravest_record(views)
        note_environment(record, interpreter.built)
        if (test := second_test(record)) and not options.rerun:
            record.diagnosis.evidence.append(f"With --rerun, the command is run again to {test}.")
        save_document(record, path)
        if test and options.rerun:
            quiet, again = launch._replace(output="log"), second_log(log)
            retest(record, settings, lambda how: gravest_record(measure_command(quiet, how, again, signals, None)))
            save_document(record, path)
    return SavedRun(record, path, log)


def watch_running_job(pid: int, options: Options, out: str | None, display: Display) -> SavedRun:
    machine.require_linux()
    job = AttachedProcess(pid)
    name = fresh_name(f"pid-{pid}")
    path = choose_destination(out, name)
    settings = _settings(options, None)
    with catch_interrupts() as signals:
        with display(f"process {pid} (Ctrl-C ends the watch, not the job)", settings) as on_progress:
            view = measure_running_job(job, settings, signals, on_progress)
        record = gravest_record([view])
        save_document(record, path)
    return SavedRun(record, path, choose_log(name))


def _settings(options: Options, memory_limit: int | None) -> Settings:
    """The seed and the threads are the command's own business."""
    return Settings(
        steps=options.steps,
        device=options.device,
        seed=None,
        threads=None,
        memory_limit_bytes=memory_limit,
        timeout_seconds=options.timeout,
        python=options.python,
        env=options.env,
        explain=options.explain,
    )
