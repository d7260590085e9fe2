"""Choose which change to try next: the likeliest first, and further ones on top of a change that leaks less."""

import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import libcst as cst

from leakrepro.errors import LeakreproError
from leakrepro.experiments.altered.resuming import digest_of
from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.kinds import KINDS
from leakrepro.experiments.fix.proof import Outcome
from leakrepro.experiments.fix.trials.runner import NO_CHANGE, Interrupted, Trials
from leakrepro.record.model import Record

log = logging.getLogger(__name__)

MOST_STACKED = 4  # changes in one patch
_TOO_FAR = ("failed", "changes-results", "higher-peak")
Found = tuple[Change, Outcome]


class OutOfTime(Exception):
    pass


def search(first: Record, trials: Trials, attempt: Callable[[Change], Outcome]) -> Found | None:
    waiting = [(change, 1) for change in _proposed(first, NO_CHANGE, trials)]
    seen: set[str] = set()
    while waiting:
        waiting.sort(key=lambda entry: entry[0].likelihood)  # Equals stay in order, so a smaller patch comes first.
        change, stacked = waiting.pop(0)
        if fingerprint(change) in seen:
            continue
        seen.add(fingerprint(change))
        outcome = attempt(change)
        if found := _smallest(change, outcome, attempt):
            return found
        if outcome.result == "too-little-to-compare" and change.keeps_values and first.verdict.label != "oversized":
            return None  # No other change would give more to compare.
        if outcome.explained and stacked < MOST_STACKED:
            waiting += [(further, stacked + 1) for further in _proposed(outcome.explained, change, trials)]
    return None


def fingerprint(change: Change) -> str:
    return digest_of((sorted(change.files.items()), list(change.requirements), change.arguments))


def _smallest(change: Change, outcome: Outcome, attempt: Callable[[Change], Outcome]) -> Found | None:
    """Bisect the smaller steps of a change, such as the releases before the newest, for the first that is proven.

    A step that still leaks is too small. One that breaks the program, or alters its results, has gone too far.
    """
    found = (change, outcome) if outcome.result == "proven" else None
    try:
        if found and change.alone and (simpler := attempt(change.alone)).result == "proven":
            change, found = change.alone, (change.alone, simpler)  # The earlier changes only treated a symptom.
        left = list(change.smaller) if outcome.result in ("proven", *_TOO_FAR) else []
        while left:
            middle = (len(left) - 1) // 2
            outcome = attempt(left[middle])
            if outcome.result == "proven":
                found = left[middle], outcome
            left = left[:middle] if outcome.result in ("proven", *_TOO_FAR) else left[middle + 1 :]
    except (OutOfTime, Interrupted):
        if not (found and found[1].proof):
            raise
        found[1].proof.notes.append(
            "A smaller change, or an earlier release, may do. The search for one was cut short."
        )
    return found


def _proposed(record: Record, base: Change, trials: Trials) -> Iterator[Change]:
    """What each kind offers for a run of the program with `base`."""
    files = {path: base.files.get(path, content) for path, content in trials.originals.items()}
    program, sources = trials.program, dict(_parsed(files))
    script = next(iter(files), program.cwd)
    arguments = program.arguments if base.arguments is None else base.arguments
    for diagnosis in (record.diagnosis, *record.diagnosis.also):
        case = Case(record, diagnosis, sources, script, program.cwd, arguments, trials.ask)
        for kind in KINDS:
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
