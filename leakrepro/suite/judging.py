"""Turn what each test has left alive into findings, and excuse what is no leak."""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from leakrepro.files import printable
from leakrepro.probe.frameworks import PHASE_CODE
from leakrepro.probe.heap.trails import Step
from leakrepro.probe.program import files
from leakrepro.probe.recorder.periods import Frame
from leakrepro.source.files import Sources
from leakrepro.source.memos import Guard, guards_at
from leakrepro.suite.blaming import Blame, Blamer
from leakrepro.suite.findings import Excuse, Finding
from leakrepro.suite.survey import FIXTURE, TEST, Kept, Stack, inside_test, own_frame
from leakrepro.units import format_number

FEW = 8  # A cache that has more entries, or that more tests add to, has not just filled once.
# These keep work buffers and plans from their first call on. Arrays get their data in _multiarray and libc10.
_NUMERICAL_CODE = re.compile(r"/(numpy|scipy|torch)(\.libs)?/(?!.*(_multiarray|libc10))|/lib(mkl|openblas)")
# A call of malloc from these says nothing about whose memory it is.
_GO_BETWEENS = re.compile(r"(lib)?(python|stdc\+\+|c\.so|ffi)|_ctypes|_cffi")
_ROOTS = {FIXTURE: "a session fixture", TEST: "which pytest keeps until the end"}


