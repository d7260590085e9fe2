"""Run a list of checks, and sum them up."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from leakrepro import __version__
from leakrepro.errors import BadInputError
from leakrepro.experiments.check.baseline import entry_name, find_entry, load_baseline, save_baseline
from leakrepro.experiments.check.definition import ANY, Check
from leakrepro.experiments.check.trial import Trial
from leakrepro.experiments.run import Display, no_display
from leakrepro.files import require_writable
from leakrepro.record.gate import Checked, CheckResult, Gate, Status

# The gate takes the first of these statuses that any check has. So a gate of only skipped checks does not pass.
_GRAVEST_FIRST: tuple[Status, ...] = ("invalid", "failed", "unmeasured", "passed", "skipped")


def run_checks(
    checks: Sequence[Check], baseline: Path | None = None, update: bool = False, display: Display = no_display
) -> Iterator[Checked]:
    """Yield each check's result as soon as it is known. After an interruption, the rest are unmeasured."""
    entries = load_baseline(baseline) if baseline and baseline.exists() else {}
    if baseline and update:
        require_writable(baseline, "Give --baseline a path in a writable folder.")
        _require_distinct_entries(checks)
    for check in checks:
        if not update and find_entry(entries, check) is None:
            _require_a_limit(check)
    stopped = False
    for check in checks:
        if stopped:
            result = CheckResult(name=check.name, status="unmeasured", message="Interrupted before it began.")
            yield Checked(result, command=check.command)
            continue
        entry = None if update else find_entry(entries, check)
        trial = Trial(check, entry, display)
        checked = trial.decide(make_entry=update)._replace(command=check.command)
        result = checked.result
        if baseline and trial.new_entry:
            save_baseline(baseline, check, checked.record, trial.new_entry)
            result.notes.append(f"Its baseline is in {baseline}.")
        elif update and result.status != "skipped":
            result.notes.append("Its baseline was not updated.")
        elif entries and entry is None and result.status == "passed":
            result.notes.append(f"{baseline} has no entry for it. Add one with --update-baseline.")
        stopped = _interrupted(result)
        yield checked


def _require_distinct_entries(checks: Sequence[Check]) -> None:
    names = [entry_name(check) for check in checks]
    if shared := next((name for name in names if names.count(name) > 1), None):
        raise BadInputError(
            f"Without their private values, two checks would share the baseline's entry {shared!r}. Give each a name."
        )


def _require_a_limit(check: Check) -> None:
    limits = check.max_peak, check.max_gpu_peak, check.max_gpu_driver_peak, check.max_growth
    if check.expect == ANY and all(limit is None for limit in limits):
        raise BadInputError(
            f"{check.name} expects any verdict and has no limit, so it could not fail. "
            "Give it max-peak or max-growth, or a baseline with --update-baseline."
        )


def _interrupted(result: CheckResult) -> bool:
    return any(run.outcome == "interrupted" for run in result.runs)


def sum_up(results: list[CheckResult], shard: str | None) -> Gate:
    status = min((result.status for result in results), key=_GRAVEST_FIRST.index)
    interrupted = any(map(_interrupted, results))
    return Gate(leakrepro=__version__, status="interrupted" if interrupted else status, shard=shard, checks=results)
