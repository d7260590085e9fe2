"""The levels of a followed step, each divided by what would change it: the batch, checkpointing or autocast."""

from __future__ import annotations

import collections
from typing import Any, NamedTuple

from ..frameworks.torch_graph import Precision, Target

MOST_LEVELS = 120
MOST_KEPT = 2000  # The levels are thinned as they come, since a long list would look like a leak.


class Level(NamedTuple):
    """The record's `Level` describes the fields."""

    phase: str | None
    activations: int
    gradients: int
    fixed: int = 0
    recomputable: int = 0
    halvable: int = 0
    casts: int = 0
    tables: int = 0


class StepProfile:
    def __init__(self) -> None:
        self.levels: list[Level] = []
        self.has_backward_pass = False
        self._waiting: dict[int, Level] = {}  # by node, until the graph is known
        self._blocks: list[tuple[int, int]] = []  # the node after each repeated layer, and what it need not keep
        self._unstored: dict[int, int] = {}  # gradients that are computed and not yet stored, by parameter
        self._stored: dict[int, int] = {}
        self._sparse: dict[int, int] = {}
        self._precision: Precision | None = None
        self._before_update: int | None = None

    def add_block(self, next_node: int, recomputable: int) -> None:
        self._blocks.append((next_node, max(0, recomputable)))

    def note(self, phase: str | None, node: int, activations: int, gradients: int) -> None:
        """Note a level outside the backward pass. `node` is the number of the next one that will be made."""
        fixed = 0
        if phase == "optimizer":
            self._before_update = min(activations, activations if self._before_update is None else self._before_update)
            fixed = activations - self._before_update
        else:
            self._before_update = None
        level = Level(phase, activations, gradients, fixed)
        # The update makes no nodes, so its levels need keys of their own.
        key = -node - 1 if phase == "optimizer" else node
        known = self._waiting.get(key)
        if len(self._waiting) < MOST_KEPT and (known is None or _height(level) > _height(known)):
            self._waiting[key] = level

    def begin_backward(self, precision: Precision, sparse: dict[int, int], blocks_in_model: int) -> None:
        self._precision, self._sparse, self._stored = precision, sparse, {}
        missed = blocks_in_model - len(self._blocks)
        if self._blocks and missed > 0:  # The trace began in the middle of the pass.
            self._blocks.append((self._blocks[0][0] - 1, missed * min(size for _, size in self._blocks)))
        waiting, self._waiting = self._waiting, {}
        self.levels += [self._divided(level, max(node, -node - 1)) for node, level in waiting.items()]

    def note_computed(self, target: Target) -> None:
        self._unstored[target.key] = self._unstored.get(target.key, 0) + target.size

    def note_backward(self, node: int, activations: int, gradients: int, scratch: int, stored: Target | None) -> None:
        """Note the level while a node ran. `stored` is the parameter whose gradient it stored."""
        fixed = sum(self._unstored.values()) + (scratch if stored else 0)
        tables = self._table_saving(self._unstored) + self._table_saving(self._stored)
        level = Level("backward", activations, gradients, min(activations, fixed), tables=tables)
        self.levels.append(self._divided(level, node))
        if stored:
            self._unstored.pop(stored.key, None)
            self._stored[stored.key] = stored.size
        if len(self.levels) > MOST_KEPT:
            self.levels = _thinned(self.levels)

    def note_summed(self, target: Target) -> None:
        """Autograd has added up the gradients that a parameter has had so far."""
        self._unstored[target.key] = min(self._unstored.get(target.key, 0), target.size)

    def end_backward(self) -> None:
        self.has_backward_pass, self._precision = True, None
        self._blocks, self._unstored = [], {}

    def as_sent(self) -> list[Any]:
        tables = self._table_saving(self._stored)
        levels = _thinned([*self.levels, *self._waiting.values()])
        return [
            level if level.phase == "backward" else level._replace(tables=min(level.gradients, tables))
            for level in levels
        ]

    def _table_saving(self, gradients: dict[int, int]) -> int:
        return sum(max(0, gradients[key] - size) for key, size in self._sparse.items() if key in gradients)

    def _divided(self, level: Level, node: int) -> Level:
        by_batch = level.activations - level.fixed
        recomputable = min(by_batch, sum(size for end, size in self._blocks if end <= node))
        halvable = casts = 0
        if self._precision and self._precision.applies:
            is_running = level.phase == "backward"
            saved, halvable, casts = self._precision.before(node + is_running)
            if (node if is_running else node - 1) in self._precision.in_half:
                halvable += max(0, by_batch - saved) // 2  # The operation's own temporaries are halved too.
        return level._replace(recomputable=recomputable, halvable=min(halvable, by_batch // 2), casts=casts)


def _height(level: Level) -> int:
    return level.activations + level.gradients


def _thinned(levels: list[Level]) -> list[Level]:
    """Keep the levels that one change or another would make the highest in their stretch of the step."""
    stretches = collections.defaultdict(list)
    for index, level in enumerate(levels):
        stretches[level.phase, index * MOST_LEVELS // (5 * len(levels))].append(level)
    measures = (
        _height,
        lambda level: level.activations,
        lambda level: level.fixed,
        lambda level: _height(level) - level.recomputable,
        lambda level: _height(level) - level.halvable,
    )
    return list(dict.fromkeys(max(stretch, key=measure) for stretch in stretches.values() for measure in measures))
