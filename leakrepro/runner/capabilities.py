"""What this machine and interpreter can measure, found by trying."""

import os
import re
import tempfile
from pathlib import Path

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from leakrepro.catalog.scenario import Scenario, builtin_scenarios, find_scenario
from leakrepro.catalog.selection import select
from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.record.capabilities import Capabilities, Readiness
from leakrepro.record.model import Measurement, Settings
from leakrepro.runner import linux, machine
from leakrepro.runner.gpu import GpuMonitor
from leakrepro.runner.interpreter import find_python, install_command
from leakrepro.runner.sandbox import why_unavailable
from leakrepro.runner.scenario import measure_scenario

_EMPTY_SCENARIO = "def run(probe):\n    probe.step()\n"
_BUILD_SUFFIXES = ("", "-cpu", "-aarch64", "-nightly")  # For example, tensorflow-cpu counts as tensorflow.


def find_capabilities(python: str | None) -> Capabilities:
    machine.require_linux()
    trial = _run_empty_scenario(python)
    if trial.outcome != "completed":
        raise CannotMeasureError(
            f"An empty scenario failed, so nothing can be measured. {trial.ending}", trial.log_tail
        )
    try:
        gpus, gpu_problem = GpuMonitor(os.environ).gpus, None
    except CannotMeasureError as error:
        other = "There is a GPU of AMD's or Intel's. Only a framework's allocator can be read on it."
        gpus, gpu_problem = [], other if linux.has_other_gpu() else str(error)
    interpreter = find_python(python)
    return Capabilities(
        machine=msgspec.structs.replace(trial.machine, gpus=gpus),
        python=interpreter,
        python_version=trial.versions["python"],
        free_bytes=linux.free_memory(),
        default_memory_limit_bytes=machine.default_memory_limit(),
        layers=list(trial.samples.layers),
        warnings=trial.warnings,
        gpu_problem=gpu_problem,
        sandbox_problem=why_unavailable(),
        recorder_problem=trial.recorder_problem,
        scenarios={
            scenario.name: _readiness(scenario, trial.packages, interpreter) for scenario in builtin_scenarios()
        },
    )


def unmet_requirement(needs: str, python: str | None) -> str | None:
    """Return what the interpreter has in place of the release that a variant needs, or None if it has that release."""
    try:
        requirement = Requirement(needs)
    except InvalidRequirement as error:
        raise BadInputError(f"needs = {needs!r} is not a requirement. Write one like numpy<2.") from error
    name = canonicalize_name(requirement.name)
    version = _installed_version(name, _run_empty_scenario(python).packages)
    if version is None:
        return f"{name} is not installed"
    return None if requirement.specifier.contains(version, prereleases=True) else f"this is {name} {version}"


def _run_empty_scenario(python: str | None) -> Measurement:
    limit = machine.default_memory_limit()
    settings = Settings(
        steps=1, device="cpu", seed=0, threads=1, memory_limit_bytes=limit, timeout_seconds=60, python=python
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "empty.py")
        path.write_text(_EMPTY_SCENARIO)
        return measure_scenario(select(find_scenario(str(path))), settings, path.with_suffix(".log"), [], None)


def _installed_version(name: str, packages: dict[str, str]) -> str | None:
    for suffix in _BUILD_SUFFIXES:
        if name + suffix in packages:
            return packages[name + suffix]
    return None


def _readiness(scenario: Scenario, packages: dict[str, str], python: str) -> Readiness:
    installed, missing = {}, []
    for requirement in scenario.dependencies:
        name = re.split(r"[^\w.-]", requirement)[0].lower()
        if version := _installed_version(name, packages):
            installed[name] = version
        else:
            missing.append(requirement)
    return Readiness(installed=installed, install=install_command(python, missing) if missing else None)
