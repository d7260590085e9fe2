"""Take a snapshot, compare it with the one before, test what grew, and send all that."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from ..allocators import pooled_bytes
from ..allocators.pymalloc import count_objects
from ..budget import Budget
from ..interpreter.gil import can_read_other_threads
from ..interpreter.objects import Edge
from ..program import roots
from ..program.files import Line, site_of
from ..readings.sampler import Sampler
from . import iterators
from .census import MAX_OBJECTS, Census, TooLarge
from .fields import Fields, fields_of
from .garbage import Unreached
from .growth import Grower, find_growers, largest_collection, without_parts
from .holders import MOST_SIBLINGS, describe, library_files_of
from .nodes import Node, size_of, totals_of
from .retained import retained_by
from .schedule import NOTICEABLE, WORTH_SEARCHING, Gauge, Schedule, Unexplained
from .store import Store

# Going through the libraries writes to pages that forked workers share, so it waits for growth that dwarfs them.
WORTH_UNSHARING = 128 << 20
ROOM_FOR_LIBRARIES = 32 << 20
PLAIN_GROWTH = 4 << 20  # This much growth over several intervals is searched for at once, as the run may be short.
START_UP_SECONDS = 0.3
# These seconds are about half of what a search takes. Waiting for them keeps a search out of start-up.
WAIT_FOR_EACH_OBJECT = 1e-6
WAIT_BEFORE_STEPS = 4e-6  # Until the first step, what grows may well be the model or its compiler.
QUICKLY_SEARCHED = 300_000  # With so few objects a search does not wait, as a short run needs two searches too.
MOST_TESTED = 3  # This many holders are tested in one snapshot, besides those with a large part of its growth.
LARGE_PART = 0.08


class SnapshotContext(NamedTuple):
    """The state of the paused program, and what this snapshot may do."""

    running: roots.Running
    callers: dict[roots.Root, Line]
    is_late: Callable[[], bool]  # It returns True once the snapshot should be abandoned.
    is_quiescent: bool  # None of the user's code runs meanwhile.
    is_last: bool
    may_search: bool  # The memory has grown clearly enough to be worth a search of the libraries.
    has_steps: bool
    may_test: bool  # The probe refers to none of the program's objects, which would make a holder look shared.


class Suspect(NamedTuple):
    path: str
    names: list[str]  # Code that adds to the holder usually has one of these.
    grower: Grower
    library_files: list[str]  # These files define the holder's owner.
    main_field: Edge | None  # If the holder is a library's, this field of its entries has most of the bytes.


class Snapshots:
    def __init__(self, sampler: Sampler, budget: Budget, gauge: Gauge, schedule: Schedule) -> None:
        self._sampler, self._budget, self._gauge, self._schedule = sampler, budget, gauge, schedule
        self.shares_pages = False  # A forked worker shares pages with its parent, and a search would copy them.
        self.has_workers = False
        self.may_search = True  # The libraries may be searched.
        self._stores = {"script": Store(), "libraries": Store()}
        self.suspects: dict[str, list[Suspect]] = {"script": [], "libraries": []}
        self._unreached = Unreached()
        self._is_large = False
        self.lacks_holder = False  # The libraries have been searched, and what grows was not found there either.
        self._pooled = 0
        self._unexplained = Unexplained()
        self._counters: dict[str, float] = {}

    def take(self, context: SnapshotContext) -> bool:
        """Take a snapshot. Return whether a counter has risen whose line is worth tracing."""
        urgent, gained = self._schedule.is_urgent(self._gauge), self._gauge.begin_snapshot()
        iterators.add_known_generators(context.running)
        census, found = self._walk_script(context)
        growers = self._report("script", found, census, context, {"extensions": census.extensions})
        counters = (counter for framework in self._sampler.frameworks for counter in framework.counters().items())
        before, self._counters = self._counters, dict(counters)
        compiling = any(count > before.get(name, 0) for name, count in self._counters.items())
        # After start-up, a variable that was not there before is a step's temporary, and explains nothing.
        starting = self._schedule.age < START_UP_SECONDS
        seen = sum(grower.size for grower in growers if starting or not grower.is_new)
        # The gauge lags by one interval, and the last interval is cut short.
        explained = seen > gained / (3 if context.is_last else 2) or compiling
        if explained:
            self.lacks_holder = False
        if not (gained < NOTICEABLE or explained or self._schedule.has_moved_on):
            self._unexplained.add(gained, starting)
        elif not context.is_last and (gained >= NOTICEABLE or not self._budget.is_pressing):
            self._unexplained = Unexplained()
        may_search = context.may_search or (context.is_last and self._unexplained.was_searched)
        if may_search and self._should_search(urgent, context.is_last, context.has_steps):
            self._unexplained.note_search()
            found_there = self._search_libraries(census, context)
            self.lacks_holder = not explained and sum(grower.size for grower in found_there) < gained / 2
        pooled, self._pooled = self._pooled, pooled_bytes()
        return compiling or self._pooled > pooled + WORTH_SEARCHING

    def _walk_script(self, context: SnapshotContext) -> tuple[Census, dict[Any, Node]]:
        if not self._is_large and count_objects() > MAX_OBJECTS:
            self._sample_from_now_on()
        census = Census(context.is_late, list(roots.modules()), self._is_large)
        try:
            found = census.of_script(context.running)
        except TooLarge:
            self._sample_from_now_on()
            return self._walk_script(context)
        if census.has_cut_chain:
            self._sampler.warn("--explain followed only the start of a very long chain of objects, which may grow.")
        return census, found

    def _search_libraries(self, census: Census, context: SnapshotContext) -> list[Grower]:
        try:
            found = census.of_libraries()
            if not self._is_large and can_read_other_threads():
                context.running[iterators.ROOT].update(iterators.unnamed_iterators(census.seen))
                found.update(census.of_root(iterators.ROOT, context.running[iterators.ROOT]))
            # Listing every object would break a tuple that a running thread is still building.
            unreached = self._unreached.sort(census) if context.is_quiescent and not self._is_large else {}
        except TooLarge:
            self._sample_from_now_on()
            return []
        return self._report("libraries", found, census, context, unreached)

    def _sample_from_now_on(self) -> None:
        if self._is_large:
            raise TooLarge
        self._is_large = True
        self._stores = {scope: Store() for scope in self._stores}  # Estimates cannot be compared with counts.

    def _should_search(self, urgent: bool, is_last: bool, has_steps: bool) -> bool:
        """Going through the libraries takes seconds, so it waits for growth that nothing else explains."""
        unexplained, limit = self._unexplained, self._schedule.limit
        is_quick = count_objects() <= QUICKLY_SEARCHED
        if self.shares_pages or not self.may_search or not unexplained.is_worth_searching(urgent or is_quick):
            return False
        if limit is not None and limit - self._gauge.resident < ROOM_FOR_LIBRARIES:
            return False
        if self.has_workers and not is_last and unexplained.total < WORTH_UNSHARING:
            return False
        wait = count_objects() * (WAIT_FOR_EACH_OBJECT if has_steps else WAIT_BEFORE_STEPS)
        has_lasted = is_quick or self._schedule.age >= wait
        is_due = has_lasted and unexplained.has_gained(1, WORTH_SEARCHING)
        # It takes two searches to see a holder grow, and a third to have followed its lines in between.
        is_plain = self._budget.is_pressing and unexplained.lasting >= PLAIN_GROWTH
        is_owed = is_plain and unexplained.has_gained(2, PLAIN_GROWTH)
        return is_last or (urgent and unexplained.is_worth_an_urgent_search) or is_due or is_owed

    def _report(
        self, scope: str, found: dict[Any, Node], census: Census, context: SnapshotContext, extras: dict[str, Any]
    ) -> list[Grower]:
        before, since = self._stores[scope].swap(found)
        growers = [] if before is None else find_growers(before, found)
        described, self.suspects[scope] = [], []
        for grower, is_tested in zip(growers, _choose_tested(growers)):
            description, suspect = _examine(grower, is_tested and context.may_test, census, context)
            described.append(description)
            if grower.root != iterators.ROOT or scope == "script":  # A meter can only find a known generator.
                self.suspects[scope].append(suspect)
        largest = largest_collection(found) if self.has_workers and scope == "script" else None
        snapshot = {
            "scope": scope,
            "resident": self._gauge.resident,
            "holders": described,
            **extras,
            "largest": largest and describe(largest, context.running),
        }
        self._sampler.channel.send("snapshot", snapshot=snapshot, since=None if before is None else since)
        return growers


def _choose_tested(growers: list[Grower]) -> list[bool]:
    worth = [grower for grower in growers if grower.is_worth_testing]
    least = LARGE_PART * sum(grower.size for grower in worth)
    tested = [*worth[:MOST_TESTED], *(grower for grower in worth if grower.accumulates and grower.size >= least)]
    return [any(grower is chosen for chosen in tested) for grower in growers]


def _examine(
    grower: Grower, is_tested: bool, census: Census, context: SnapshotContext
) -> tuple[dict[str, Any], Suspect]:
    running, fields = context.running, Fields()
    description = describe(grower, running)
    path = description["path"]
    description["called_at"] = site_of(context.callers.get(grower.root))
    if grower.accumulates and grower.after[1]:
        fields = fields_of(_objects_at(grower, running), path, size_of(grower.after), census.fresh())
        description["fields"] = fields.described
    if is_tested:
        description["retained"] = _retained(grower, census.fresh(), running)
    library_files = library_files_of(grower, running) if grower.is_worth_testing else []
    main_field = fields.main if description["is_foreign"] else None
    return description, Suspect(path, description["names"], without_parts(grower), library_files, main_field)


def _objects_at(grower: Grower, running: roots.Running) -> list[Any]:
    variables = roots.variables_at(grower.root, running)
    return [things[-1] for things in roots.resolve_path(variables, grower.edges, MOST_SIBLINGS)]


def _retained(grower: Grower, census: Census, running: roots.Running) -> dict[str, int] | None:
    found = _objects_at(grower, running)
    return totals_of(retained_by(found, grower.after, census, running)) if found else None
