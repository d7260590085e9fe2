"""Tell since when each running function has been in one pass of its loops.

If the job is killed or stopped, that separates one large piece of work from a loop that keeps a little at each pass.
"""

from __future__ import annotations

import collections
from types import FrameType
from typing import NamedTuple, Sequence, Tuple

from ..channel import Channel, plain_text
from ..frameworks import begins_one_piece
from ..interpreter.frames import CAN_READ_VARIABLES, variable_ids, variable_of
from ..interpreter.gil import is_free_threaded
from ..interpreter.unpatched import time
from ..program.files import is_probe_file
from .sites import is_script, sites_around

MOST_FRAMES = 40
GAP_SECONDS = 0.04  # The timer is faster than this early in a run.
# A loop can go round and be seen at a later instruction, but seldom this many times in a row.
CONFIRMING_POLLS = 2

Running = Tuple[str, int, str, float]  # a frame's file, line and function, and the time at which its pass began


class _Seen(NamedTuple):
    call: tuple[int, int]  # the ids of the frame and of its code
    instruction: int
    variables: list[int]
    items: list[int]  # what tells the passes of the user's loops apart
    since: float


class Passes:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._seen: list[_Seen] = []
        self._polls: collections.deque[float] = collections.deque(maxlen=CONFIRMING_POLLS + 1)

    def observe(self, stack: Sequence[FrameType]) -> list[Running]:
        """Return what there is to send, outermost frame first. It is empty if no look is due."""
        now = time.monotonic()
        if not CAN_READ_VARIABLES or is_free_threaded() or (self._polls and now < self._polls[-1] + GAP_SECONDS):
            return []
        found: list[Running] = []
        earlier, self._seen = self._seen, []
        self._polls.append(now)
        for frame in stack[:MOST_FRAMES]:
            code = frame.f_code
            if is_probe_file(code.co_filename):
                continue
            seen = _Seen((id(frame), id(code)), frame.f_lasti, variable_ids(frame), _items_of(frame), now)
            before = earlier[len(found)] if len(found) < len(earlier) else None
            if before and _is_same_pass(before, seen):
                seen = seen._replace(since=before.since)
            if not before or seen.since == now or seen.instruction != before.instruction:
                earlier = []  # Whatever it calls now is a new call.
            self._seen.append(seen)
            found.append((code.co_filename, frame.f_lineno or 0, code.co_name, seen.since))
            if begins_one_piece(code.co_filename, code.co_name):
                break
        return found

    def send(self, frames: list[Running]) -> None:
        plain = [(plain_text(path, 400), line, plain_text(name, 200), since) for path, line, name, since in frames]
        if plain:
            self._channel.send("passes", frames=plain, confirmed=self._polls[0])

    def forget(self) -> None:
        """Say that the stack is not being read. Silence would mean that one call has kept the GIL."""
        if self._seen:
            self._seen = []
            self._channel.send("passes", frames=[], confirmed=0)


def _is_same_pass(before: _Seen, now: _Seen) -> bool:
    if now.call != before.call or now.items != before.items or now.instruction < before.instruction:
        return False
    # A function's variables cannot change while it waits for one call.
    return now.instruction > before.instruction or now.variables == before.variables


def _items_of(frame: FrameType) -> list[int]:
    names = [site.variable or site.target for site in sites_around(frame)] if is_script(frame) else []
    items = (variable_of(frame, name) for name in names if name)
    return [item if type(item) is int else id(item) for item in items]