class Judge:
    def __init__(self, tests: Mapping[int, str], released: Callable[[int, Frame], int], sources: Sources) -> None:
        """`tests` names each period. `released` says how much a period freed that others allocated on a line."""
        self._tests, self._released, self._sources = tests, released, sources
        self._guards: dict[Frame, list[Guard]] = {}

    def findings(self, everything: Sequence[Kept], smallest: int) -> list[Finding]:
        excused = (kept for kept in everything if kept.excuse)
        found = [Finding(self._tests[kept.period], kept.size, kept.variance, excuse=kept.excuse) for kept in excused]
        blamer = Blamer(self._sources)
        by_holder: defaultdict[object, list[tuple[Kept, Blame]]] = defaultdict(list)
        for kept in _worth_naming([kept for kept in everything if not kept.excuse], smallest):
            blame = blamer.blame(kept.trail, kept.stack)
            by_holder[blame.holder.path if blame.holder else blame.line].append((kept, blame))
        for group in by_holder.values():
            found += self._judge(group)
        return _merged(found)

    def _judge(self, group: list[tuple[Kept, Blame]]) -> Iterator[Finding]:
        """Judge all that one holder has, from whichever test."""
        test_count = len({kept.period for kept, _ in group})
        largest, its_blame = max(group, key=lambda pair: pair[0].size)
        note = self._note(largest, its_blame)
        for kept, blame in group:
            holder = blame.holder.path if blame.holder else blame.suspect
            file, line = blame.line or (None, None)
            place = (holder, printable(file), line, self._sources(file).text(line)) if file and line else (holder,)
            finding = Finding(self._tests[kept.period], kept.size, kept.variance, *place)
            yield finding._replace(note=note, unsure=kept.unsure, excuse=self._excuse(kept, blame, test_count))

    def _excuse(self, kept: Kept, blame: Blame, test_count: int) -> Excuse | None:
        holder = blame.holder
        if self._has_filled_once(kept, blame, test_count):
            return "cache"
        if holder is None:
            is_set_up = _NUMERICAL_CODE.search(kept.library) or any(map(_is_compiling, kept.stack))
            return "pool" if is_set_up and test_count <= FEW and not blame.suspect else None
        if holder.capacity is not None and holder.entries >= holder.capacity:
            return "replaced"
        has_one_value = blame.is_assignment or (holder.kind == "value" and not blame.is_addition)
        return "replaced" if has_one_value and self._has_released_as_much(kept) else None

    def _has_released_as_much(self, kept: Kept) -> bool:
        return bool(kept.stack) and self._released(kept.period, kept.stack[0]) >= kept.size / 2

    def _note(self, kept: Kept, blame: Blame) -> str:
        holder, library = blame.holder, os.path.basename(kept.library)
        if blame.suspect:
            return "suspected from the source"
        if holder is None:
            return f"allocated by {printable(library)}" if ".so" in library and not _GO_BETWEENS.match(library) else ""
        if holder.kind == "value" and blame.is_addition and self._has_released_as_much(kept):
            return "with what earlier tests added"
        if holder is not self._cache_on(kept, blame):
            root = blame.trail[0].root
            return _ROOTS.get(root.name, f"in {root.name}(), in a thread") if root and root.first_line else ""
        cache = f"a cache of {format_number(holder.entries)} {'entry' if holder.entries == 1 else 'entries'}"
        if holder.is_method:
            return f"{cache}, each with its `self`"
        return f"{cache}, with no hit" if holder.kind == "lru_cache" and not holder.hits else cache

    # ---- Caches ----

    def _has_filled_once(self, kept: Kept, blame: Blame, test_count: int) -> bool:
        cache = self._cache_on(kept, blame)
        is_librarys = cache is not None and not files.is_user_file(cache.file)
        if cache and cache.kind == "lru_cache":
            if cache.is_method or not (cache.hits or is_librarys):
                return cache.entries == 1
            if is_librarys and cache.capacity:
                return True
        if test_count > FEW:
            return False
        if cache:
            return is_librarys or cache.entries <= max(FEW, cache.hits)
        # Otherwise it has to be a variable that is filled as a whole, once it is found empty.
        names = {step.name for step in blame.trail}
        is_one_value = bool(blame.trail) and all(step.kind == "value" for step in blame.trail)
        guards = self._guards_on(kept.stack)
        return any(guard.is_global or is_one_value or (guard.name in names and not guard.is_keyed) for guard in guards)

    def _cache_on(self, kept: Kept, blame: Blame) -> Step | None:
        """The table on the way to the holder, if the memory was allocated because a lookup in it found nothing."""
        if blame.holder and blame.holder.kind == "lru_cache":
            return blame.holder
        names = {guard.name for guard in self._guards_on(kept.stack) if guard.is_keyed}
        return next((step for step in blame.trail if step.kind == "dict" and step.name in names), None)

    def _guards_on(self, stack: Stack) -> list[Guard]:
        frames = list(inside_test(stack))
        for frame in frames:
            if frame not in self._guards:
                self._guards[frame] = guards_at(self._sources(frame.file).index, frame.line)
        # A cached property stores its result under the name of its function.
        properties = [inner.function for inner, outer in itertools.pairwise(frames) if outer.function == "__get__"]
        return [*map(Guard, properties), *(guard for frame in frames for guard in self._guards[frame])]


def _is_compiling(frame: Frame) -> bool:
    compilers = ((part, name) for part, name, phase in PHASE_CODE if phase == "compiling")
    return any(part in frame.file and name in ("", frame.function) for part, name in compilers)


def _worth_naming(everything: list[Kept], smallest: int) -> list[Kept]:
    """Leave out what is little both for its test, and for its origin over all tests. Reading its source is slow."""

    def origin(kept: Kept) -> object:
        if kept.trail:
            return next((step.path for step in kept.trail if step.kind != "value"), kept.trail[-1].path)
        return own_frame(kept.stack)

    sizes: Counter[object] = Counter()
    for kept in everything:
        sizes.update({origin(kept): kept.size, kept.period: kept.size})
    return [kept for kept in everything if max(sizes[origin(kept)], sizes[kept.period]) >= smallest]


def _merged(findings: list[Finding]) -> list[Finding]:
    merged: dict[Finding, Finding] = {}
    for finding in findings:
        key = finding._replace(size=0, variance=0.0, unsure=0)
        earlier = merged.get(key, key)
        size, unsure = earlier.size + finding.size, earlier.unsure + finding.unsure
        merged[key] = key._replace(size=size, unsure=unsure, variance=earlier.variance + finding.variance)
    return list(merged.values())
