"""Count the items that a loop takes from its iterator, whatever the iterator is.

recorder/iterators.c does the counting. It misses nothing once the loop has been seen.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import weakref
from types import CodeType, FrameType, GeneratorType
from typing import Any

from ..interpreter import instructions, monitoring
from ..interpreter.frames import address_on_stack
from ..interpreter.objects import bases_of, members_of, value_of
from ..recorder import tested_library
from ..recorder.layouts import own_layout
from .sites import ItemSource, is_script, sites_around

MOST_SEARCHES = 8  # A loop's iterator is looked for among all types no more often than this.
# From Python 3.12, a `for` reads these iterators without their type's slot, unless its branches are being followed.
_READ_DIRECTLY = tuple(map(id, (GeneratorType, type(iter([])), type(iter(())), type(iter(range(0))))))
_HAS_USUAL_OBJECTS = object.__basicsize__ == 16  # A free-threaded build's have a longer header.


class Counts(ctypes.Structure):
    """An iterator refuses when it has ended, or by raising an exception."""

    items: int
    refusals: int
    _fields_ = (("items", ctypes.c_uint64), ("refusals", ctypes.c_uint64))


@functools.lru_cache(maxsize=1)
def _declared(library: Any) -> Any:
    word, number, pointer = ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p
    library.recorder_type_at.argtypes, library.recorder_type_at.restype = [word], word
    library.recorder_hook_iterators.argtypes = [ctypes.py_object, ctypes.c_bool]
    library.recorder_hook_iterators.restype = ctypes.c_bool
    library.recorder_open_tally.argtypes = [pointer, ctypes.py_object, number, number, word, pointer]
    library.recorder_branch_callback.argtypes = [ctypes.py_object, ctypes.py_object]
    library.recorder_branch_callback.restype = ctypes.py_object
    return library


def can_tally() -> bool:
    return _HAS_USUAL_OBJECTS and tested_library() is not None


def iterator_addresses(frames: list[FrameType]) -> set[int]:
    """Return the addresses of the iterators that the user's running `for` loops keep."""
    scripts = filter(is_script, frames) if can_tally() else ()
    sources = ((frame, site.source) for frame in scripts for site in sites_around(frame))
    return {address_on_stack(frame, source.depth) for frame, source in sources if source and source.kind != "next"}


class Tally:
    """The items that one loop has taken in one thread, over all its runs. It refers to no iterator and no frame."""

    def __init__(self, source: ItemSource, thread: int) -> None:
        self._source, self._thread, self._library = source, thread, _declared(tested_library())
        self.counts = Counts()  # at the last reading
        self.has_failed = False
        self._code: CodeType | None = None
        self._operation: instructions.Operation | None = None
        # These hold at most one entry. Two threads may close the tally at once, and only one of them can pop it.
        self._open: list[int] = []  # the C library's number for it
        self._branching: list[CodeType] = []
        self._types: dict[int, weakref.ref[type]] = {}  # by address
        self._searches = 0
        self._seen: tuple[CodeType, int, int] | None = None

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def look_at(self, frame: FrameType) -> None:
        """Note where the frame is, and its iterator's type. This is quick, and `keep_open` does the rest."""
        if self._source.kind == "next":
            address = id(type(value_of(frame, self._source.names)))
        else:
            address = self._library.recorder_type_at(address_on_stack(frame, self._source.depth))
        self._seen = frame.f_code, frame.f_lasti, address

    def keep_open(self) -> None:
        """Begin or go on counting. This can be slow, so call it with no frame in hand."""
        seen, self._seen = self._seen, None
        if seen is None or self.has_failed:
            return
        code, instruction, address = seen
        if code is not self._code:
            self.close()
            self._code, self._operation = code, self._find_operation(code)
        operation = self._operation
        if operation is None or (self._source.kind != "next" and instruction < operation.first):
            return  # The loop has yet to make its iterator.
        kind = self._iterator_type(address)
        if kind is not None and not self._count_calls_of(kind, code, operation):
            self.has_failed = True
            self.close()

    def _find_operation(self, code: CodeType) -> instructions.Operation | None:
        source = self._source
        lines = range(source.first_line, source.last_line + 1)
        try:
            if source.kind == "next":
                return instructions.find_next(code, lines)
            return instructions.find_for(code, lines, is_async=source.kind == "async for")
        except ValueError:  # `dis` cannot write out a very long integer.
            return None

    def _iterator_type(self, address: int) -> type | None:
        """The address may be nonsense, so it counts only if a live type has it."""
        kind = self._types[address]() if address in self._types else None
        if kind is None and address and self._searches < MOST_SEARCHES:
            self._searches += 1
            kind = _type_at(address)
        if kind is None:
            return None
        self._types[address] = weakref.ref(kind)
        method = "__anext__" if self._source.kind == "async for" else "__next__"
        return kind if any(method in members_of(base) for base in bases_of(kind)) else None

    def _count_calls_of(self, kind: type, code: CodeType, operation: instructions.Operation) -> bool:
        library = self._library
        if not library.recorder_hook_iterators(ctypes.py_object(kind), self._source.kind == "async for"):
            return False
        if not self._open:
            layout = own_layout() or ()
            offsets = (ctypes.c_int32 * len(layout))(*layout)
            place = code, operation.first, operation.last, self._thread
            number = library.recorder_open_tally(offsets, *place, ctypes.byref(self.counts))
            if number < 0:
                return False
            self._open.append(number)
        if monitoring.EXISTS and self._source.kind == "for" and id(kind) in _READ_DIRECTLY and not self._branching:
            if not monitoring.follow_branches(code, library.recorder_branch_callback(monitoring.DISABLE, None)):
                return False
            self._branching.append(code)
        return True

    def read(self) -> None:
        for number in self._open:
            self._library.recorder_read_tally(number, ctypes.byref(self.counts))

    def close(self) -> None:
        """Stop counting, until the loop is seen again."""
        self.read()
        with contextlib.suppress(IndexError):
            self._library.recorder_close_tally(self._open.pop())
            monitoring.leave_branches(self._branching.pop())


def _type_at(address: int) -> type | None:
    """Search from `object` downwards, since most iterators are its direct subclasses."""
    level: dict[int, type] = {id(object): object}
    while level and address not in level:
        below: list[type] = list(itertools.chain.from_iterable(map(type.__subclasses__, level.values())))
        level = dict(zip(map(id, below), below))
    return level.get(address)
