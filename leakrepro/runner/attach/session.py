"""Measure a process that leakrepro did not start, with a probe inside it. It is never signalled or limited."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from leakrepro.collect.endings import Ending, ending_of_exception
from leakrepro.collect.events import open_channel
from leakrepro.errors import CannotMeasureError
from leakrepro.record.model import CommandRun, Settings
from leakrepro.record.progress import OnProgress
from leakrepro.runner import environment
from leakrepro.runner.command import find_gpus, offering, on_its_device
from leakrepro.runner.processes.process import AttachedProcess, Exit
from leakrepro.runner.processes.supervisor import Supervisor
from leakrepro.runner.results.assembly import EndedRun
from leakrepro.runner.results.phases import OnCheckpoint, Part, split_run

ARRIVING_SECONDS = 60
LEAVING_SECONDS = 40  # a snapshot that has begun is given up sooner


class Entrance(NamedTuple):
    """How the probe gets in. It is given the paths of its job and its lease, and starts once the lease is read."""

    enter: Callable[[Path, Path], None]
    owner: int  # the process's user
    is_invited: bool  # the program starts the probe itself, and says when to stop


def measure_visit(
    process: AttachedProcess,
    entrance: Entrance,
    settings: Settings,
    signals: list[int],
    on_progress: OnProgress | None,
    on_checkpoint: OnCheckpoint | None,
) -> list[Part]:
    argv = list(map(environment.printable, process.argv))
    command = CommandRun(argv=argv, cwd=environment.printable(process.cwd), attached=not entrance.is_invited)

    def parts(ending: Ending) -> list[Part]:
        cells = [cell.number for each in supervisor.collector.reporters.values() for cell in each.cells.values()]
        command.cell = max(cells) if cells and entrance.is_invited else None
        found = split_run(EndedRun(supervisor, on_its_device(settings, supervisor), {}, ending, Exit()), command)
        for part in [] if entrance.is_invited else found:
            part.measurement.environment = {}  # this process's variables are not the job's
        return found

    with open_channel() as channel, contextlib.ExitStack() as leasing:
        job, lease, refusal = (channel.folder / name for name in ("job.json", "lease", "refusal"))
        paths = {"channel": str(channel.path), "lease": str(lease)}
        job.write_text(json.dumps({**paths, "steps": None, "explain": settings.explain, "memory_limit": None}))
        os.mkfifo(lease)
        refusal.touch()
        _give_to(entrance.owner, channel.folder)
        gpus = find_gpus(dict(os.environ), required=False)
        entrance.enter(job, lease)
        supervisor = Supervisor(process, channel, settings, gpus)
        supervisor.tree.forget_earlier_peak()
        collector = supervisor.collector
        leasing.callback(os.close, os.open(lease, os.O_RDONLY | os.O_NONBLOCK))
        leasing.callback(lease.unlink)
        process.has_left = lambda: collector.finished or not job.exists() or refusal.stat().st_size > 0
        _see_in(process, supervisor, signals)
        stopped, _ = supervisor.supervise(signals, on_progress, offering(on_checkpoint, parts, supervisor))
        has_left = collector.finished or not job.exists()
        leasing.close()
        _see_out(process, supervisor)
        if not collector.reporters or refusal.stat().st_size:
            advice = f"`leakrepro watch --pid {process.root_pid}` gives a verdict from outside."
            detail = refusal.read_text(errors="replace")
            raise CannotMeasureError(f"The probe did not start in process {process.root_pid}. {advice}", detail)
    return parts(_ending(supervisor, stopped, has_left, on_its_device(settings, supervisor)))


def _give_to(owner: int, folder: Path) -> None:
    """Nobody else can open them. The folder stays this user's, so that no other file can be put in their place."""
    for path in folder.iterdir():
        path.chmod(0o600)
        os.chown(path, owner, -1)
    if owner != os.geteuid():
        folder.chmod(0o711)


def _see_in(process: AttachedProcess, supervisor: Supervisor, signals: list[int]) -> None:
    """Beside busy threads the probe takes seconds to load, which are no part of the time to measure."""
    while not (supervisor.collector.reporters or signals) and process.running():
        if supervisor.seconds > ARRIVING_SECONDS:
            return
        time.sleep(0.005)
        supervisor.collect()
    supervisor.timeout_from = supervisor.seconds


def _see_out(process: AttachedProcess, supervisor: Supervisor) -> None:
    deadline = time.monotonic() + LEAVING_SECONDS
    while supervisor.collector.reporters and process.running():
        if time.monotonic() > deadline:
            supervisor.collector.warn("The probe has not left yet. It will as soon as the job lets its thread run.")
            return
        time.sleep(0.01)
        supervisor.collect()


def _ending(supervisor: Supervisor, stopped: Ending | None, has_left: bool, settings: Settings) -> Ending:
    failure = supervisor.collector.failure
    if stopped:
        return Ending("completed") if stopped.outcome == "timeout" else stopped  # the timeout is how long to look
    if failure and "KeyboardInterrupt" in failure.types:
        return Ending("interrupted", "Interrupted by SIGINT.")
    if failure:
        return ending_of_exception(failure, settings.device)
    return Ending("completed", "" if has_left else "The process ended; how is not visible from outside.")
