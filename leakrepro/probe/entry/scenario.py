"""Load a scenario file, run it, and tell the supervisor how that went."""

from __future__ import annotations

import faulthandler
import json
import linecache
import os
import random
import sys
import types
from typing import Any

from .. import witness
from ..channel import plain_text
from ..frameworks import attach_frameworks
from ..frameworks.base import Framework
from ..interpreter.imports import when_imported
from ..program import files
from ..program.failure import report_failure, report_uncaught
from ..readings.sampler import Sampler
from ..session import Session
from .api import Finished, Probe, Refused
from .versions import import_folders, loaded_versions

METER_SHARE = 0.01
METER_ALLOWANCE_SECONDS = 0.5


def main(job_path: str) -> int:
    with open(job_path, encoding="utf-8") as file:
        job = json.load(file)
    faulthandler.enable()
    files.scenarios.add(job["path"])
    session = Session(job, METER_SHARE, METER_ALLOWANCE_SECONDS, wait=True)
    channel, sampler = session.channel, session.sampler
    channel.send("versions", versions=loaded_versions(), folders=import_folders())
    report_uncaught(channel)
    session.start()
    probe = Probe(job, session)
    witness.start_if_asked()
    loading = True
    try:
        module = _load(job)
        loading = False
        channel.send("versions", versions=loaded_versions())
        _control_frameworks(job, sampler)
        _call_scenario(module, probe, job["knobs"])
    except Refused as refusal:
        channel.send("refused", message=plain_text(refusal, 2000))
        return 1
    except BaseException as error:
        report_failure(channel, error, loading)
        session.read_last_gpu_stacks()
        return 1
    channel.send("finished")
    probe.close()
    return 0


def _load(job: dict[str, Any]) -> types.ModuleType:
    """Load the scenario from the source that goes in the record, so that the two cannot differ."""
    path, source = job["path"], job["source"]
    name = "leakrepro_scenario"
    if job["beside_script"]:
        sys.path.insert(0, os.path.dirname(path))
        stem = os.path.splitext(os.path.basename(path))[0]
        if stem not in sys.modules and "." not in stem:
            name = stem  # Spawned workers import what they unpickle by this name.
    sys.argv = [path]
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    random.seed(job["seed"])
    when_imported("numpy.random", lambda numpy_random: numpy_random.seed(job["seed"]))
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module


def _control_frameworks(job: dict[str, Any], sampler: Sampler) -> None:
    """Seed and attach them. This comes after the scenario's imports, or TensorFlow 1 could not turn eager."""

    def attach(framework: Framework) -> None:
        framework.control(job["seed"], job["threads"])
        sampler.attach(framework)

    attach_frameworks(attach, sampler.warn)
    random.seed(job["seed"])  # The imports may have drawn random numbers.
    wants_gpu = job["device"] == "gpu"
    if wants_gpu and sampler.frameworks and not any(framework.has_gpu() for framework in sampler.frameworks):
        names = " or ".join(framework.name for framework in sampler.frameworks)
        raise Refused(f"The machine has a GPU, but {names} cannot use it. Install its GPU build, or use --device cpu.")


def _call_scenario(module: types.ModuleType, probe: Probe, knobs: dict[str, Any]) -> None:
    try:
        module.run(probe, **knobs)
    except Finished:
        pass
    except SystemExit as stop:
        if stop.code:
            raise
