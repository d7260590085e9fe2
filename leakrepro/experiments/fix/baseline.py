"""Run the original twice, in the way that each changed program will be run."""

import ast
import logging
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from leakrepro.experiments.fix.trials import phases, places
from leakrepro.experiments.fix.trials.marks import markable_lines
from leakrepro.experiments.fix.trials.runner import NO_CHANGE, Plan, Run, Trials
from leakrepro.record.model import Record
from leakrepro.source.files import try_parse
from leakrepro.units import plural

log = logging.getLogger(__name__)

# A job that was killed is run again for this share of its steps. That leaves room for the code after its loop.
SHARE_OF_A_KILLED_RUN = 0.6


class Baseline(Struct, kw_only=True):
    plan: Plan
    runs: list[Run] = []


class Unrepeatable(Exception):
    """The original cannot be run twice to the same point, so there is nothing to compare a change with."""


def parsed(files: Mapping[Path, bytes]) -> dict[Path, ast.Module]:
    return {
        path: tree for path, content in files.items() if path.suffix in (".py", "") and (tree := try_parse(content))
    }


def plan_for(first: Record, trials: Trials) -> Plan:
    trees = parsed(trials.originals)
    # A line that a framework compiles cannot say that it ran.
    reads = places.reads_of(places.holder_names(first), trees)
    reads &= {(path, line) for path, tree in trees.items() for line in markable_lines(tree)}
    plan = Plan(reads=_saved(reads), phase=phases.deciding_place(first))
    step_loop = places.step_loop(first, trees)
    plan.step_loop = (str(step_loop[0]), step_loop[1]) if step_loop else None
    if first.outcome == "completed" and not first.ending:
        plan.loops = _saved({step_loop} if step_loop else set())
        return plan
    if first.step_source == "time" or not first.steps:
        raise Unrepeatable(
            "It did not reach its end, and no steps were found at which to end it early. Give it less work, or call "
            "leakrepro.step() in its loop."
        )
    was_killed = first.outcome in ("out-of-memory", "crashed")
    plan.steps = max(1, int(SHARE_OF_A_KILLED_RUN * first.steps)) if was_killed else first.settings.steps or first.steps
    plan.step_source = first.step_source
    if not trials.program.is_scenario and (step_loop or first.step_source != "loop"):
        plan.loops = _saved(places.loops_around_steps(first, trees))
    return plan


def _saved(found: set[places.Place]) -> list[tuple[str, int]]:
    return sorted((str(path), line) for path, line in found)


def run_original(baseline: Baseline, trials: Trials, seconds: float) -> None:
    """Add one run to the baseline."""
    plan = baseline.plan
    length = f", for {plural(plan.steps, 'step')}" if plan.steps else ""
    aim = "to learn what varies by itself" if baseline.runs else "to note its results"
    log.info("Running the original again%s, %s.", length, aim)
    run = trials.run(NO_CHANGE, plan, seconds)
    if run.record.outcome == "crashed" and plan.marks and not baseline.runs:
        log.info("It failed with its loops ended early or its losses noted, so it is run without that.")
        baseline.plan = replace(plan, marks=False)
    elif run.record.outcome != "completed":
        raise Unrepeatable(
            f"The original did not get as far when it was run again. {run.record.ending} Give fewer --steps."
        )
    else:
        baseline.runs.append(run)
