"""Between snapshots: when to follow the program's lines, in which threads, and with which meters."""

from __future__ import annotations

import contextlib

from .. import cpython, listeners, roots
from ..closing import GrowthCheck
from ..sampler import Sampler
from ..unpatched import time
from .descent import Leads
from .growth import Grower
from .meters import HolderMeter, Meter, counter_meters, instance_meter
from .nodes import ARRAYS, MAPPED
from .schedule import NOTICEABLE, WORTH_SEARCHING, Budget, Schedule
from .snapshots import Snapshots
from .tracer import STACK_ROOM, Tracer

SLOW_STEP_PATIENCE = 8
HOLDS_UP_SNAPSHOTS = 2  # times a trace's usual length
FREE_SECONDS = 3.0  # beyond the budget, for what has not been traced yet
MOST_MINOR_HOLDERS = 3  # each makes every line slower
_HANDLES = ("threads", "open descriptors")


class Following:
    """It works in the probe's thread."""

    def __init__(self, sampler: Sampler, snapshots: Snapshots, schedule: Schedule) -> None:
        self._sampler, self._snapshots, self._schedule = sampler, snapshots, schedule
        self._budget, self._leads = Budget(0.03, 0.7), Leads()
        self._tracer: Tracer | None = None
        self._thread = 0  # that was held when the trace began
        self._in_all_threads = self._may_descend = self._is_free = False
        self._free_seconds = FREE_SECONDS
        self._is_pressing = self._is_unfinished = False  # the memory grows and has a suspect; whose line is not known
        self._traced: set[str] = set()  # what some trace has watched
        self._placed: dict[str, float] = {}  # when each suspect was last traced to a line, or found too small to be

    def stop(self) -> None:
        """From any thread."""
        tracer, self._tracer = self._tracer, None
        if tracer:
            tracer.end()

    def forget_lines(self) -> None:
        self._placed = {}

    def _suspects(self) -> list[tuple[str, Grower]]:
        return [*self._snapshots.suspects["script"][:6], *self._snapshots.suspects["libraries"][:4]]

    def is_wanted(self, growth: GrowthCheck, is_unexplained: bool) -> bool:
        """A holder can go on to grow on another line, so each is traced again whenever the run has tripled."""
        maps_more = any(grower.gained(MAPPED) >= WORTH_SEARCHING for _, grower in self._suspects())  # in no layer
        names = [*(name for name, _ in self._suspects()), *(name for name in growth.growing() if name in _HANDLES)]
        is_unplaced = any(self._schedule.age >= 3 * self._placed.get(name, 0) for name in names)
        return (growth.has_grown() or maps_more) and (is_unexplained or is_unplaced or self._has_open_lead())

    def _likely(self) -> set[str]:
        """The meters of what probably keeps the memory."""
        return {name for name, grower in self._suspects() if grower.is_worth_testing} | {
            *self._snapshots.unreached.makers
        }

    def _has_open_lead(self) -> bool:
        return not self._likely().isdisjoint(self._leads.open_meters())

    def begin(self, thread: int, is_held: bool, growth: GrowthCheck, haste: float) -> bool:
        """Whether that thread should start following, if it is held. If not, it is followed with the others."""
        suspects, growing = self._suspects(), growth.growing()
        # What is found late gets its one trace, even if the time for tracing was spent before it was known.
        worth = {name for name, grower in suspects if grower.is_worth_testing}
        untraced = {*self._likely(), *growth.growing(clearly=True)} - self._traced
        is_free = self._free_seconds > 0 and (untraced or self._has_open_lead())
        if not (self._budget.has_room(haste) or is_free):
            return False
        if not (cpython.can_read_other_threads() and cpython.can_be_followed(cpython.stack_of(thread))):
            return False
        self.stop()
        self._traced |= untraced
        self._is_free = not self._budget.has_room(haste)
        if roots.has_user_threads(besides=thread):
            # A meter would refer to such an array in one thread, while another may be resizing it.
            suspects = [(name, each) for name, each in suspects if each.lengthens or not each.after[0][ARRAYS]]
        holders = [
            (name, HolderMeter(name, each.root, each.edges, each.lengthens, name in worth)) for name, each in suspects
        ]
        meters: list[Meter] = [
            *(meter for name, meter in holders if name in worth),
            *(instance_meter(kind, maker) for kind, maker in self._snapshots.unreached.makers.items()),
            *counter_meters(self._sampler, growing, self._snapshots.is_unexplained),
            *[meter for name, meter in holders if name not in worth][:MOST_MINOR_HOLDERS],
        ]
        compiled = {name for framework in self._sampler.frameworks for name in framework.last_compiled}
        self._tracer, self._thread = Tracer(meters, self._leads, thread, compiled), thread
        self._may_descend = haste > 1 or bool(worth)
        has_others = (bool(worth) or not is_held) and len(cpython.other_threads()) > 1
        self._is_pressing = self._is_unfinished = haste > 1 and bool(self._likely())
        if is_held and not has_others:
            with contextlib.suppress(RuntimeError):
                self._tracer.start_in_line(cpython.stack_of(thread))
        listeners.add(self._tracer)
        self._in_all_threads = has_others and cpython.follow_other_threads(2 * STACK_ROOM)
        if not (is_held or self._in_all_threads):
            self.stop()
        return True

    @property
    def needs_longer(self) -> bool:
        """Whether a snapshot should wait, as it would cut short a trace that has yet to find a likely holder's line."""
        tracer, longest = self._tracer, HOLDS_UP_SNAPSHOTS * self._schedule.trace_seconds
        is_running = tracer is not None and not tracer.ended and time.monotonic() - tracer.began <= longest
        return is_running and self._is_unfinished

    def poll(self) -> None:
        tracer = self._tracer
        if tracer is None:
            return
        if self._may_descend:
            self._leads.choose(tracer.meters, tracer.tally)
        seen, has_lead = tracer.seen_growing(), self._has_open_lead()
        self._is_unfinished = self._is_pressing and (has_lead or not seen)
        is_done = seen and not has_lead
        patience = self._schedule.trace_seconds * (1 if is_done else SLOW_STEP_PATIENCE)
        if tracer.ended or time.monotonic() - tracer.began > patience:
            self.end()

    def end(self, held: int | None = None) -> None:
        """`held` is the thread that stands still, if one does."""
        tracer = self._tracer
        if tracer is None:
            return
        if held == self._thread and not self._in_all_threads:
            with contextlib.suppress(RuntimeError):  # another thread changed a collection while it was read
                tracer.end_in_line()
        self.stop()
        if self._in_all_threads and not listeners.are_present():
            cpython.unfollow_other_threads()
        if self._may_descend:
            self._leads.choose(tracer.meters, tracer.tally)
        self._budget.spend(tracer.cost, tracer.cost)
        self._free_seconds -= tracer.cost * self._is_free
        seen = tracer.seen_growing()
        small = [name for name, grower in self._suspects() if seen and grower.size < NOTICEABLE]
        self._placed.update(dict.fromkeys([*seen, *small], self._schedule.age))
        trace = {
            "lines": tracer.tally.lines(),
            "library_lines": tracer.tally.library_lines(),
            "lasting": tracer.tally.lasting() if self._may_descend and self._snapshots.is_unexplained else [],
            "calls": tracer.tally.calls(tracer.compiled),
            "threads": roots.has_user_threads(besides=self._thread),
            "in_all_threads": self._in_all_threads,
        }
        self._sampler.channel.send("traced", trace=trace, since=tracer.began, until=tracer.ended)
