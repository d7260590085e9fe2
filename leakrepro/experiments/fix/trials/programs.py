"""The two kinds of program that `fix` runs: a command and a scenario."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro.experiments.altered.program import AlteredProgram
from leakrepro.experiments.altered.target import Target, interpreter_for
from leakrepro.experiments.altered.until import Until
from leakrepro.experiments.judging import make_record
from leakrepro.record.environment import BuiltEnvironment
from leakrepro.record.model import Record, Settings
from leakrepro.runner import machine
from leakrepro.runner.interpreter import find_python
from leakrepro.runner.scenario import measure_scenario
from leakrepro.source.files import read_source
from leakrepro.workload.base import outside_settings
from leakrepro.workload.environments import interpreter_for_scenario
from leakrepro.workload.options import Options
from leakrepro.workload.scenario import ScenarioWorkload, describe_selection


class Start(NamedTuple):
    """How one trial differs from another, besides the settings of its `AlteredProgram`."""

    files: Mapping[Path, bytes]
    arguments: Sequence[str] | None  # the script's own, if they are not those that were given
    seconds: float
    until: Until | None = None


class Program(ABC):
    name: str
    cwd: Path
    folders: list[Path]  # that are copied for each trial
    arguments: Sequence[str] = ()  # the script's own
    identity: object  # It is equal for two requests that run the same work.
    is_scenario = False

    @abstractmethod
    def interpreter(self, options: Options) -> tuple[str, BuiltEnvironment | None]: ...

    @abstractmethod
    def settings(self, options: Options) -> Settings: ...

    @abstractmethod
    def files(self, record: Record) -> list[Path]:
        """The user's Python files that this run imported, the script first."""

    @abstractmethod
    def run(self, copy: AlteredProgram, start: Start) -> Record: ...


class CommandProgram(Program):
    def __init__(self, target: Target) -> None:
        self._target = self.identity = target
        self.name, self.cwd, self.arguments = target.name, target.cwd, target.script_arguments
        self.folders = [target.cwd, target.folder]

    def interpreter(self, options: Options) -> tuple[str, BuiltEnvironment | None]:
        return interpreter_for(self._target, options)

    def settings(self, options: Options) -> Settings:
        return outside_settings(options, options.memory_limit or machine.default_memory_limit())

    def files(self, record: Record) -> list[Path]:
        script = None if self._target.is_entry_point else self._target.script or record.workload.script
        found = map(Path, filter(None, [script, *(own.file for own in record.own_modules)]))
        return [path for path in dict.fromkeys(found) if path.suffix == ".py" or path == script]

    def run(self, copy: AlteredProgram, start: Start) -> Record:
        words = self._target.arguments
        if start.arguments is not None:
            words = [*words[: len(words) - len(self.arguments)], *start.arguments]
        return copy.run(words, start.files, start.seconds, start.until)


class ScenarioProgram(Program):
    is_scenario = True

    def __init__(self, workload: ScenarioWorkload) -> None:
        self._workload, self._path = workload, workload.scenario.path
        self.name, self.identity = workload.label, workload.fingerprint()
        self.cwd = self._path.parent if workload.is_builtin else Path.cwd()
        self.folders = [self._path.parent]

    def interpreter(self, options: Options) -> tuple[str, BuiltEnvironment | None]:
        python, built = interpreter_for_scenario(self._workload.selection, options)
        return find_python(python) if python else sys.executable, built

    def settings(self, options: Options) -> Settings:
        return self._workload.settings(options)

    def files(self, record: Record) -> list[Path]:
        return [self._path]

    def run(self, copy: AlteredProgram, start: Start) -> Record:
        copy.alter(start.files)
        selection, place = self._workload.selection, copy.scratch.place(self._path)
        selection = selection._replace(scenario=selection.scenario._replace(path=place, source=read_source(place)))
        settings = replace(copy.settings, python=copy.python, timeout_seconds=start.seconds)
        measurement = measure_scenario(selection, settings, copy.log, copy.signals, None, rules=copy.scratch.rules)
        measurement.settings.python = copy.settings.python
        return copy.restored(make_record(measurement, describe_selection(selection)))
