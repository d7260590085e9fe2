"""Measure a process that leakrepro did not start, with a probe inside it. It is never signalled or limited.

The probe stays only while the supervisor holds a named pipe, the keep-alive, open for reading. The kernel closes that
pipe if the supervisor dies, so the probe then leaves by itself.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from leakrepro.collect.endings import KILLED_BY_KERNEL, Ending, ending_of_exception
from leakrepro.errors import CannotMeasureError
from leakrepro.files import printable
from leakrepro.record.model import CommandRun, Settings
from leakrepro.record.progress import OnProgress
from leakrepro.runner.gpu import find_gpus
from leakrepro.runner.processes.channel import open_channel
from leakrepro.runner.processes.process import AttachedProcess, Exit
from leakrepro.runner.processes.supervisor import Supervisor
from leakrepro.runner.results.assembly import EndedRun, with_device_used
from leakrepro.runner.results.checkpoints import OnCheckpoint, checkpoint_callback
from leakrepro.runner.results.phases import Part, split_run

START_SECONDS = 60
DETACH_SECONDS = 40  # This is longer than the probe may spend on a snapshot that it has begun.


class ProbeLoader(NamedTuple):
    """How the probe gets into the process."""

    # This is given the paths of the job file and the keep-alive pipe. The probe starts once the pipe has a reader.
    load: Callable[[Path, Path], None]
    owner: int  # the id of the process's user
    is_self_started: bool  # The program starts and stops the probe itself, with `leakrepro.measure()`.


def measure_attached(
    process: AttachedProcess,
    loader: ProbeLoader,
    settings: Settings,
    signals: list[int],
    on_progress: OnProgress | None,
    on_checkpoint: OnCheckpoint | None,
) -> list[Part]:
    argv = [printable(word) for word in process.argv]
    command = CommandRun(argv=argv, cwd=printable(process.cwd), attached=not loader.is_self_started)

    def parts(ending: Ending) -> list[Part]:
        if loader.is_self_started:
            command.cell = _latest_cell(supervisor)
        found = split_run(EndedRun(supervisor, with_device_used(settings, supervisor), {}, ending, Exit()), command)
        if not loader.is_self_started:
            for part in found:
                part.measurement.environment = {}  # This process's variables are not the job's.
        return found

    with open_channel() as channel, contextlib.ExitStack() as keeping_alive:
        job, keep_alive = channel.folder / "job.json", channel.folder / "keep-alive"
        refusal = channel.folder / "refusal"  # If the probe cannot start, it writes the reason to a file of this name.
        paths = {"channel": str(channel.path), "keep_alive": str(keep_alive)}
        asked = {"steps": None, "explain": settings.explain, "mine": settings.mine, "memory_limit": None}
        job.write_text(json.dumps(paths | asked))
        os.mkfifo(keep_alive)
        refusal.touch()
        _give_files_to(loader.owner, channel.folder)
        gpus = find_gpus(os.environ, required=False)
        loader.load(job, keep_alive)
        supervisor = Supervisor(process, channel, settings, gpus)
        supervisor.tree.forget_earlier_peak()
        collector = supervisor.collector
        # The pipe is removed before it is closed. A pipe left with no reader tells the probe to clear up the folder.
        keeping_alive.callback(os.close, os.open(keep_alive, os.O_RDONLY | os.O_NONBLOCK))
        keeping_alive.callback(keep_alive.unlink)
        process.has_probe_left = lambda: collector.finished or not job.exists() or refusal.stat().st_size > 0
        _wait_for_start(process, supervisor, signals)
        on_poll = checkpoint_callback(on_checkpoint, parts, supervisor, signals)
        stopped, _ = supervisor.supervise(signals, on_progress, on_poll)
        has_detached = collector.finished or not job.exists()
        keeping_alive.close()
        _wait_for_detach(process, supervisor)
        if not collector.reporters or refusal.stat().st_size:
            advice = f"`leakrepro watch --pid {process.root_pid}` gives a verdict from outside."
            detail = refusal.read_text(errors="replace")
            raise CannotMeasureError(f"The probe did not start in process {process.root_pid}. {advice}", detail)
    return parts(_ending(supervisor, stopped, has_detached, with_device_used(settings, supervisor)))


def _latest_cell(supervisor: Supervisor) -> int | None:
    reporters = supervisor.collector.reporters.values()
    return max((cell.number for reporter in reporters for cell in reporter.cells.values()), default=None)


def _give_files_to(owner: int, folder: Path) -> None:
    """Let only `owner` open the files. The folder stays this user's, so that nobody can swap them for other files."""
    for path in folder.iterdir():
        path.chmod(0o600)
        os.chown(path, owner, -1)
    if owner != os.geteuid():
        folder.chmod(0o711)


def _wait_for_start(process: AttachedProcess, supervisor: Supervisor, signals: list[int]) -> None:
    """Beside busy threads the probe takes seconds to load. That time does not count towards the timeout."""
    while not (supervisor.collector.reporters or signals) and process.running():
        if supervisor.seconds > START_SECONDS:
            return
        time.sleep(0.005)
        supervisor.collect()
    supervisor.timeout_from = supervisor.seconds


def _wait_for_detach(process: AttachedProcess, supervisor: Supervisor) -> None:
    deadline = time.monotonic() + DETACH_SECONDS
    while supervisor.collector.reporters and process.running():
        if time.monotonic() > deadline:
            supervisor.collector.warn("The probe has not left yet. It will as soon as the job lets its thread run.")
            return
        time.sleep(0.01)
        supervisor.collect()


def _ending(supervisor: Supervisor, stopped: Ending | None, has_detached: bool, settings: Settings) -> Ending:
    failure = supervisor.collector.failure
    if stopped:
        # Here the timeout says how long to measure, so reaching it is a success.
        return Ending("completed") if stopped.outcome == "timeout" else stopped
    if failure and "KeyboardInterrupt" in failure.types:
        return Ending("interrupted", "Interrupted by SIGINT.")
    if failure:
        return ending_of_exception(failure, settings.device)
    if supervisor.kernel_killed and not has_detached:
        return KILLED_BY_KERNEL
    return Ending("completed", "" if has_detached else "The process ended; how is not visible from outside.")
