"""What is known of the job's training, for the remedies and the plan. It is gathered from inventories and traces."""

from __future__ import annotations

import contextlib
from types import FrameType
from typing import Any, Sequence

from ..frameworks import keras_model, torch_forward, torch_training, trainers
from .account import Account
from .inventory import Findings
from .place import place_of

SAME_SIZE = 0.1
# A library may keep its objects in a way that is not expected. The peak is then broken down without these facts.
_UNEXPECTED = (AttributeError, KeyError, IndexError, TypeError, ValueError, RuntimeError)


class Training:
    def __init__(self) -> None:
        self._settings: dict[str, Any] = {}
        self._needs: dict[str, dict[str, Any]] = {}  # by device
        self._forward: dict[str, dict[str, Any]] = {}
        self._loader_batches: set[int] = set()
        self._of_keras: dict[str, Any] = {}
        self._keras_model = 0, False  # its id, and whether its optimizer was built
        self._home = "cpu"  # the memory with most of the parameters
        self.input_shape: tuple[int, ...] = ()  # of the model's first argument
        self.clips_gradients = False

    def note(self, stack: Sequence[FrameType]) -> None:
        """Read what needs no pause. A compiled step may run out of memory before the program can be paused in it."""
        with contextlib.suppress(*_UNEXPECTED):
            self._settings = {**self._settings, **trainers.settings_of(stack)}
            model = trainers.keras_model_in(stack)
            if model is not None and self._keras_model != (id(model), keras_model.has_state(model)):
                self._keras_model = id(model), keras_model.has_state(model)
                self._of_keras = keras_model.training_of(model)

    def update(self, found: Findings, stack: Sequence[FrameType], accounts: Sequence[Account]) -> None:
        """The accounts must have taken this inventory."""
        self._loader_batches |= found.loader_batches
        self.note(stack)
        home = max(accounts, key=lambda account: account.inventory.parts.get("parameters", 0))
        self._home, phase = home.device, place_of(stack).phase
        with contextlib.suppress(*_UNEXPECTED):
            for account in accounts:
                needs = torch_training.training_of(found.modules, found.optimizers, account.device == "gpu")
                self._needs[account.device] = needs or self._needs.get(account.device, {})
            if phase == "forward":
                self.input_shape = torch_forward.input_shape(stack) or self.input_shape
            if phase in ("forward", "evaluation"):
                self._note_forward(found, stack, home, phase)

    def _note_forward(self, found: Findings, stack: Sequence[FrameType], account: Account, phase: str) -> None:
        forward = torch_forward.progress_of(found.model, stack, found.nodes, found.has_whole_graph)
        if forward:
            if forward.pop("has_head_run", False):
                forward["head"] = round(max([forward["head"], *account.inventory.activations]))
            head = forward.get("head", 0)
            of_head = sum(size for size in account.inventory.activations if abs(size - head) <= SAME_SIZE * head)
            forward.update(phase=phase, seen=max(0, account.activations() - round(of_head)))
            self._forward[account.device] = forward

    def fields(self, account: Account) -> dict[str, Any]:
        """Return those of a sample."""
        needs = self._needs.get(account.device, {})
        if account.device == self._home:
            needs = self._of_keras or needs
        training = {**self._batch(), **self._settings, **needs, "clips_gradients": self.clips_gradients}
        forward = {**self._forward.get(account.device, {}), "most": account.most_in_forward}
        return {"training": training, "forward": forward}

    def _batch(self) -> dict[str, int]:
        """A DataLoader's batch size is the job's if the model's input has it, as its first axis or its second."""
        sizes = [size for size in self.input_shape[:2] if size in self._loader_batches]
        if not self.input_shape and len(self._loader_batches) == 1:
            sizes = list(self._loader_batches)
        return {"batch": sizes[0] if sizes else 0, "rows": self.input_shape[0] if self.input_shape else 0}
