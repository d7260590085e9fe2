"""What a shortened run cannot show about a change that may throw values away."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path

from leakrepro.experiments.fix.baseline import Baseline, parsed
from leakrepro.experiments.fix.change import Change
from leakrepro.experiments.fix.trials.runner import Trials
from leakrepro.units import plural

_ADVICE = "Give it so little work that the original runs to its own end."


def unrun_reads(baseline: Baseline, trials: Trials) -> list[str]:
    """The lines that read what the leak keeps, and that the original did not run."""
    reads = (trials.place_name((Path(file), line)) for file, line in baseline.plan.reads)
    return [place for place in reads if place not in baseline.runs[0].results.ran]


def blind_spot(change: Change, baseline: Baseline, trials: Trials) -> str:
    """Say why the change could be wrong in steps that were not run, or return nothing."""
    steps = baseline.plan.steps
    if change.keeps_values or steps is None:
        return ""
    if baseline.runs[0].record.ending:
        return f"the original was stopped inside its loop, so the code after that never ran. {_ADVICE}"
    if unrun := unrun_reads(baseline, trials):
        return f"{unrun[0]} reads what the leak keeps, and never ran in these steps. {_ADVICE}"
    new = set(_numbers(change.files)) - set(_numbers(trials.originals))
    if unreached := [number for number in new if number >= steps]:
        run = plural(steps, "step")
        return f"the change brings in the number {min(unreached):,}, which {run} may not reach. {_ADVICE}"
    return ""


def _numbers(files: Mapping[Path, bytes]) -> Iterator[float]:
    """Any of them could be a limit, or the step at which something happens."""
    for tree in parsed(files).values():
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
                yield node.value
