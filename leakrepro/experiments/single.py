"""One run, from its settings to its saved record. Every other experiment repeats this."""

import functools
import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from leakrepro.catalog.metadata import Variant
from leakrepro.catalog.selection import Selection
from leakrepro.errors import LeakreproError
from leakrepro.experiments.environments import interpreter_for_scenario, note_environment
from leakrepro.experiments.judging import make_record
from leakrepro.experiments.options import Options
from leakrepro.experiments.retest import retest, second_log, second_test
from leakrepro.record.model import Record, ScenarioRun, Settings
from leakrepro.record.progress import OnProgress
from leakrepro.record.storage import choose_destination, choose_log, fresh_name, save_document
from leakrepro.runner import machine
from leakrepro.runner.environment import printable
from leakrepro.runner.scenario import measure_scenario
from leakrepro.runner.signals import catch_interrupts


class SavedRun(NamedTuple):
    record: Record
    path: Path
    log: Path


# Given a run's name and settings, shows its progress for as long as the context lasts.
Display = Callable[[str, Settings], AbstractContextManager[OnProgress | None]]


def no_display(name: str, settings: Settings) -> AbstractContextManager[None]:
    return nullcontext()


def run_scenario(
    selection: Selection, options: Options, out: str | None = None, display: Display = no_display
) -> SavedRun:
    """An interrupted run is returned like any other, so callers that loop must look at its outcome."""
    machine.require_linux()
    scenario = describe_selection(selection)
    name = fresh_name(scenario.name)
    path = choose_destination(out, name)
    log = choose_log(name)
    interpreter = interpreter_for_scenario(selection, options)
    settings = Settings(
        steps=options.steps or selection.steps,
        device=options.device,
        seed=options.seed,
        threads=options.threads,
        memory_limit_bytes=selection.memory_limit or machine.default_memory_limit(),
        timeout_seconds=options.timeout,
        python=interpreter.python,
        env=options.env,
        explain=options.explain,
    )
    measure = functools.partial(measure_scenario, selection, built=interpreter.built is not None)
    with catch_interrupts() as interrupts:
        try:
            with display(scenario.label, settings) as on_progress:
                measurement = measure(settings, log, interrupts, on_progress)
        except LeakreproError:
            log.unlink(missing_ok=True)
            raise
        measurement.settings.python = options.python
        record = make_record(measurement, scenario)
        note_environment(record, interpreter.built)
        save_document(record, path)
        if second_test(record):
            again = replace(settings, python=interpreter.python)
            with display(scenario.label, again) as on_progress:
                retest(record, again, lambda how: measure(how, second_log(log), interrupts, on_progress))
            save_document(record, path)
    return SavedRun(record, path, log)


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
        knobs={name: printable(v) if isinstance(v, str) else v for name, v in selection.knobs.items()},
        changed_knobs=[name for name, value in selection.knobs.items() if value != scenario.knobs[name].default],
        expect=variant.expect,
        expect_reported=variant.expect_reported,
        reported_versions=metadata.reported.versions,
        note=variant.note,
        source=scenario.source,
        source_sha256=hashlib.sha256(scenario.source.encode()).hexdigest(),
    )
