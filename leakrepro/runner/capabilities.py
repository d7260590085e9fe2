"""What this machine and interpreter can measure, found by trying."""

import os
import re
import tempfile
from pathlib import Path

import msgspec

from leakrepro.catalog.scenario import Scenario, builtin_scenarios, find_scenario
from leakrepro.catalog.selection import select
from leakrepro.errors import CannotMeasureError
from leakrepro.record.capabilities import Capabilities, Readiness
from leakrepro.record.model import Measurement, Settings
from leakrepro.runner.environment import find_python, install_command
from leakrepro.runner.gpu import GpuMonitor
from leakrepro.runner.linux import machine
from leakrepro.runner.sandbox import why_unavailable
from leakrepro.runner.scenario import measure_scenario

_EMPTY_SCENARIO = "def run(probe):\n    probe.step()\n"
_BUILDS = ("", "-cpu", "-aarch64", "-nightly")  # tensorflow-cpu is tensorflow too


def find_capabilities(python: str | None) -> Capabilities:
    machine.require_linux()
    trial = trial_run(python)
    if trial.outcome != "completed":
        raise CannotMeasureError(
            f"An empty scenario failed, so nothing can be measured. {trial.ending}", trial.log_tail
        )
    try:
        gpus, gpu_problem = GpuMonitor(os.environ).gpus, None
    except CannotMeasureError as error:
        gpus, gpu_problem = [], str(error)
    interpreter = find_python(python)
    return Capabilities(
        machine=msgspec.structs.replace(trial.machine, gpus=gpus),
        python=interpreter,
        python_version=trial.versions["python"],
        free_bytes=machine.free_memory(),
        default_memory_limit_bytes=machine.default_memory_limit(),
        layers=list(trial.samples.layers),
        warnings=trial.warnings,
        gpu_problem=gpu_problem,
        sandbox_problem=why_unavailable(),
        recorder_problem=trial.recorder_problem,
        scenarios={s.name: _readiness(s, trial.packages, interpreter) for s in builtin_scenarios()},
    )


def trial_run(python: str | None) -> Measurement:
    limit = machine.default_memory_limit()
    settings = Settings(
        steps=1, device="cpu", seed=0, threads=1, memory_limit_bytes=limit, timeout_seconds=60, python=python
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "empty.py")
        path.write_text(_EMPTY_SCENARIO)
        return measure_scenario(select(find_scenario(str(path))), settings, path.with_suffix(".log"), [], None)


def installed_version(name: str, packages: dict[str, str]) -> str | None:
    return next((packages[name + build] for build in _BUILDS if name + build in packages), None)


def _readiness(scenario: Scenario, packages: dict[str, str], python: str) -> Readiness:
    installed, missing = {}, []
    for requirement in scenario.dependencies:
        name = re.split(r"[^\w.-]", requirement)[0].lower()
        if version := installed_version(name, packages):
            installed[name] = version
        else:
            missing.append(requirement)
    return Readiness(installed=installed, install=install_command(python, missing) if missing else None)
