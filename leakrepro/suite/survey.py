"""Find what the tests have allocated that is still alive, and what holds it.

It takes two looks. The first comes before the session's fixtures are torn down, since a test can leave memory in one.
The second comes after the last test's outcome is settled, since collecting garbage can raise warnings.
"""

import contextlib
import functools
import itertools
import re
import sys
import types
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from leakrepro.probe.frameworks import undisturbed
from leakrepro.probe.heap.trails import MOST_ENTRIES, Trail, TrailFinder
from leakrepro.probe.interpreter import collector
from leakrepro.probe.interpreter.gil import pause_threads, resume_threads
from leakrepro.probe.interpreter.stacks import other_threads
from leakrepro.probe.interpreter.unpatched import _thread, gc
from leakrepro.probe.linux import runnable_threads
from leakrepro.probe.program import files, roots
from leakrepro.probe.recorder.periods import Frame, Part, Periods, library_at
from leakrepro.suite.findings import Excuse

MOST_COLLECTIONS = 3
_RUNNER = ("_pytest", "pytest", "pluggy", "xdist", "execnet", "coverage", "hypothesis", "leakrepro")
# Python keeps these on the runner's behalf: the last failure, the warnings so far, and the source of tracebacks.
_RECORDS = {("sys", "last_value"), ("sys", "last_exc"), ("sys", "last_traceback"), ("linecache", "cache")}
# The table of a dict whose keys are strings has a header, an index of slots, and entries for two thirds of those.
_HEADER, _ENTRY = (32, 16) if sys.version_info >= (3, 11) else (40, 24)
_DICT_TABLE_SIZES = {_HEADER + 2**bits * (2 if bits < 16 else 4) + 2**bits * 2 // 3 * _ENTRY for bits in range(12, 32)}

# Python's objects and the data of arrays come from these. What another library allocates lies out of a walk's sight.
_IN_SIGHT = re.compile(r"libpython|_multiarray|libc10")
# These stand for the function's name, in the roots of what pytest keeps for the user.
FIXTURE, TEST = "<fixture>", "<test>"

Stack = tuple[Frame, ...]
Variables = Iterable[tuple[roots.Root, dict[str, Any]]]


class Kept(NamedTuple):
    """The live samples that one period took under one stack, and that have one trail."""

    period: int
    stack: Stack
    size: int
    variance: float = 0.0
    trail: Trail = ()  # It is empty if no Python object was found to hold them.
    excuse: Excuse | None = None
    library: str = ""  # If nothing holds them, this native library called malloc.
    unsure: int = 0  # This much of `size` may be garbage, or pytest's.


@functools.cache
def is_runners_module(name: str) -> bool:
    """Whether it is part of pytest or of a plugin."""
    package = name.partition(".")[0]
    return (package in _RUNNER or package.startswith("pytest_")) and not files.is_user_file(roots.file_of(name))


@functools.cache
def is_runners_file(path: str) -> bool:
    place = None if files.is_user_file(path) else files.installed.place_of(path)
    return is_runners_module(place.inside.partition("/")[0]) if place else files.owner(path) == "probe"


def inside_test(stack: Stack) -> Iterator[Frame]:
    return itertools.takewhile(lambda frame: not is_runners_file(frame.file), stack)


def own_frame(stack: Stack) -> Frame | None:
    """The innermost frame of the user's."""
    return next((frame for frame in stack if files.is_user_file(frame.file)), None)


def _is_a_record(root: roots.Root, name: str) -> bool:
    return name == "__warningregistry__" or (root.name, name) in _RECORDS


def _is_runners_work(stack: Stack) -> bool:
    outside_python = (frame.file for frame in stack if files.owner(frame.file) != "python")
    return is_runners_file(next(outside_python, ""))


def _is_out_of_sight(library: str) -> bool:
    return ".so" in library and not _IN_SIGHT.search(library)


def _was_sampled(trail: Trail) -> bool:
    """Whether the walk skipped entries on the way, which explains why it did not reach a block."""
    return any(step.entries > MOST_ENTRIES for step in trail)


def _is_import(stack: Stack) -> bool:
    return any(frame.file.startswith("<frozen importlib") for frame in stack)


class Survey:
    def __init__(self, periods: Periods, smallest: int, modules: Variables) -> None:
        """`modules` are those that sys.modules may not have, such as a conftest.py."""
        self._periods, self._smallest = periods, smallest
        self._parts = periods.live_parts()
        examples = {part.stack: part for part in self._parts}
        self._stacks = {number: periods.stack_of(part) for number, part in examples.items()}
        self._own_frames = {number: own_frame(stack) for number, stack in self._stacks.items()}
        imports = {number for number, stack in self._stacks.items() if _is_import(stack)}
        self._excuses: dict[int, Excuse] = {part.address: "import" for part in self._parts if part.stack in imports}
        self._libraries = {caller: library_at(caller) for caller in {part.caller for part in self._parts}}
        self._native_callers = {caller for caller, library in self._libraries.items() if _is_out_of_sight(library)}
        self._trails: dict[int, Trail] = {}
        self._in_fixtures: set[int] = set()  # These blocks were freed by the teardown of the session's fixtures.
        self._gone: set[int] = set()
        self._gone_before: set[int] = set()  # These were freed before that teardown began,
        self._gone_after: set[int] = set()  # and these by the time that it ended.
        self._unsure: set[int] = set()
        self._collected = 0
        self._has_stopped_early = False
        self._is_thorough = True  # If a search is left out, what remains is too little to report, and may be pytest's.
        self.problem: str | None = None
        if periods.is_full:
            self.problem = "Some lines are missing, since the suite ran too many. Run a part of it to see them."
        self._finder = TrailFinder(periods, [*roots.modules(), *modules])
        self._finder.avoids_module, self._finder.avoids_variable = is_runners_module, _is_a_record

    @property
    def periods(self) -> set[int]:
        """The periods that may have kept something."""
        return {part.period for part in self._unplaced()}

    def look_at_own(self, variables: Variables) -> None:
        """Search from the user's modules, from other threads, and from these variables."""

        def begin() -> None:
            self._finder.of_script(roots.running_variables(_thread.get_ident(), (), lambda code: False, set()))
            for root, named in variables:
                self._finder.of_root(root, named)

        self._trails.update(self._search(begin, for_native=True))

    def before_teardown(self) -> None:
        """Pause the collector, so that what is freed until `after_teardown` is not garbage that was waiting."""
        collector.pause_collector()
        self._collected = collector.count_collected()
        self._note_gone()  # The look itself makes objects, so it may have started a collection.
        self._gone_before = self._gone

    def after_teardown(self, last_period: int) -> None:
        try:
            self._note_gone()
            self._gone_after = self._gone
            if collector.count_collected() == self._collected:
                earlier = {part.address for part in self._parts if part.period != last_period}
                self._in_fixtures = earlier & (self._gone - self._gone_before)
        finally:
            collector.resume_collector()

    def collect_garbage(self) -> None:
        """Call this before `finish`. A traceback is a cycle, so the variables of a test that raised wait for it."""
        self._note_gone()
        # A finalizer can leave more garbage, and so can an array of objects.
        for _ in range(MOST_COLLECTIONS):
            has_collected = self._has_unplaced(with_native=True) and gc.collect()
            self._note_gone()
            if not has_collected:
                break

    def finish(self, runner: object, raised: set[int], on_record: set[int]) -> list[Kept]:
        """Take the second look. Of the periods that have `raised`, pytest still has the tracebacks of `on_record`."""
        # An object with a cycle outlives its fixture's teardown, and is then collected along with the tests' garbage.
        collected = self._share_trails(self._gone - self._gone_after, raised)
        self._unsure = {address for address in collected if not _was_sampled(self._trails[address])}
        self._share_trails(self._in_fixtures, set())
        alive = {part.address for part in self._parts} - self._gone
        self._share_trails(alive, on_record)
        by_runner = {number for number, stack in self._stacks.items() if _is_runners_work(stack)}
        self._excuse(lambda part: part.stack in by_runner, "pytest")
        self._trails.update(self._search(self._finder.of_libraries))
        self._share_trails(alive, on_record)
        held = self._search(functools.partial(self._begin_at_runner, runner))
        self._finder.avoided.clear()
        by_runner = {part.stack for part in self._parts if part.address in held}
        self._excuse(lambda part: part.stack in by_runner, "pytest")
        self._share_trails(alive, set())
        # Native memory behind the variables of a traceback cannot be reached by any walk.
        self._excuse(lambda part: part.period in on_record, "failure")
        self._excuse(lambda part: not part.whole, "pool")
        # The interpreter's table of interned strings is out of any walk's reach, and grows in whichever test fills it.
        self._excuse(lambda part: part.whole in _DICT_TABLE_SIZES, "cache")
        if self._has_stopped_early:  # The rest of the walk might have shown a cache, or one of pytest's records.
            self._unsure |= {part.address for part in self._unplaced()}
        return self._totals()

    def _begin_at_runner(self, runner: object) -> None:
        finder = self._finder
        finder.avoids_module = lambda module: module.startswith("leakrepro.")
        finder.avoids_variable = lambda root, name: False
        finder.of_root(roots.Root("", "", 1), {"runner": runner, "hook": sys.gettrace(), "met": finder.avoided[:]})
        finder.of_libraries()

    def _unplaced(self) -> Iterator[Part]:
        placed = {*self._trails, *self._excuses, *self._gone}
        return (part for part in self._parts if part.address not in placed)

    def _has_unplaced(self, with_native: bool) -> bool:
        """Whether enough is left to report, for one test or one line. Each further search takes time."""
        sizes: Counter[object] = Counter()
        for part in self._unplaced():
            if with_native or part.caller not in self._native_callers:
                sizes.update({part.period: part.weight, self._own_frames[part.stack]: part.weight})
        del sizes[None]
        return max(sizes.values(), default=0) >= self._smallest

    def _note_gone(self) -> None:
        alive = {part.address for part in self._periods.live_parts()}
        self._gone = {part.address for part in self._parts} - alive

    def _excuse(self, applies: Callable[[Part], bool], excuse: Excuse) -> None:
        self._excuses.update({part.address: excuse for part in self._unplaced() if applies(part)})

    def _search(self, begin: Callable[[], object], for_native: bool = False) -> dict[int, Trail]:
        if not self._has_unplaced(for_native):
            self._is_thorough = False
            return {}
        with _paused():
            try:
                begin()
                found = self._finder.walk({part.address for part in self._unplaced()})
                if self._finder.has_stopped_early:
                    self._has_stopped_early = True
                    self.problem = "Some holders may be missing, since there are too many objects to go through."
                return found
            except Exception as error:
                self._has_stopped_early = True
                self.problem = f"The search for holders stopped early: {getattr(error, 'reason', None) or repr(error)}."
                return {}
            finally:
                self._finder.release()

    def _share_trails(self, among: set[int], skipped_periods: set[int]) -> set[int]:
        """A walk cannot reach every block, such as a tensor's native parts. Those go with others of their stack.

        The blocks `among` were freed at one time, or not at all. Return those that got a trail.
        """
        parts = [part for part in self._parts if part.address in among]
        votes: defaultdict[int, Counter[Trail]] = defaultdict(Counter)
        for part in parts:
            if part.address in self._trails:
                votes[part.stack][self._trails[part.address]] += part.weight
        winners = {stack: counts.most_common(1)[0][0] for stack, counts in votes.items()}
        shared = {
            part.address: winners[part.stack]
            for part in parts
            if part.address not in self._trails and part.stack in winners and part.period not in skipped_periods
        }
        self._trails.update(shared)
        return set(shared)

    def _is_kept(self, part: Part) -> bool:
        if part.address in self._trails:
            return True
        if part.address in self._gone:  # It was garbage, unless it was native memory in one of the session's fixtures.
            return part.address in self._in_fixtures and part.whole > 0
        return part.address in self._excuses or self._is_thorough or part.caller in self._native_callers

    def _totals(self) -> list[Kept]:
        groups = defaultdict(list)
        for part in filter(self._is_kept, self._parts):
            trail, excuse = self._trails.get(part.address, ()), self._excuses.get(part.address)
            library = "" if trail or excuse else self._libraries[part.caller]
            groups[part.period, part.stack, trail, excuse, library].append(part)
        totals = []
        for (period, stack, trail, excuse, library), parts in groups.items():
            size = sum(part.weight for part in parts)
            variance = sum(part.weight * (part.weight - part.size) for part in parts)
            unsure = sum(part.weight for part in parts if part.address in self._unsure)
            totals.append(Kept(period, self._stacks[stack], size, variance, trail, excuse, library, unsure))
        return totals


def variables_of_modules(things: Iterable[object]) -> Variables:
    """The variables of those that are modules, and that another module has pushed out of sys.modules."""
    for module in things:
        if type(module) is types.ModuleType and sys.modules.get(module.__name__) is not module:
            yield roots.Root(str(vars(module).get("__file__") or ""), module.__name__, 0), vars(module)


@contextlib.contextmanager
def without_collector() -> Iterator[None]:
    collector.take_turn()
    try:
        yield
    finally:
        collector.end_turn()


@contextlib.contextmanager
def _paused() -> Iterator[None]:
    """Keep the collector and other threads from running, and PyTorch's modes from seeing the walk."""
    with without_collector(), undisturbed():
        try:
            if other_threads():
                pause_threads(runnable_threads)
            yield
        finally:
            resume_threads()
