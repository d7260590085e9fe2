"""Run every case with every framework that is there, within a fixed time."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from leakrepro import __version__
from leakrepro.errors import CannotMeasureError
from leakrepro.experiments.run import run_workload
from leakrepro.experiments.selftest import subject
from leakrepro.experiments.selftest.cases import CASES, Case
from leakrepro.record.model import Device, Record
from leakrepro.record.selftest import Check, SelfTest
from leakrepro.runner.gpu import find_gpus
from leakrepro.workload.command import Command
from leakrepro.workload.options import Options

MOST_SECONDS = 450  # with the last run's ending, under 8 minutes
RUN_SECONDS = 120
LOG_LINES = 12


def run_selftest(python: str, device: Device, frameworks: Sequence[str], on_check: Callable[[Check], None]) -> SelfTest:
    if device == "gpu":
        find_gpus(os.environ, required=True)  # refuses at once if there is none
    result, began = SelfTest(leakrepro=__version__, device=device), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(subject.__file__, folder)
        for framework in frameworks:
            cases = [case for case in CASES if framework in case.frameworks and (device == "gpu" or not case.needs_gpu)]
            for case in cases:
                left = MOST_SECONDS - (time.monotonic() - began)
                check = _check(result, python, framework, case, Path(folder), left)
                result.checks.append(check)
                on_check(check)
                if check.result == "skipped" and case is cases[0]:  # the framework cannot be used at all
                    break
    result.seconds = round(time.monotonic() - began, 1)
    return result


def _check(result: SelfTest, python: str, framework: str, case: Case, folder: Path, seconds: float) -> Check:
    check = Check(framework=framework, case=case.name.replace("_", " "), result="failed")
    if seconds <= 0:
        check.details = ["There was no time left for it. Choose one framework with --framework."]
        return check
    try:
        record = _watch(
            [python, "subject.py", framework, result.device, case.name], case, result.device, folder, seconds
        )
    except CannotMeasureError as error:
        check.details = [str(error)]
        return check
    result.machine = record.machine if result.machine is None or record.machine.gpus else result.machine
    result.versions |= record.versions
    lines = record.log_tail.replace(str(folder), ".").strip().splitlines()
    if record.exit_code == subject.CANNOT_RUN:
        check.result, check.details = "skipped", lines[-1:]
        return check
    readings = list(case.read(record, result.device))
    check.details = [
        f"{reading.what}: {reading.found}" + ("" if reading.is_right else f", NOT {reading.expected}")
        for reading in readings
    ]
    if all(reading.is_right for reading in readings):
        check.result = "passed"
    else:
        check.log_tail = "\n".join(
            [*lines[-LOG_LINES:], record.ending, record.verdict.reason, *record.warnings]
        ).strip()
    return check


def _watch(argv: list[str], case: Case, device: Device, folder: Path, seconds: float) -> Record:
    is_pinned = device == "cpu" or not case.preallocates
    options = Options(device=device if is_pinned else "cpu", explain=True, timeout=min(RUN_SECONDS, seconds))
    record = run_workload(Command(argv, folder, pin_device=is_pinned), options).record
    if record.outcome == "interrupted":
        raise KeyboardInterrupt
    return record
