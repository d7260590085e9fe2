"""A job that is already running. It is only read, from outside."""

from contextlib import AbstractContextManager, nullcontext

from leakrepro.runner.attach.outside import measure_running_job
from leakrepro.runner.processes.process import AttachedProcess
from leakrepro.workload.base import Attempt, Launcher, Measured, Workload, outside_settings
from leakrepro.workload.options import Options


class RunningJob(Workload):
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.name = f"pid-{pid}"
        self.label = f"process {pid} (Ctrl-C ends the watch, not the job)"

    def prepare(self, options: Options) -> AbstractContextManager[Launcher]:
        job = AttachedProcess(self.pid)

        def measure(attempt: Attempt) -> Measured:
            return measure_running_job(
                job, attempt.settings, attempt.signals, attempt.on_progress, attempt.on_checkpoint
            )

        return nullcontext(Launcher(outside_settings(options, None), measure))
