"""Run a program of programs/differential alone and watched, for the test and the benchmark that compare the two."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import coverage

from leakrepro.record.model import Settings
from leakrepro.runner.command import Launch, measure_command
from leakrepro.units import GIB
from tests.support.paths import ROOT

PROGRAMS = {
    path.stem: path for path in sorted((ROOT / "tests/programs/differential").rglob("*.py")) if path.stem != "resource"
}
MODES = ("watch", "explain")
TIMEOUT_SECONDS = 120


class Behaviour(NamedTuple):
    output: str  # both streams
    files: dict
    status: int


def run(program, python, mode, seed):
    """Its behaviour, and unless it ran alone, what was measured."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, log, packages = (Path(scratch, name) for name in ("work", "log", "packages"))
        folder.mkdir()
        packages.mkdir()
        for package in (Path(coverage.__file__).parent, ROOT / "leakrepro"):  # for any Python
            (packages / package.name).symlink_to(package)
        env = {"PYTHONHASHSEED": str(seed), "PYTHONPATH": str(packages)}
        argv, measurement = [str(python), str(PROGRAMS[program])], None
        if mode == "alone":
            with log.open("wb") as file:
                streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
                status = subprocess.call(argv, cwd=folder, env=os.environ | env, timeout=TIMEOUT_SECONDS, **streams)
        else:
            settings = Settings(
                steps=None,
                device="cpu",
                seed=None,
                threads=None,
                memory_limit_bytes=GIB,
                timeout_seconds=TIMEOUT_SECONDS,
                env=env,
                explain=mode == "explain",
            )
            parts = measure_command(Launch(argv, folder, "log", False, None), settings, log, [], None)
            measurement = parts[0].measurement
            status = measurement.exit_code
        # A thread that saves for ever may be ended between writing a file and renaming it.
        files = {path.name: path.read_text() for path in folder.iterdir() if path.suffix != ".tmp"}
        return Behaviour(log.read_text(), files, status), measurement


def probe_faults(measurement):
    """A probe that has given up is harmless too, so a comparison counts only without these."""
    faults = [warning for warning in measurement.warnings if "stopped" in warning.lower() or "No probe" in warning]
    if not measurement.samples.step:
        faults.append("it took no readings")
    if measurement.settings.explain and not measurement.inspection.snapshots:
        faults.append("it took no snapshots")
    return faults
