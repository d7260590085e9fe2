"""Measure a command that knows nothing of leakrepro, or a job that is already running."""

import contextlib
import json
import os
import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from leakrepro.collect.endings import Ending, ending_of_exception, ending_of_exit
from leakrepro.collect.events import open_channel
from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.files import open_private
from leakrepro.record import layers
from leakrepro.record.model import CommandRun, Settings
from leakrepro.record.progress import OnProgress
from leakrepro.runner import environment
from leakrepro.runner.gpu import GpuMonitor
from leakrepro.runner.linux import machine
from leakrepro.runner.processes.process import AttachedProcess, Exit, GuardedProcess
from leakrepro.runner.processes.supervisor import Supervisor, interruption
from leakrepro.runner.results.assembly import EndedRun, read_log_tail
from leakrepro.runner.results.phases import OnCheckpoint, Part, split_run
from leakrepro.runner.sandbox import Rules, open_sandbox
from leakrepro.units import format_duration

BOOT = Path(__file__).parent.parent / "probe" / "entry" / "boot"
STDERR = 2
NO_EXIT = Exit()
# What a command leaves running in an experiment, such as an uploader, gets this long before it is asked to end.
PATIENCE_SECONDS = 10


class Launch(NamedTuple):
    argv: list[str]
    cwd: Path
    output: Literal["inherit", "stderr", "log"]  # where its standard output goes
    pin_device: bool  # otherwise it uses whatever device it would alone
    python: str | None  # what `python` is to mean
    variables: Mapping[str, str] = {}  # that it needs, as a kernel may
    on_exit: Callable[[Exit], None] = lambda _: None  # told before anything else can go wrong
    sandbox: Rules | None = None


def measure_command(
    launch: Launch,
    settings: Settings,
    log_path: Path,
    signals: list[int],
    on_progress: OnProgress | None,
    on_checkpoint: OnCheckpoint | None = None,
) -> list[Part]:
    controlled = (environment.DEVICE_VARIABLES[settings.device] if launch.pin_device else {}) | settings.env
    inherited = {**os.environ, **launch.variables, **controlled}
    gpu = find_gpus(inherited, required=launch.pin_device and settings.device == "gpu")
    command = CommandRun(argv=list(map(environment.printable, launch.argv)), cwd=environment.printable(str(launch.cwd)))

    def parts(ending: Ending, exit_status: Exit = NO_EXIT) -> list[Part]:
        used, log_tail = on_its_device(settings, supervisor), read_log_tail(log_path)
        return split_run(EndedRun(supervisor, used, controlled, ending, exit_status, log_tail), command)

    with contextlib.ExitStack() as stack:
        channel = stack.enter_context(open_channel())
        log = stack.enter_context(open_private(log_path)) if launch.output == "log" else None
        job = channel.folder / "job.json"
        explain = {"explain": settings.explain, "memory_limit": settings.memory_limit_bytes or machine.free_memory()}
        job.write_text(json.dumps({"channel": str(channel.path), "steps": settings.steps, **explain}))
        sandbox = stack.enter_context(open_sandbox(launch.sandbox and launch.sandbox.sharing(channel.folder)))
        argv, variables = sandbox.wrap(launch.argv, launch.cwd, _with_probe(inherited, job, launch.python))
        stdout = STDERR if launch.output == "stderr" else None
        patience = 0 if launch.sandbox else PATIENCE_SECONDS  # In the sandbox, nothing that they write would last.
        process = GuardedProcess(argv, variables, channel.folder, log, stdout=stdout, cwd=launch.cwd, patience=patience)
        if process.is_foreground:
            process.pass_signals_on(signals)
        supervisor = Supervisor(process, channel, settings, gpu)
        stopped, exit_status = supervisor.supervise(signals, on_progress, offering(on_checkpoint, parts, supervisor))
        launch.on_exit(exit_status)
        exit_status.error = exit_status.error or sandbox.start_error()
    if exit_status.error:
        advice = f"Did you mean: python {launch.argv[0]}" if launch.argv[0].endswith(".py") else "Check the command."
        raise BadInputError(f"Cannot start {launch.argv[0]!r}: {exit_status.error}. {advice}")

    collector = supervisor.collector
    if not collector.reporters:
        collector.warn("No probe reported, so only the outside was seen. It needs Python 3.7+ without -I, -E or -S.")
    used, log_tail = on_its_device(settings, supervisor), read_log_tail(log_path)
    ending = stopped or _ending(supervisor, exit_status, signals, log_tail, used)
    return parts(sandbox.explained(ending, log_tail), exit_status)


