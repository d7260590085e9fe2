"""The short answer of `--json --brief`. A key that the whole result has too means the same here."""

import shlex
from pathlib import Path
from typing import Any

import msgspec

from leakrepro.files import printable
from leakrepro.record.cluster import Cluster, Rank
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.fix import Fix
from leakrepro.record.model import FORMAT, Record
from leakrepro.views.content.fix import applying_commands
from leakrepro.views.content.next_step import next_step
from leakrepro.views.content.result import Result

MOST_BYTES = 3999  # With its newline, the answer is at most 4 KB.
_RUN = ("outcome", "ending", "unfinished", "running", "exit_code", "steps", "peak_bytes", "gpu_peak_bytes")
_VERDICT = ("label", "reason", "bytes_per_step", "bytes_per_second", "steps_to_limit", "seconds_to_limit")
_OTHER_LEAK = ("cause", "confirmed", "bytes", "holder", "file", "cell", "line")
_DIAGNOSIS = (
    *_OTHER_LEAK, "code", "allocated_file", "allocated_line", "library", "library_version", "library_file",
    "library_line", "route", "fix",
)  # fmt: skip
# Only these may lose their end. A path or a command that did would be wrong, so it becomes null instead.
_SENTENCES = ("ending", "reason", "fix", "warnings", "conclusion", "next_reason", "name", "change")
# The most characters of a sentence and of any other text, and the most entries of a list. The first that fits is used.
_LIMITS = ((1000, 1500, 12), (400, 1000, 6), (200, 500, 3), (100, 200, 1), (30, 30, 0))


def brief_of(result: Result, path: Path | None) -> Any:
    """`path` is where the whole result is saved."""
    path = path and path.absolute()
    answer: dict[str, Any] = {"format": FORMAT, "kind": "brief", "record": path and str(path)}
    if record := result.only_run:
        step = next_step(record, path)
        answer |= _keys(record, _RUN) | {"verdict": _keys(record.verdict, _VERDICT)}
        answer |= {"diagnosis": _diagnosis(record.diagnosis), "warnings": record.warnings}
        answer |= {"next_command": shlex.join(step.command) if step.command else None, "next_reason": step.reason}
    elif isinstance(cluster := result.document, Cluster):
        answer |= _keys(cluster, ("conclusion", "difference", "differs", "missing_ranks"))
        by_number = {rank.rank: rank for rank in cluster.ranks}
        answer["ranks"] = [_rank(by_number[number]) for number in cluster.differs]
    elif isinstance(fix := result.document, Fix):
        answer |= _keys(fix, ("proven", "patch", "stop")) | {"conclusion": result.conclusion}
        answer |= {"diagnosis": _diagnosis(fix.before.diagnosis)}
        answer |= {"proof": fix.proof and _keys(fix.proof, ("change", "alters_results"))}
        answer |= {"tried": [_keys(each, ("change", "result", "reason")) for each in fix.tried]}
        answer["next_command"] = " && ".join(applying_commands(fix)) or None
    else:
        answer |= {"outcome": getattr(result.document, "outcome", None), "conclusion": result.conclusion}
        answer |= {"warnings": getattr(result.document, "warnings", []), "runs": list(map(_run, result.records))}
    shortened = (_shorten(answer, "", *limits) for limits in _LIMITS)
    return next(short for short in shortened if len(msgspec.json.encode(short)) <= MOST_BYTES)


def _keys(struct: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(struct, name) for name in names}


def _diagnosis(diagnosis: Diagnosis) -> dict[str, Any]:
    return _keys(diagnosis, _DIAGNOSIS) | {"also": [_keys(other, _OTHER_LEAK) for other in diagnosis.also]}


def _run(record: Record) -> dict[str, Any]:
    return {"name": record.workload.label, "peak_bytes": record.peak_bytes} | _finding(record)


def _rank(rank: Rank) -> dict[str, Any]:
    return _keys(rank, ("rank", "node", "host", "record", "outcome", "peak_bytes")) | _finding(rank)


def _finding(run: Record | Rank) -> dict[str, Any]:
    return {
        "verdict": _keys(run.verdict, ("label", "bytes_per_step", "bytes_per_second")),
        "diagnosis": run.diagnosis and _keys(run.diagnosis, ("cause", "holder", "file", "line")),
    }


def _shorten(value: Any, key: str, sentence: int, text: int, entries: int) -> Any:
    if isinstance(value, dict):
        return {name: _shorten(item, name, sentence, text, entries) for name, item in value.items()}
    if isinstance(value, list):
        return [_shorten(item, key, sentence, text, entries) for item in value[:entries]]
    if isinstance(value, str):
        value = printable(value)
        if key in _SENTENCES:
            return value if len(value) <= sentence else f"{value[:sentence]}..."
        return value if len(value) <= text else None
    return value
