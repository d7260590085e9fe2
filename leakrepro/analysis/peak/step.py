"""A step's memory, moment by moment, and what changes to the program would make of it.

A change that lowers one part of a step only helps until another part is the highest, so each is applied to every level.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from msgspec.structs import replace as replace_fields

from leakrepro.record.peak import Basis, Level, Training

Choice = int | str | None  # as in `Remedy.choice`
Changes = Mapping[str, Choice]  # the remedies that are applied, by name
Kind = Literal["eager", "compiled", "evaluation"]

_NOT_THE_BATCH = ("loading", "compiling")
_SPARSE_UPDATE_COPIES = 3  # of the parameters that are left dense


@dataclass(frozen=True)
class Step:
    kind: Kind
    basis: Basis
    levels: list[Level]
    training: Training
    state: int = 0  # the optimizer's
    undonated: int = 0  # the copy of the parameters and the state that a compiled step returns
    is_batch_measured: bool = True  # If not, the batch's share of the temporaries is only roughly known.

    def height(self, changes: Changes) -> float:
        """The most that the step needs on top of the parameters."""
        return self.lasting(changes) + self.transient(changes)

    def lasting(self, changes: Changes) -> float:
        optimizer = changes.get("smaller-optimizer")
        return {"adafactor": self.training.adafactor_state or 0, "sgd": 0}.get(str(optimizer), self.state)

    def transient(self, changes: Changes) -> float:
        """The most that is allocated and freed again in each step."""
        highest = max(self._level(level, changes) for level in self.levels)
        if "donate-arguments" in changes:
            return highest
        return highest + max(0, self.undonated - self.state + self.lasting(changes))

    def in_small_blocks(self, changes: Changes, large: float) -> float:
        """The same, without the arrays that are known to be `large` or more."""
        largest = self.training.largest
        if largest < large:
            return self.transient(changes)
        by_batch = [
            replace_fields(level, activations=level.activations - level.fixed, fixed=0) for level in self.levels
        ]
        small = replace(self, levels=[level for level in by_batch if level.phase != "optimizer"] or by_batch)
        return max(0, small.transient(changes) - largest)

    def scaled(self, factor: float) -> "Step":
        """The step with that many times the activations that depend on the batch."""

        def scale(level: Level) -> Level:
            activations = round(factor * (level.activations - level.fixed)) + level.fixed
            return replace_fields(level, activations=activations, recomputable=round(factor * level.recomputable))

        return replace(self, levels=list(map(scale, self.levels)))

    def _level(self, level: Level, changes: Changes) -> float:
        if level.phase in _NOT_THE_BATCH or (level.phase == "evaluation") != (self.kind == "evaluation"):
            return level.activations + level.gradients
        fixed, gradients = level.fixed, level.gradients
        is_mixed = "mixed-precision" in changes
        is_dropped = "checkpointing" in changes or "no-grad" in changes
        saved = max(level.recomputable if is_dropped else 0, level.halvable if is_mixed else 0)
        pieces = int(changes.get("smaller-batch") or changes.get("smaller-pieces") or 1)
        by_batch = (level.activations - level.fixed - saved) / pieces
        if "smaller-batch" in changes and self.accumulates:
            gradients = max(other.gradients for other in self.levels)
        if level.phase == "optimizer" and "smaller-optimizer" in changes:
            fixed = self._update_of(str(changes["smaller-optimizer"]))
        if "sparse-gradients" in changes:
            gradients -= level.tables
            if level.phase == "optimizer":
                fixed = min(fixed, _SPARSE_UPDATE_COPIES * max(0, gradients))
        return by_batch + fixed + gradients + (level.casts if is_mixed else 0)

    def _update_of(self, optimizer: str) -> int:
        """The Trainer's Adafactor makes one more copy than PyTorch's. PyTorch's SGD works in place."""
        training = self.training
        if optimizer == "adafactor":
            return training.adafactor_update + (training.largest if training.trainer == "transformers" else 0)
        return training.largest if training.trainer == "keras" else 0

    @property
    def accumulates(self) -> bool:
        """Whether a smaller batch is advised with accumulation, which keeps the gradients through the next passes."""
        return self.kind == "eager" and self.training.trainer != "keras"
