"""Measure a running job from outside only, for `watch --pid`. Nothing is put into the job."""

import os

from leakrepro.collect.endings import KILLED_BY_KERNEL, Ending
from leakrepro.files import printable
from leakrepro.record.model import CommandRun, Settings
from leakrepro.record.progress import OnProgress
from leakrepro.runner.gpu import find_gpus
from leakrepro.runner.processes.process import AttachedProcess, Exit
from leakrepro.runner.processes.supervisor import Supervisor
from leakrepro.runner.results.assembly import EndedRun, with_device_used
from leakrepro.runner.results.checkpoints import OnCheckpoint, checkpoint_callback
from leakrepro.runner.results.phases import Part


def measure_running_job(
    job: AttachedProcess,
    settings: Settings,
    signals: list[int],
    on_progress: OnProgress | None,
    on_checkpoint: OnCheckpoint | None = None,
) -> list[Part]:
    supervisor = Supervisor(job, None, settings, find_gpus(os.environ, required=settings.device == "gpu"))

    def parts(ending: Ending) -> list[Part]:
        run = EndedRun(supervisor, with_device_used(settings, supervisor), {}, ending, Exit())
        measurement = run.measurement(None)
        measurement.environment = {}  # This process's variables are not the job's.
        return [Part(measurement, CommandRun(argv=[printable(word) for word in job.argv], attached=True))]

    on_poll = checkpoint_callback(on_checkpoint, parts, supervisor, signals)
    stopped, _ = supervisor.supervise(signals, on_progress, on_poll)
    if stopped is None and supervisor.kernel_killed:
        return parts(KILLED_BY_KERNEL)
    if stopped is None:
        return parts(Ending("completed", "The job ended; how is not visible from outside."))
    if stopped.outcome == "timeout":  # Here the timeout says how long to measure, so reaching it is a success.
        return parts(Ending("completed"))
    return parts(stopped)
