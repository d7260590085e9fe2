"""Ask kinds of fix what they offer for a run, on top of the change that it was run with."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import libcst as cst

from leakrepro.errors import LeakreproError
from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.kinds import Kind
from leakrepro.experiments.fix.trials.runner import NO_CHANGE, Interrupted, Trials
from leakrepro.record.model import Record

log = logging.getLogger(__name__)


def proposed(kinds: Sequence[Kind], record: Record, base: Change, trials: Trials) -> Iterator[Change]:
    """What each kind offers for a run of the program with `base`."""
    files = {path: base.files.get(path, content) for path, content in trials.originals.items()}
    program, sources = trials.program, dict(_parsed(files))
    script = next(iter(files), program.cwd)
    arguments = program.arguments if base.arguments is None else base.arguments
    for diagnosis in (record.diagnosis, *record.diagnosis.also):
        case = Case(record, diagnosis, sources, script, program.cwd, arguments, trials.ask)
        for kind in kinds:
            try:
                yield from (_on_top(base, change) for change in list(kind(case)))
            except (Interrupted, LeakreproError):
                raise
            except Exception as error:  # The other kinds can still find a fix.
                name = kind.__module__.rpartition(".")[2]
                log.warning("A fault in leakrepro kept it from one kind of fix (%s: %r).", name, error)


def _parsed(files: Mapping[Path, bytes]) -> Iterator[tuple[Path, Source]]:
    for path, content in files.items():
        try:
            yield path, Source(path, content)
        except (cst.ParserSyntaxError, SyntaxError, UnicodeDecodeError, RecursionError):
            log.warning("%s cannot be parsed, so it is not edited.", path)


def _on_top(base: Change, change: Change) -> Change:
    if base is NO_CHANGE:
        return change
    return Change(
        f"{base.description}. {change.description}",
        {**base.files, **change.files},
        change.likelihood,
        keeps_values=base.keeps_values and change.keeps_values,
        alters_results=base.alters_results or change.alters_results,
        requirements=[*base.requirements, *change.requirements],
        arguments=base.arguments if change.arguments is None else change.arguments,
        then=" && ".join(filter(None, [base.then, change.then])),
        smaller=[_on_top(base, step) for step in change.smaller],
        alone=change if base.files.keys().isdisjoint(change.files) else None,
    )
