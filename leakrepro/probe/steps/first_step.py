"""Tell whether the program is still in its first step. If it runs out of memory there, no leak is to blame."""

from __future__ import annotations

import itertools
from types import FrameType
from typing import Sequence

from ..frameworks import is_model_code, torch_model, trainers
from ..interpreter.frames import variable_of
from .sites import LoopSite, is_script, sites_around

_MOVED = (-1, 0)


class FirstStep:
    def __init__(self) -> None:
        # This has each loop's last line, and the id of its item.
        self._seen: dict[tuple[str, int], tuple[int, int]] = {}

    def note_pass(self, path: str, site: LoopSite) -> None:
        """That loop's count shows that it has gone round, which its item may not."""
        self._seen[path, site.first_line] = _MOVED

    def stage(self, frames: Sequence[FrameType]) -> str | None:
        """Return `first-pass` if no loop around the model has gone round yet, and None if one has.

        It is `first-call` instead if, in that pass, the script is calling a model of PyTorch's. It is
        `first-update` if a trainer is running the model. Ask only until a hook has marked a step, as a trainer's would.
        """
        # A model's own loops, such as over its layers, are all part of one step.
        outer = list(itertools.takewhile(lambda frame: not is_model_code(frame.f_code.co_filename), frames))
        moved = [self._has_moved(frame, site) for frame in outer if is_script(frame) for site in sites_around(frame)]
        if any(moved) or not (moved or len(outer) < len(frames)):
            return None
        if len(outer) < len(frames) and any(map(trainers.is_training_loop, frames)):
            return "first-update"
        last = max((index for index, frame in enumerate(outer) if is_script(frame)), default=len(frames))
        calls_torch = any(torch_model.CODE in frame.f_code.co_filename for frame in frames[last + 1 : last + 2])
        return "first-call" if moved and calls_torch and len(outer) < len(frames) else "first-pass"

    def _has_moved(self, frame: FrameType, site: LoopSite) -> bool:
        """A loop has gone round if it is back at an earlier line, or at the same one with another item."""
        key, name = (frame.f_code.co_filename, site.first_line), site.variable or site.target
        item = variable_of(frame, name) if name else None
        now = frame.f_lineno or 0, id(item)
        line, identity = before = self._seen.get(key, now)
        is_counted_on = type(item) is int and site.start is not None and item != site.start
        has_moved = not name or is_counted_on or before is _MOVED or now[0] < line
        self._seen[key] = _MOVED if has_moved or (now[0] == line and now[1] != identity) else now
        return self._seen[key] is _MOVED
