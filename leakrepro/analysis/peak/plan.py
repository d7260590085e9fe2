"""The fewest changes that should bring a job under the limit that it ran into."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from leakrepro.analysis import allocator
from leakrepro.analysis import thresholds as th
from leakrepro.analysis.peak.limit import limit_of
from leakrepro.analysis.peak.remedies import choices_for, for_data
from leakrepro.analysis.peak.step import Changes, Choice, Step
from leakrepro.record.model import Measurement
from leakrepro.record.peak import PeakBreakdown, PeakSample, Plan, Remedy

# From the cheapest to the most costly. Another optimizer changes most what the model learns, so it is a last resort.
_BY_COST = (
    "no-grad",
    "donate-arguments",
    "memory-map",
    "smaller-pieces",
    "smaller-batch",
    "return-freed-memory",
    "checkpointing",
    "sparse-gradients",
    "mixed-precision",
    "smaller-optimizer",
)
_LAST_RESORT = {"adafactor": 1, "sgd": 2}


@dataclass(frozen=True)
class _Job:
    step: Step
    rest: float  # all that is there whatever the step does, with the parameters
    mappable: int
    waste: float  # the share of a step's temporaries that the allocator may hold on top of them
    free: int = 0  # what the allocator was seen to hold
    large: float = math.inf  # blocks of this size are always given back

    def live(self, changes: Changes) -> float:
        return self.rest - (self.mappable if "memory-map" in changes else 0) + self.step.height(changes)

    def held(self, changes: Changes) -> float:
        """What the job may take at worst, with the allocator's free space and a margin."""
        # Activations that are not kept are still allocated, and the holes that they leave may not be used again.
        allocated = {name: choice for name, choice in changes.items() if name != "checkpointing"}
        waste = max(self.free, self.waste * self.step.in_small_blocks(allocated, self.large))
        return (1 + th.PLAN_MARGIN) * self.live(changes) + (0 if "return-freed-memory" in changes else waste)


def make_plan(measurement: Measurement, found: PeakBreakdown, step: Step, sample: PeakSample) -> Plan | None:
    """Return None if the limit is not known, or if the step as it was worked out does not explain the job's end."""
    limit = limit_of(measurement, found, sample)
    if not limit:
        return None
    choices = choices_for(step)
    mappable = sum(remedy.bytes for remedy in for_data(sample))
    if mappable:
        choices["memory-map"] = [None]
    job = _Job(step, _rest(step, sample) + limit.others, mappable, th.GPU_WASTE)
    if found.device == "cpu":
        is_returned = allocator.VARIABLE in measurement.environment
        job = replace(job, waste=0 if is_returned else th.HEAP_WASTE, free=sample.details.get("free", 0))
        job = replace(job, large=allocator.ALWAYS_MAPPED)
        if allocator.can_be_tried(measurement):
            choices["return-freed-memory"] = [None]
    cautious = replace(job, step=_with_allowance(step))
    if cautious.held({}) <= limit.least:
        return None
    candidates = sorted(_combinations(choices), key=lambda changes: _cost(changes, choices))
    chosen = next((changes for changes in candidates if cautious.held(changes) <= limit.least), None)
    floor = round(job.rest - limit.others + _floor(step, sample))
    return Plan(
        limit_bytes=limit.least,
        needed_bytes=round(job.live({}) + job.free),
        floor_bytes=floor,
        no_batch_fits=floor > limit.most,
        planned_bytes=round(cautious.held(chosen) if chosen else min(map(cautious.held, candidates))),
        changes=list(_in_turn(job, chosen or {})),
    )


def _rest(step: Step, sample: PeakSample) -> float:
    parts, details = sample.parts, sample.details
    in_step = ["activations"] if step.kind == "evaluation" else ["activations", "gradients", "optimizer"]
    known = sum(size for part, size in parts.items() if part not in in_step)
    if step.training.trainer == "keras" and step.kind == "compiled" and "temporaries" not in sample.traits:
        return known + details.get("imports", 0)  # The step has all the rest.
    known += sum(details.get(name, 0) for name in ("imports", "compiling", "libraries"))
    # Parameters that are mapped from a file count against the limit only once an update has written to them.
    mapped = details.get("mapped", 0)
    never_written = max(0, mapped - step.training.trainable)
    resident = sample.resident - details.get("free", 0) - sum(parts.get(part, 0) for part in in_step)
    return max(known - never_written, resident)


def _floor(step: Step, sample: PeakSample) -> float:
    """What the step surely needs with no batch at all. Only half of an estimate of temporaries counts."""
    share = 1 if step.basis == "measured" else 0.5
    needed = step.state + step.undonated + max(level.gradients + share * level.fixed for level in step.levels)
    # A compiled step is not paused, so the list of arrays may be out of date.
    return needed - (sample.parts.get("arrays", 0) if step.kind == "compiled" else 0)


def _with_allowance(step: Step) -> Step:
    """Allow for more activations than were worked out, and for as much state as Adam's if that is not known."""
    training = step.training
    if training.state is None and not step.state:
        step = replace(step, state=2 * training.trainable)
    return step.scaled(th.PLAN_ALLOWANCE[step.basis])


def _combinations(choices: dict[str, list[Choice]]) -> Iterator[Changes]:
    names = sorted(choices, key=_BY_COST.index)
    options = [[(), *(((name, choice),) for choice in choices[name])] for name in names]
    for picked in itertools.product(*options):
        yield dict(itertools.chain.from_iterable(picked))


def _cost(changes: Changes, choices: dict[str, list[Choice]]) -> tuple[int, int, list[int], int]:
    """Keep the optimizer if that can be done. Then take the fewest changes, the cheapest, and the mildest."""
    resort = _LAST_RESORT.get(str(changes.get("smaller-optimizer")), 0)
    ranks = sorted(map(_BY_COST.index, changes), reverse=True)
    return resort, len(changes), ranks, sum(choices[name].index(choice) for name, choice in changes.items())


def _in_turn(job: _Job, changes: Changes) -> Iterator[Remedy]:
    made: dict[str, Choice] = {}
    for name, choice in sorted(changes.items(), key=lambda change: change[0] == "return-freed-memory"):
        before = dict(made)
        made[name] = choice
        measure = job.held if name == "return-freed-memory" else job.live
        yield Remedy(name=name, bytes=max(0, round(measure(before) - measure(made))), choice=choice)