def measure_running_job(
    job: AttachedProcess,
    settings: Settings,
    signals: list[int],
    on_progress: OnProgress | None,
    on_checkpoint: OnCheckpoint | None = None,
) -> list[Part]:
    supervisor = Supervisor(job, None, settings, find_gpus(dict(os.environ), required=settings.device == "gpu"))

    def parts(ending: Ending) -> list[Part]:
        measurement = EndedRun(supervisor, on_its_device(settings, supervisor), {}, ending, NO_EXIT).measurement(None)
        measurement.environment = {}  # this process's variables are not the job's
        return [Part(measurement, CommandRun(argv=[environment.printable(word) for word in job.argv], attached=True))]

    stopped, _ = supervisor.supervise(signals, on_progress, offering(on_checkpoint, parts, supervisor))
    if stopped is None:
        stopped = Ending("completed", "The job ended; how is not visible from outside.")
    return parts(Ending("completed") if stopped.outcome == "timeout" else stopped)  # the timeout is how long to look


def offering(
    on_checkpoint: OnCheckpoint | None, parts: Callable[[Ending], list[Part]], supervisor: Supervisor
) -> Callable[[], None] | None:
    """What the supervisor calls, so that the run can be saved as it stands."""

    def so_far() -> list[Part]:
        age = format_duration(supervisor.seconds)
        found = parts(Ending("interrupted", f"Saved after {age}, while the run was still going."))
        for part in found:
            part.measurement.unfinished = True
        return found

    return (lambda: on_checkpoint(so_far)) if on_checkpoint else None


def on_its_device(settings: Settings, supervisor: Supervisor) -> Settings:
    on_gpu = any(reporter.gpu_peak for reporter in supervisor.collector.reporters.values())
    on_gpu = on_gpu or layers.GPU_PROCESS in supervisor.timeline.build().layers
    return msgspec.structs.replace(settings, device="gpu") if on_gpu else settings


def find_gpus(variables: dict[str, str], required: bool) -> GpuMonitor | None:
    try:
        return GpuMonitor(variables)
    except CannotMeasureError:
        if required:
            raise
        return None


def _with_probe(variables: dict[str, str], job: Path, python: str | None) -> dict[str, str]:
    def prepend(name: str, folder: object) -> None:
        variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name)]))

    prepend("PYTHONPATH", BOOT)
    if python is not None:
        # Not every interpreter's folder has a plain `python`, and a link would lose a virtual environment.
        prepend("PATH", os.path.dirname(python))
        for name in ("python", "python3"):
            environment.write_alias(job.parent / "bin" / name, python)
        prepend("PATH", job.parent / "bin")
    return variables | {"LEAKREPRO_WATCH": str(job)}


def _ending(supervisor: Supervisor, exit_status: Exit, signals: list[int], log: str, settings: Settings) -> Ending:
    own, interrupted = _own_ending(supervisor, exit_status, log, settings), interruption(signals)
    failure = supervisor.collector.failure
    # A job may have taken the signal in its stride, and have failed much later.
    has_failed = own.outcome == "out-of-memory" or (failure and "KeyboardInterrupt" not in failure.types)
    return interrupted if interrupted and not has_failed else own


def _own_ending(supervisor: Supervisor, exit_status: Exit, log: str, settings: Settings) -> Ending:
    collector = supervisor.collector
    ended_as_asked = collector.needs_signal and exit_status.exit_code in (-signal.SIGTERM, 128 + signal.SIGTERM)
    if exit_status.exit_code == 0 or ended_as_asked:
        collector.failure = None  # a child's failure that the command survived
        is_whole = collector.stopping_since is None
        return Ending("completed", "" if is_whole else f"Stopped early, as --steps {settings.steps} asked.")
    if collector.failure:
        return ending_of_exception(collector.failure, settings.device, supervisor.kernel_killed)
    return ending_of_exit(exit_status.exit_code, log, settings.device, supervisor.kernel_killed)
