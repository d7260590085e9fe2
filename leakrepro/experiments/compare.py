"""Put workloads, or saved records, side by side."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path

from leakrepro import __version__
from leakrepro.analysis.comparison import obstacle, summarise
from leakrepro.errors import BadInputError, CannotMeasureError, LeakreproError
from leakrepro.experiments.run import Display, OnRun, no_display, run_workload
from leakrepro.experiments.variants import Contender
from leakrepro.files import printable
from leakrepro.messages import comparison as words
from leakrepro.record.comparison import Comparison, Entry
from leakrepro.record.model import FORMAT, Outcome, Record
from leakrepro.record.storage import MAX_RECORD_BYTES, choose_log, encode, fresh_name, load_record
from leakrepro.units import MIB, format_size

MAX_ENTRIES = 32
_AUTOMATIC_NAME = re.compile(r"\d{8}-\d{6}-.*-[0-9a-f]{4}")
_SHORT_NAME = 40


def compare_workloads(
    title: str,
    contenders: Sequence[Contender],
    repeat: int = 1,
    display: Display = no_display,
    on_run: OnRun | None = None,
) -> Comparison:
    """Run and compare the contenders.

    Their repeats take turns, so that a machine that gets busier slows them all alike.
    """
    _require_few(len(contenders))
    runs: dict[str, list[Record]] = {contender.name: [] for contender in contenders}
    skipped: dict[str, str] = {}
    ending: Outcome = "completed"
    turns = [contender for _ in range(repeat) for contender in contenders]
    try:
        for number, contender in enumerate(turns, 1):
            if contender.name in skipped or any(run.outcome in ("crashed", "timeout") for run in runs[contender.name]):
                continue
            try:
                out = choose_log(fresh_name(contender.workload.name)).with_suffix(".json")
                saved = run_workload(contender.workload, contender.options, str(out), display)
            except LeakreproError as error:
                if not contender.optional and not any(runs.values()):
                    raise
                skipped[contender.name] = " ".join(f"{error} {error.detail}".split())
                ending = ending if contender.optional else "crashed"
                continue
            runs[contender.name].append(saved.record)
            if saved.record.outcome == "interrupted":
                raise KeyboardInterrupt
            if saved.record.outcome in ("crashed", "timeout"):
                ending = saved.record.outcome
            if on_run:
                on_run(contender.name, f"{number}/{len(turns)}", saved)
    except KeyboardInterrupt:
        if not any(runs.values()):
            raise
        ending = "interrupted"
        skipped |= {name: "Interrupted before its turn." for name in runs if not runs[name] and name not in skipped}
    entries = [
        summarise(contender.name, contender.role, runs[contender.name])
        for contender in contenders
        if runs[contender.name]
    ]
    if not entries:
        raise CannotMeasureError("None of these variants can run here.", "\n".join(skipped.values()))
    baselines = {contender.name: contender.against for contender in contenders}
    comparison = _assemble(title, entries, baselines, repeatable=True)
    comparison.skipped, comparison.outcome = skipped, ending
    return comparison


def compare_records(paths: Sequence[Path]) -> Comparison:
    """Compare each saved record with the first."""
    _require_few(len(paths))
    records = [load_record(path) for path in paths]
    if len(records) < 2:
        raise BadInputError(f"One record has nothing to be compared with. Give another, or use `show {paths[0]}`.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise BadInputError("The same record is given twice. Give different ones.")
    room = MAX_RECORD_BYTES - 4 * MIB
    if sum(len(encode(record)) for record in records) > room:
        raise BadInputError(f"Together these records are over {format_size(room)}. Compare fewer at a time.")
    names = _names(paths, records)
    entries = [summarise(name, "other", [record]) for name, record in zip(names, records, strict=True)]
    return _assemble(f"{len(entries)} records", entries, dict.fromkeys(names[1:], names[0]))


def _require_few(count: int) -> None:
    if count > MAX_ENTRIES:
        raise BadInputError(f"A comparison holds at most {MAX_ENTRIES} entries, and this has {count}. Give fewer.")


def _names(paths: Sequence[Path], records: Sequence[Record]) -> list[str]:
    """Return the shortest names that tell the records apart.

    A file name that someone chose is preferred to a scenario's name, since it says more.
    """
    labels = ["" if record.workload.is_command else record.workload.label for record in records]
    chosen = [
        label if _AUTOMATIC_NAME.fullmatch(path.stem) and 0 < len(label) <= _SHORT_NAME else path.stem
        for path, label in zip(paths, labels, strict=True)
    ]
    candidates = [
        chosen,
        [path.stem for path in paths],
        [f"{path.absolute().parent.name}/{path.stem}" for path in paths],
        [f"{path.name} ({number})" for number, path in enumerate(paths, 1)],
    ]
    spelled = (list(map(printable, names)) for names in candidates)
    return next(names for names in spelled if len(set(names)) == len(names))


def _assemble(
    title: str, entries: list[Entry], baselines: Mapping[str, str | None], repeatable: bool = False
) -> Comparison:
    by_name = {entry.name: entry for entry in entries}
    problem = obstacle(entries)
    for entry in entries:
        if not problem and (baseline := by_name.get(baselines.get(entry.name) or "")):
            entry.contrast = words.measure_against(baseline, entry)
    refusal = [words.OBSTACLES[problem]] if problem else []
    return Comparison(
        format=FORMAT,
        leakrepro=__version__,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        title=title,
        outcome="completed",
        conclusion=" ".join([*refusal, words.conclude(entries, repeatable)]),
        comparable=not problem,
        warnings=refusal + words.cautions(entries),
        differences=words.differences(entries),
        entries=entries,
    )
