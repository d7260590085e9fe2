"""A process that is already running, with a probe inside it for a while."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from leakrepro.runner.attach.session import ProbeLoader, measure_attached
from leakrepro.runner.processes.process import AttachedProcess
from leakrepro.workload.base import Attempt, Launcher, Measured, Workload, outside_settings
from leakrepro.workload.options import Options


class AttachedJob(Workload):
    """The workload of `attach`. The job needs no leakrepro code of its own."""

    def __init__(self, pid: int) -> None:
        self.pid, self.name = pid, f"attach-{pid}"
        self.label = f"process {pid} (Ctrl-C ends the measuring, not the job)"

    def prepare(self, options: Options) -> AbstractContextManager[Launcher]:
        from leakrepro.runner.attach.injection import Injection

        process = AttachedProcess(self.pid, option="attach")
        injection = Injection(self.pid)

        def measure(attempt: Attempt) -> Measured:
            def enter(job: Path, keep_alive: Path) -> None:
                injection.run(job, keep_alive, attempt.signals)

            loader = ProbeLoader(enter, injection.owner, False)
            return _measure_attached(process, loader, attempt)

        return nullcontext(Launcher(outside_settings(options, None), measure, can_run_again=False))


class LiveBlock(Workload):
    """The workload of `measure()`, in the supervisor process. It prints the paths that the program's probe needs."""

    name, label = "measure", "leakrepro.measure()"

    def __init__(self, pid: int) -> None:
        self.pid = pid

    def prepare(self, options: Options) -> AbstractContextManager[Launcher]:
        process = AttachedProcess(self.pid)

        def print_paths(job: Path, keep_alive: Path) -> None:
            print(job, keep_alive, sep="\n", flush=True)

        def measure(attempt: Attempt) -> Measured:
            return _measure_attached(process, ProbeLoader(print_paths, os.geteuid(), is_self_started=True), attempt)

        return nullcontext(Launcher(outside_settings(options, None), measure, can_run_again=False))


def _measure_attached(process: AttachedProcess, loader: ProbeLoader, attempt: Attempt) -> Measured:
    return measure_attached(
        process, loader, attempt.settings, attempt.signals, attempt.on_progress, attempt.on_checkpoint
    )
