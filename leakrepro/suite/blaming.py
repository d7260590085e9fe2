"""Choose the holder on a trail, and the user's line that stores into it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from leakrepro.probe.heap.trails import Step, Trail
from leakrepro.probe.program import files
from leakrepro.probe.recorder.periods import Frame
from leakrepro.source.files import Sources
from leakrepro.source.keepers import keepers_of
from leakrepro.source.mentions import Mentions
from leakrepro.source.program import Call, Line, Program
from leakrepro.suite.survey import Stack, inside_test

# How well a line that stores into the holder is tied to the allocation, from the surest to the least sure.
_RUNNING, _GIVEN_THE_VALUE, _CALLED, _IN_SAME_FUNCTION, _ONLY_ONE = range(5)


class Blame(NamedTuple):
    trail: Trail  # It ends with the holder, and is empty if none was found.
    line: Line | None
    is_addition: bool = False  # The line adds to the holder.
    is_assignment: bool = False  # The line gives the holder a new value, and so drops the old one.
    suspect: str | None = None  # If no holder was found, this is the one that the source suggests.

    @property
    def holder(self) -> Step | None:
        return self.trail[-1] if self.trail else None


class _Offer(NamedTuple):
    tie: int
    depth: int  # The holder is the last of this many steps.
    line: Line


class Blamer:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._programs: dict[frozenset[str], Program] = {}

    def blame(self, trail: Trail, stack: Stack) -> Blame:
        own = [frame for frame in stack if files.is_user_file(frame.file)]
        allocating = next(((frame.file, frame.line) for frame in own or inside_test(stack)), None)
        if not trail:
            return self._from_the_source(own) or Blame((), allocating)
        if trail[-1].kind == "lru_cache":
            return Blame(trail, self._decorator_of(trail[-1]) or allocating)
        depths = range(1, len(trail) + 1)
        growing = [depth for depth in depths if trail[depth - 1].kind != "value"]
        if offer := min(self._offers(trail, growing or [len(trail)], own, Mentions.additions), default=None):
            holder, entry = trail[offer.depth - 1], trail[offer.depth : offer.depth + 1]
            code = self._sources(offer.line[0]).text(offer.line[1]).replace('"', "'")
            key = f"{holder.name}{entry[0].path.removeprefix(holder.path)}" if entry and holder.kind == "dict" else None
            if key and key in code:  # In `state["last"] = result` the dict does not grow, and one entry is the holder.
                is_assignment = f"{key} = " in code
                return Blame(trail[: offer.depth + 1], offer.line, not is_assignment, is_assignment)
            return Blame(trail[: offer.depth], offer.line, is_addition=True)
        variables = list(depths[: growing[0] if growing else None])
        offers = [offer for offer in self._offers(trail, variables, own, Mentions.assignments) if offer.tie <= _CALLED]
        if offer := min(offers, default=None):
            return Blame(trail[: offer.depth], offer.line, is_assignment=True)
        return Blame(trail[: _likeliest(trail, growing)], allocating)

    def _decorator_of(self, cache: Step) -> Line | None:
        if not files.is_user_file(cache.file):
            return None
        lines = self._sources(cache.file).mentions.decorators(cache.name, ("cache", "lru_cache"))
        return (cache.file, lines[0]) if len(lines) == 1 else None

    def _offers(
        self, trail: Trail, depths: list[int], own: list[Frame], find: Callable[[Mentions, str], list[int]]
    ) -> Iterator[_Offer]:
        for depth in depths:
            step = trail[depth - 1]
            paths = dict.fromkeys([*(frame.file for frame in own), *filter(files.is_user_file, [step.file])])
            lines = [(path, line) for path in paths for line in find(self._sources(path).mentions, step.name)]
            lines = [line for line in lines if self._function_at(line)]  # The others ran before any test.
            for line in lines:
                tie = self._tie(line, own)
                if tie is not None:
                    yield _Offer(tie, depth, line)
                elif len(lines) == 1 and not str(self._function_at(line)).startswith("test"):
                    yield _Offer(_ONLY_ONE, depth, line)

    def _tie(self, line: Line, own: list[Frame]) -> int | None:
        source, function = self._sources(line[0]), self._function_at(line)
        running = [frame.line for frame in own if frame.file == line[0] and self._function_at(frame[:2]) == function]
        if any(source.index.statement_at(other) is source.index.statement_at(line[1]) for other in running):
            return _RUNNING
        if running:
            return (
                _IN_SAME_FUNCTION if set(running).isdisjoint(source.mentions.inputs_of(line[1])) else _GIVEN_THE_VALUE
            )
        for frame in own:
            calls = self._sources(frame.file).mentions.calls([str(function)])
            if any(self._function_at((frame.file, call)) == self._function_at(frame[:2]) for call in calls):
                return _CALLED
        return None

    def _function_at(self, line: Line) -> str | None:
        """Unlike a frame's own name, this is that of the function around a comprehension."""
        return self._sources(line[0]).index.function_at(line[1])

    def _from_the_source(self, own: list[Frame]) -> Blame | None:
        """No walk sees inside an extension's object. But the source may show where that object is put."""
        paths = frozenset(frame.file for frame in own)
        if paths not in self._programs:
            self._programs[paths] = Program({path: self._sources(path).tree for path in paths})
        keepers = keepers_of(self._programs[paths], [Call(frame[:2]) for frame in own]) if own else []
        lasting = [keeper for keeper in keepers if keeper.name.scope is None and not keeper.is_guess]
        if len(lasting) != 1 or lasting[0].is_result or not lasting[0].line:
            return None
        return Blame((), lasting[0].line, suspect=lasting[0].label)


def _likeliest(trail: Trail, growing: list[int]) -> int:
    """Choose among the containers on a trail, when the user's source stores into none of them."""
    if not growing:
        return len(trail)
    # A dict may be only a registry of the objects that have the growing lists, as that of loggers is.
    lists = [depth for depth in growing if trail[depth - 1].kind == "sequence" and depth <= growing[0] + 2]
    return (lists or growing)[0]
