"""Start and measure a command that knows nothing of leakrepro. The probe gets in through `sitecustomize`."""

import contextlib
import json
import os
import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from leakrepro.collect.endings import Ending, ending_of_exception, ending_of_exit
from leakrepro.errors import BadInputError
from leakrepro.files import open_private, printable
from leakrepro.record.model import CommandRun, Settings
from leakrepro.record.progress import OnProgress
from leakrepro.runner import linux
from leakrepro.runner.gpu import find_gpus
from leakrepro.runner.interpreter import write_alias
from leakrepro.runner.processes.channel import EventChannel, open_channel
from leakrepro.runner.processes.process import Exit, GuardedProcess
from leakrepro.runner.processes.supervisor import Supervisor, interruption
from leakrepro.runner.results.assembly import EndedRun, read_log_tail, with_device_used
from leakrepro.runner.results.checkpoints import OnCheckpoint, checkpoint_callback
from leakrepro.runner.results.phases import Part, split_run
from leakrepro.runner.sandbox import Rules, open_sandbox
from leakrepro.runner.variables import DEVICE_VARIABLES

BOOT = Path(__file__).parent.parent / "probe" / "entry" / "boot"
STDERR = 2
NO_EXIT = Exit()
# A process that an experiment leaves running, such as an uploader, gets this long before it is asked to end.
LINGER_SECONDS = 10


class Launch(NamedTuple):
    argv: list[str]
    cwd: Path
    output: Literal["inherit", "stderr", "log"]  # where its standard output goes
    pin_device: bool  # If False, the command uses whatever device it would use alone.
    python: str | None  # the interpreter that `python` in the command is to run
    variables: Mapping[str, str] = {}  # extra ones that the command needs, as a notebook's kernel may
    on_exit: Callable[[Exit], None] = lambda _: None  # This is called first, so a later error cannot lose the status.
    sandbox: Rules | None = None
    has_seen_enough: Callable[[], bool] = lambda: False  # An experiment is ended once this is true.


def measure_command(
    launch: Launch,
    settings: Settings,
    log_path: Path,
    signals: list[int],
    on_progress: OnProgress | None,
    on_checkpoint: OnCheckpoint | None = None,
) -> list[Part]:
    controlled = dict(settings.env)
    if launch.pin_device:
        controlled = DEVICE_VARIABLES[settings.device] | controlled
    inherited = {**os.environ, **launch.variables, **controlled}
    gpu = find_gpus(inherited, required=launch.pin_device and settings.device == "gpu")
    command = CommandRun(argv=[printable(word) for word in launch.argv], cwd=printable(str(launch.cwd)))

    def parts(ending: Ending, exit_status: Exit = NO_EXIT) -> list[Part]:
        used, log_tail = with_device_used(settings, supervisor), read_log_tail(log_path)
        return split_run(EndedRun(supervisor, used, controlled, ending, exit_status, log_tail), command)

    with contextlib.ExitStack() as stack:
        channel = stack.enter_context(open_channel())
        log = stack.enter_context(open_private(log_path)) if launch.output == "log" else None
        job = _write_job(settings, channel)
        sandbox = stack.enter_context(open_sandbox(launch.sandbox and launch.sandbox.sharing(channel.folder)))
        argv, variables = sandbox.wrap(launch.argv, launch.cwd, _with_probe(inherited, job, launch.python))
        stdout = STDERR if launch.output == "stderr" else None
        linger = 0 if launch.sandbox else LINGER_SECONDS  # Nothing that is written in the sandbox would last.
        process = GuardedProcess(argv, variables, channel.folder, log, stdout=stdout, cwd=launch.cwd, linger=linger)
        if process.is_foreground:
            process.pass_signals_on(signals)
        supervisor = Supervisor(process, channel, settings, gpu)
        supervisor.has_seen_enough = launch.has_seen_enough
        on_poll = checkpoint_callback(on_checkpoint, parts, supervisor, signals)
        stopped, exit_status = supervisor.supervise(signals, on_progress, on_poll)
        launch.on_exit(exit_status)
        exit_status.error = exit_status.error or sandbox.start_error()
    if exit_status.error:
        advice = f"Did you mean: python {launch.argv[0]}" if launch.argv[0].endswith(".py") else "Check the command."
        raise BadInputError(f"Cannot start {launch.argv[0]!r}: {exit_status.error}. {advice}")

    collector = supervisor.collector
    if not collector.reporters:
        collector.warn("No probe reported, so only the outside was seen. It needs Python 3.7+ without -I, -E or -S.")
    used, log_tail = with_device_used(settings, supervisor), read_log_tail(log_path)
    ending = stopped or _ending(supervisor, exit_status, signals, log_tail, used)
    return parts(sandbox.explain_ending(ending, log_tail), exit_status)


def _write_job(settings: Settings, channel: EventChannel) -> Path:
    """Write the file that tells each probe what to do."""
    job = {
        "channel": str(channel.path),
        "steps": settings.steps,
        "explain": settings.explain,
        "moments": settings.moments,
        "mine": settings.mine,
        "memory_limit": settings.memory_limit_bytes or linux.free_memory(),
    }
    path = channel.folder / "job.json"
    path.write_text(json.dumps(job))
    return path


def _with_probe(variables: dict[str, str], job: Path, python: str | None) -> dict[str, str]:
    """Add the variables that make every Python below the command load the probe, and that choose the interpreter."""

    def prepend(name: str, folder: object) -> None:
        variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name)]))

    prepend("PYTHONPATH", BOOT)
    if python is not None:
        prepend("PATH", os.path.dirname(python))
        for name in ("python", "python3"):  # Not every interpreter's folder has these names.
            write_alias(job.parent / "bin" / name, python)
        prepend("PATH", job.parent / "bin")
    return variables | {"LEAKREPRO_WATCH": str(job)}


def _ending(supervisor: Supervisor, exit_status: Exit, signals: list[int], log: str, settings: Settings) -> Ending:
    own, interrupted = _own_ending(supervisor, exit_status, log, settings), interruption(signals)
    failure = supervisor.collector.failure
    # A job may have handled the signal and gone on, and then have failed much later for another reason.
    has_failed = own.outcome == "out-of-memory" or (failure and "KeyboardInterrupt" not in failure.types)
    return interrupted if interrupted and not has_failed else own


def _own_ending(supervisor: Supervisor, exit_status: Exit, log: str, settings: Settings) -> Ending:
    collector = supervisor.collector
    ended_as_asked = collector.needs_signal and exit_status.exit_code in (-signal.SIGTERM, 128 + signal.SIGTERM)
    if exit_status.exit_code == 0 or ended_as_asked:
        collector.failure = None  # It was a child's failure, and the command survived it.
        is_whole = collector.stopping_since is None
        return Ending("completed", "" if is_whole else f"Stopped early, as --steps {settings.steps} asked.")
    if collector.failure:
        return ending_of_exception(collector.failure, settings.device, supervisor.kernel_killed)
    return ending_of_exit(exit_status.exit_code, log, settings.device, supervisor.kernel_killed)
