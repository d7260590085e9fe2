"""What a saved sweep holds."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct

from leakrepro.record.model import Count, Label, Outcome, Record

Number = int | float
Knobs = dict[str, Number]
Memory = Literal["host", "gpu"]
# What keeps a size from being larger: the budget, the knob's range, too little evidence, the spread between runs, a
# failure for another reason than memory, or a program that makes nothing of a larger value.
LimitedBy = Literal["budget", "knob", "evidence", "spread", "failure", "program"]


class Point(Struct, kw_only=True):
    knobs: Knobs
    outcome: Outcome
    label: Label
    only_descriptors: bool = False  # Only file descriptors leak, and not memory.
    only_threads: bool = False
    peak_bytes: Count | None  # a lower bound, unless it completed
    held_bytes: Count | None = None  # the same without mapped files, as a memory limit counts it
    rest_bytes: Count | None = None  # the rest of the peak, if `peak_bytes` counts only live tensors
    reference_bytes: Count | None = None
    heap_free_bytes: Count | None = None  # the most that malloc held unused between steps
    steps: Count | None = None
    rising_bytes: Count = 0  # what the second half of the run added, if it was stopped while memory still rose
    ending: str = ""

    @property
    def needed_bytes(self) -> int:
        """The figure that is held against a budget."""
        return self.held_bytes or self.peak_bytes or 0

    @property
    def file_bytes(self) -> int:
        return max(0, (self.peak_bytes or 0) - self.needed_bytes)

    @property
    def measured(self) -> bool:
        return self.outcome == "completed" and self.peak_bytes is not None

    @property
    def bounded(self) -> bool:
        return self.outcome == "out-of-memory" and self.peak_bytes is not None


class Term(Struct, kw_only=True):
    """`bytes` times each knob to its power."""

    bytes: float
    powers: dict[str, Annotated[int, Meta(ge=1, le=2)]]


class Law(Struct, kw_only=True):
    name: Literal["constant", "linear", "product", "quadratic"]
    base_bytes: float
    terms: list[Term]
    held_out_error_bytes: float  # root mean square
    times_reference: float | None = None  # how much the peak rises for each byte of the scenario's reference size

    def at(self, knobs: Knobs) -> float:
        parts = (
            term.bytes * math.prod(knobs[name] ** power for name, power in term.powers.items()) for term in self.terms
        )
        return self.base_bytes + sum(parts)


class Prediction(Struct, kw_only=True):
    """A predicted peak. It has either the three sizes or a refusal."""

    knobs: Knobs
    peak_bytes: int | None = None
    low_bytes: int | None = None
    high_bytes: int | None = None
    refusal: str | None = None


class HiddenPart(Struct, kw_only=True):
    """The part of the step that the law is of, where another part was higher in some of the runs."""

    line: str | None  # of the user's, as FILE:LINE, whose memory is freed after that part
    up_to: Knobs  # the largest point at which it was hidden


class Trial(Struct, kw_only=True):
    """One run that was held to a budget."""

    point: Point
    result: Literal["ran", "over", "failed"]  # "failed" is for any other reason than the budget
    is_whole: bool = False  # it ran to the program's own end
    grows: bool = False  # it was stopped early, and would have gone on growing


class Budget(Struct, kw_only=True):
    bytes: int
    # Only "fits" means that `largest` ran under the budget. With "grows" it did too, but a longer run will not.
    status: Literal["fits", "grows", "predicted"] | None = None
    largest: Knobs | None = None  # the largest value of the first knob, with the second held
    too_large: Knobs | None = None  # the smallest that ran and did not fit
    prediction: Prediction | None = None  # for the largest
    cautious: Knobs | None = None  # the largest whose whole predicted range is within the budget
    limited_by: LimitedBy | None = None
    alternatives: list[Knobs] = []  # the largest that is predicted at each swept value of the second knob
    trials: list[Trial] = []
    room_bytes: Count | None = None  # how much of the budget was left free for the spread between runs
    refusal: str | None = None


class Verification(Struct, kw_only=True):
    prediction: Prediction
    point: Point
    error: float | None  # (predicted - measured) / measured; null unless the run completed
    retest: Point | None = None  # after a large miss: the same size, with large blocks kept out of malloc's heap


class Sweep(Struct, kw_only=True):
    format: int
    kind: Literal["sweep"] = "sweep"
    leakrepro: str
    created: str
    title: str
    command: list[str] = []
    outcome: Outcome  # completed if every point was measured, out of memory or not
    memory: Memory
    tensors_only: bool = False  # the peaks, the law and the budget are those of live tensors
    grid: Annotated[dict[str, Annotated[list[Number], Meta(min_length=1)]], Meta(min_length=1, max_length=2)]
    points: Annotated[list[Point], Meta(min_length=1)]
    steps_note: str = ""  # how the length of the runs was chosen, unless --steps set it
    law: Law | None = None
    hidden_part: HiddenPart | None = None
    refusal: str | None = None  # why there is no law
    predictions: list[Prediction] = []
    budget: Budget | None = None
    verifications: list[Verification] = []
    conclusion: str = ""
    retired: dict[str, str] = {}  # what an earlier release saved, where it has since been reworded
    warnings: list[str] = []
    record: Record  # of the largest point that completed

    def __post_init__(self) -> None:
        places = [point.knobs for point in self.points] + [prediction.knobs for prediction in self.predictions]
        places += [verification.point.knobs for verification in self.verifications]
        places += [self.budget.prediction.knobs] if self.budget and self.budget.prediction else []
        places += [trial.point.knobs for trial in self.budget.trials] if self.budget else []
        powers = {name for term in (self.law.terms if self.law else []) for name in term.powers}
        if any(place.keys() != self.grid.keys() for place in places) or not powers <= self.grid.keys():
            raise ValueError("its knobs are not those of its grid")


def spell(knobs: Knobs) -> str:
    """The knobs as the user would type them."""
    return " ".join(
        f"{name}={value:.15g}" if isinstance(value, float) else f"{name}={value}" for name, value in knobs.items()
    )
