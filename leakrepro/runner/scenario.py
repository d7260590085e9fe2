"""Measure one scenario in a fresh process."""

import json
import os
import re
from pathlib import Path

import msgspec

from leakrepro.catalog.scenario import Scenario
from leakrepro.catalog.selection import Selection
from leakrepro.collect.collector import Collector
from leakrepro.collect.endings import Ending, ending_of_exception, ending_of_exit
from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.files import open_private
from leakrepro.record.model import Measurement, Settings
from leakrepro.record.progress import OnProgress
from leakrepro.runner.gpu import find_gpus
from leakrepro.runner.interpreter import find_python, install_command
from leakrepro.runner.processes.channel import EventChannel, open_channel
from leakrepro.runner.processes.process import Exit, GuardedProcess
from leakrepro.runner.processes.supervisor import Supervisor
from leakrepro.runner.results.assembly import EndedRun, read_log_tail
from leakrepro.runner.sandbox import Rules, open_sandbox
from leakrepro.runner.variables import controlled_variables

LAUNCHER = Path(__file__).parent.parent / "probe" / "entry" / "launch.py"


def measure_scenario(
    selection: Selection,
    settings: Settings,
    log_path: Path,
    interrupts: list[int],
    on_progress: OnProgress | None,
    *,
    built: bool = False,
    rules: Rules | None = None,
) -> Measurement:
    """Raise only if nothing could be measured. Once a workload has started, any ending gives a measurement.

    `built` says that leakrepro built the interpreter's environment, which changes the advice for a missing package.
    """
    scenario = selection.scenario
    if settings.device not in scenario.metadata.devices:
        raise CannotMeasureError(f"{scenario.name} does not run on the {settings.device.upper()}. Change --device.")
    python = find_python(settings.python)
    controlled = controlled_variables(settings)
    gpu = find_gpus(os.environ | controlled, required=True) if settings.device == "gpu" else None
    if gpu:
        controlled |= gpu.pinning()

    with (
        open_channel() as channel,
        open_private(log_path) as log,
        open_sandbox(rules and rules.sharing(channel.folder)) as sandbox,
    ):
        command = [python, str(LAUNCHER), str(_write_job(selection, settings, channel))]
        # Temporary files go to the run's own folder, so that a killed workload leaves none behind.
        variables = os.environ | {"TMPDIR": str(channel.folder)} | controlled
        process = GuardedProcess(*sandbox.wrap(command, Path(), variables), channel.folder, log)
        supervisor = Supervisor(process, channel, settings, gpu)
        stopped, exit_status = supervisor.supervise(interrupts, on_progress)
        exit_status.error = exit_status.error or sandbox.start_error()

    if exit_status.error:
        raise CannotMeasureError(f"Cannot start {python}: {exit_status.error}. Check --python.")
    log_tail = read_log_tail(log_path)
    ending = sandbox.explain_ending(_ending(supervisor, stopped, exit_status, log_tail, settings), log_tail)
    if ending.outcome == "crashed":
        _raise_if_never_ran(supervisor.collector, scenario, python, built)
    run = EndedRun(supervisor, settings, controlled, ending, exit_status, log_tail)
    return msgspec.structs.replace(run.measurement(supervisor.collector.latest), step_source="probe")


def _write_job(selection: Selection, settings: Settings, channel: EventChannel) -> Path:
    scenario = selection.scenario
    job = {
        "channel": str(channel.path),
        "path": str(scenario.path),
        "source": scenario.source,
        "beside_script": not scenario.builtin,
        "knobs": {scenario.knobs[name].parameter: value for name, value in selection.knobs.items()},
        "steps": settings.steps,
        "seed": settings.seed,
        "threads": settings.threads,
        "device": settings.device,
        "explain": settings.explain,
        "moments": settings.moments,
        "mine": settings.mine,
        "memory_limit": settings.memory_limit_bytes,
    }
    path = channel.folder / "job.json"
    path.write_text(json.dumps(job))
    return path


def _ending(supervisor: Supervisor, stopped: Ending | None, exit_status: Exit, log: str, settings: Settings) -> Ending:
    collector = supervisor.collector
    if collector.finished and not (stopped and stopped.outcome in ("interrupted", "out-of-memory")):
        if exit_status.exit_code != 0:
            collector.warn("The closing experiments did not finish.")
        return Ending("completed")
    if stopped:
        return stopped
    if collector.failure:
        return ending_of_exception(collector.failure, settings.device, supervisor.kernel_killed)
    return ending_of_exit(exit_status.exit_code, log, settings.device, supervisor.kernel_killed)


def _raise_if_never_ran(collector: Collector, scenario: Scenario, python: str, built: bool) -> None:
    if collector.refusal is not None:
        raise CannotMeasureError(collector.refusal)
    failure = collector.failure
    if failure is None or collector.steps:
        return
    if failure.missing_module and "." not in failure.missing_module:
        names_module = re.compile(rf"{re.escape(failure.missing_module)}\b", re.IGNORECASE)
        declared = any(names_module.match(requirement) for requirement in scenario.dependencies)
        wanted = scenario.dependencies if declared else [failure.missing_module]
        install = install_command(python, wanted)
        if declared and not built:
            advice = "Add --isolated to have an environment built for it, or install it:"
            raise CannotMeasureError(f"{scenario.name} needs {failure.missing_module}. {advice}", install)
        alternative = "" if built else f", or run: {install}"  # A built environment has no pip.
        raise CannotMeasureError(
            f"{scenario.name} imports {failure.missing_module}, which is not installed.",
            f"{failure.traceback}\nIf that is the package's name too, add --with {failure.missing_module}{alternative}",
        )
    if failure.loading and not scenario.builtin:
        raise BadInputError(f"{scenario.path} fails as it loads. Fix this and run it again:", failure.traceback)
