"""A scenario, with its knobs set. A test's step function is one too."""

import hashlib
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from msgspec.structs import replace

from leakrepro.catalog.metadata import Variant
from leakrepro.catalog.scenario import Scenario, find_scenario
from leakrepro.catalog.selection import Selection, select
from leakrepro.files import printable
from leakrepro.record.model import ScenarioRun, Settings
from leakrepro.runner import machine
from leakrepro.runner.scenario import measure_scenario
from leakrepro.workload.base import Attempt, Launcher, Measured, Relocate, Workload
from leakrepro.workload.environments import interpreter_for_scenario, note_environment
from leakrepro.workload.options import Options
from leakrepro.workload.sources import package_folders, source_files


class ScenarioWorkload(Workload):
    repeatable = True

    def __init__(
        self,
        scenario: Scenario,
        variant: str | None = None,
        knobs: Mapping[str, object] | None = None,
        memory_limit: int | None = None,
    ) -> None:
        self.scenario, self.is_builtin = scenario, scenario.builtin
        self._variant, self._given, self._given_limit = variant, dict(knobs or {}), memory_limit
        self.selection = select(scenario, variant, knobs, memory_limit)
        self.name, self.label = scenario.name, describe_selection(self.selection).label
        self.knobs, self.values, self.variants = scenario.knobs, self.selection.knobs, scenario.metadata.variants
        self.steps, self.memory_limit = self.selection.steps, self.selection.memory_limit

    @property
    def title(self) -> str:
        return self.name

    def with_values(self, values: Mapping[str, object]) -> Workload:
        changed = ScenarioWorkload(self.scenario, self._variant, {**self._given, **values}, self.memory_limit)
        changed.steps = self.steps  # values that happen to match a variant must not bring its steps along
        return changed

    def as_variant(self, name: str, values: Mapping[str, object]) -> Workload:
        return ScenarioWorkload(self.scenario, name, {**self._given, **values}, self._given_limit)

    def relocated(self, relocate: Relocate) -> Workload:
        if self.scenario.builtin:
            return self
        scenario = find_scenario(relocate(str(self.scenario.path)))
        moved = ScenarioWorkload(scenario, self._variant, self._given, self.memory_limit)
        moved.steps = self.steps
        return moved

    def fingerprint(self) -> object:
        return self.scenario.path, self.scenario.source, self.values, self.steps, self.memory_limit

    def input_files(self) -> list[Path]:
        folders = [] if self.scenario.builtin else [self.scenario.path.parent]
        return source_files(folders) + package_folders(sys.executable)

    def python(self, options: Options) -> str | None:
        return interpreter_for_scenario(self.selection, options).python

    def settings(self, options: Options) -> Settings:
        return Settings(
            steps=options.steps or self.steps,
            device=options.device,
            seed=options.seed,
            threads=options.threads,
            memory_limit_bytes=self.memory_limit or machine.default_memory_limit(),
            timeout_seconds=options.timeout,
            python=options.python,
            env=options.env,
            explain=options.explain,
            moments=options.moments,
            mine=options.mine,
        )

    def prepare(self, options: Options) -> AbstractContextManager[Launcher]:
        python, built = interpreter_for_scenario(self.selection, options)

        def measure(attempt: Attempt) -> Measured:
            in_python = replace(attempt.settings, python=python)
            measurement = measure_scenario(
                self.selection,
                in_python,
                attempt.log,
                attempt.signals,
                attempt.on_progress,
                built=built is not None,
                rules=attempt.sandbox,
            )
            measurement.settings.python = options.python
            return measurement, describe_selection(self.selection)

        return nullcontext(Launcher(self.settings(options), measure, lambda record: note_environment(record, built)))


def describe_selection(selection: Selection) -> ScenarioRun:
    scenario, metadata = selection.scenario, selection.scenario.metadata
    variant = metadata.variants[selection.variant] if selection.variant else Variant()
    return ScenarioRun(
        name=printable(scenario.name),
        title=metadata.title,
        path=None if scenario.builtin else printable(str(scenario.path)),
        link=metadata.source,
        dependencies=scenario.dependencies,
        variant=selection.variant,
        knobs={name: printable(value) if isinstance(value, str) else value for name, value in selection.knobs.items()},
        changed_knobs=[name for name, value in selection.knobs.items() if value != scenario.knobs[name].default],
        expect=variant.expect,
        expect_reported=variant.expect_reported,
        reported_versions=metadata.reported.versions,
        note=variant.note,
        source=scenario.source,
        source_sha256=hashlib.sha256(scenario.source.encode()).hexdigest(),
    )
