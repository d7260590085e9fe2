"""The interpreter's internals, apart from tracing. Nothing here writes to a frame or runs the program's code."""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import functools
import gc
import itertools
import operator
import os
import re
import sys
import warnings
import weakref
from types import CoroutineType, FrameType, ModuleType, SimpleNamespace
from typing import Any, Callable, Iterator, Sequence

from ..recorder import print_object_statistics
from .unpatched import _thread, time

_api: Any = ctypes.PyDLL(None)  # not ctypes.pythonapi, whose settings the program shares
_WORD = ctypes.sizeof(ctypes.c_void_p)
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
THREADING = os.path.join(_STANDARD_LIBRARY, "threading.py")
_call = operator.methodcaller("__call__")
_api.PyInterpreterState_Head.restype = _api.PyInterpreterState_Main.restype = ctypes.c_size_t

# ---- The collector ----
# A collection must not start in the probe's thread. It would run the program's finalizers in the wrong thread, and on
# Python 3.11 it can free a frame that is being read. Raising the threshold leaves gc.disable() to the program.

_NEVER = 2**30 - 7
# Since Python 3.12, a collection that became due before a pause can start during it, and takes any generation that is
# over its threshold. So there the thresholds of all three are raised.
_PAUSED = (_NEVER,) * (3 if sys.version_info >= (3, 12) else 1)
_thresholds = list(gc.get_threshold())  # the program's own
_turn = _thread.allocate_lock()  # where sessions are nested, one thread must not resume it while another works


def note_thresholds(*thresholds: int) -> None:
    for generation, threshold in enumerate(thresholds):
        if threshold != _NEVER:  # which the program may have read during a pause, and put back later
            _thresholds[generation] = threshold


def _thresholds_to_restore() -> list[int]:
    """Empty if the collector is not paused. A threshold that the program has set meanwhile stays."""
    current = gc.get_threshold()[: len(_PAUSED)]
    note_thresholds(*current)
    return _thresholds[: len(_PAUSED)] if _NEVER in current else []


def pause_collector() -> None:
    note_thresholds(*gc.get_threshold())
    gc.set_threshold(*_PAUSED)


def _calls_that_take_turn() -> Iterator[Any]:
    """They run no bytecode, which could start a collection. The second of the three gives the thresholds."""
    call = itertools.starmap
    return itertools.chain(call(_turn.acquire, [()]), call(gc.get_threshold, [()]), call(gc.set_threshold, [_PAUSED]))


def sleep_unpaused(lock: Any, seconds: float) -> bool:
    """Wait for the lock with the collector running.

    Only between `take_turn` and `end_turn`. Gives whether it got the lock.
    """
    call, thresholds = itertools.starmap, _thresholds_to_restore()
    resume = call(gc.set_threshold, [thresholds] if thresholds else [])
    wait = itertools.chain(call(_turn.release, [()]), call(lock.acquire, [(True, seconds)]))
    results: list[Any] = list(itertools.chain(resume, wait, _calls_that_take_turn()))
    note_thresholds(*results[-2])
    return bool(results[-4])


def resume_collector() -> None:
    thresholds = _thresholds_to_restore()
    if thresholds:
        gc.set_threshold(*thresholds)


def take_turn() -> None:
    _turn.acquire()
    pause_collector()


def start_with_turn(function: Callable[[], None]) -> None:
    """Run it in a new thread, which takes its turn before its first bytecode. The function must call `end_turn`."""

    def run() -> None:
        note_thresholds(*results[1])
        function()

    results: list[Any] = []
    _thread.start_new_thread(results.extend, (itertools.chain(_calls_that_take_turn(), itertools.starmap(run, [()])),))


def end_turn() -> None:
    resume_collector()
    _turn.release()


def forget_turn() -> None:
    """In a forked child, where the thread that had it is gone."""
    global _turn
    _turn = _thread.allocate_lock()
    resume_collector()
    resume_threads()


def _referents_without_module_state(*things: Any) -> list[Any]:
    """In early releases of Python 3.12, `_asyncio` lists objects that it has freed. Touching one frees it again."""
    if ModuleType in map(type, things):
        namespaces = [vars(thing) for thing in things if type(thing) is ModuleType]
        return gc.get_referents(*(thing for thing in things if type(thing) is not ModuleType)) + namespaces
    return gc.get_referents(*things)


def is_filled(sequence: Any, base: type, position: int) -> bool:
    """An extension may keep a list or a tuple with empty slots, as ElementTree's parser does. Reading one crashes."""
    return (_api.PyList_GetItem if base is list else _api.PyTuple_GetItem)(id(sequence), position) is not None


for _get_item in (_api.PyList_GetItem, _api.PyTuple_GetItem):
    _get_item.argtypes, _get_item.restype = (ctypes.c_void_p, ctypes.c_ssize_t), ctypes.c_void_p

referents: Callable[..., list[Any]] = gc.get_referents
if sys.version_info[:2] == (3, 12):
    referents = _referents_without_module_state


def reference_counts(things: list[Any]) -> list[int]:
    """How many references each has, besides the list's."""
    counts = list(map(sys.getrefcount, things))
    unshared = [object()]
    own = next(map(sys.getrefcount, unshared))
    return [count - own for count in counts]


def count_collected() -> int:
    return sum([generation["collected"] for generation in gc.get_stats()])


def count_objects() -> int:
    """Python's small objects. Zero means unknown, as under PYTHONMALLOC=malloc."""
    return 0 if _has_subinterpreters() else sys.getallocatedblocks()


_STATISTICS_BYTES = 8192
_Statistics = ctypes.c_char * _STATISTICS_BYTES
_BLOCK_BYTES = re.compile(rb"# bytes in allocated blocks *= *([\d,]+)")
_api.fmemopen.restype = ctypes.c_void_p


def object_bytes() -> int:
    """What those take, from the report that sys._debugmallocstats() prints. Zero means unknown."""
    report = _Statistics()
    can_report = hasattr(_api, "_PyObject_DebugMallocStats") and can_read_other_threads()
    stream = ctypes.c_void_p(_api.fmemopen(report, ctypes.c_size_t(_STATISTICS_BYTES - 1), b"w") if can_report else 0)
    if not stream:
        return 0
    try:
        print_object_statistics(_api._PyObject_DebugMallocStats, stream)
    finally:
        _api.fclose(stream)
    found = _BLOCK_BYTES.search(report.value)
    return int(found.group(1).replace(b",", b"")) if found else 0


# ---- Other threads ----
# A walk refers to the program's objects, and a thread that ran meanwhile could notice: NumPy refuses to resize such an
# array, and a finalizer runs late. So the walk keeps the GIL, by making the other threads wait long before they ask.

LONGEST_PAUSE_SECONDS = 3.0
_PAUSE_ATTEMPTS = 20
_UNINTERRUPTED_SECONDS = 50e-6
_usual_interval: list[float] = []


def pause_threads() -> bool:
    """Keep the GIL until `resume_threads`, for LONGEST_PAUSE_SECONDS at most. False if another thread keeps asking."""
    usual = sys.getswitchinterval() + 1e-7  # Python rounds it down to whole microseconds.
    _usual_interval[:] = [usual]
    lengthen = functools.partial(sys.setswitchinterval, LONGEST_PAUSE_SECONDS)
    shorten = functools.partial(sys.setswitchinterval, usual)
    outwait = functools.partial(_api.usleep, round(1e6 * min(usual, 0.02)) + 2000)
    waited = usual
    for _ in range(_PAUSE_ATTEMPTS):
        # A thread that was waiting already asks once more, and has its turn. If it computes, the interval has to be
        # the usual one then, or this thread would be the one to wait long. If the last turn was brief, the interval
        # stays long, so that among many threads no new one begins a short wait.
        began = _call_all(lengthen, outwait, shorten if waited >= usual else int, time.perf_counter)[-1]
        waited = _call_all(lengthen, time.perf_counter)[-1] - began
        if waited < _UNINTERRUPTED_SECONDS:
            return True
    resume_threads()
    return False


def _call_all(*calls: Callable[[], Any]) -> list[Any]:
    """Python may switch threads as this function starts, but not between these calls of C functions."""
    return list(map(_call, calls))


def resume_threads() -> None:
    if _usual_interval and sys.getswitchinterval() == LONGEST_PAUSE_SECONDS:
        sys.setswitchinterval(_usual_interval[0])
    _usual_interval.clear()


# ---- Stacks ----

# Where asyncio keeps the coroutine that it was asked to run: the file, the function and its variables.
_EVENT_LOOPS = {
    (os.path.join(_STANDARD_LIBRARY, "asyncio", "runners.py"), "run"): ("main", "coro"),
    (os.path.join(_STANDARD_LIBRARY, "asyncio", "base_events.py"), "run_until_complete"): ("future",),
}
ROOM_TO_WORK = 100  # nested calls, for a pause or the closing experiments
_OPTIMIZED = 0x1  # the code flag of a function, whose variables are not kept in a dict


def can_read_other_threads() -> bool:
    """Without the GIL, their frames change while they are read. A subinterpreter may have a GIL of its own."""
    return not is_free_threaded() and not _has_subinterpreters()


def is_free_threaded() -> bool:
    return not getattr(sys, "_is_gil_enabled", lambda: True)()


def _has_subinterpreters() -> bool:
    return bool(_api.PyInterpreterState_Head() != _api.PyInterpreterState_Main())


def own_stack() -> list[FrameType]:
    """Outermost first, without the caller's frame, which would make a cycle with the list."""
    return _stack_from(sys._getframe(1).f_back)


def stack_of(thread: int) -> list[FrameType]:
    """Outermost first. Pause the collector first, and let go of the frames soon: they keep their variables alive."""
    return _stack_from(sys._current_frames().get(thread)) if can_read_other_threads() else []


def main_thread() -> int:
    """From any thread. Unless `threading` knows it, which under gevent it does not, it is the oldest."""
    threading, newest_first = sys.modules.get("threading"), list(sys._current_frames())
    known = threading.main_thread().ident if threading else None
    return int(known) if known is not None and known in newest_first else newest_first[-1]


def other_stacks() -> dict[int, list[FrameType]]:
    """Those of all other threads, from one listing."""
    frames = sys._current_frames() if can_read_other_threads() else {}
    frames.pop(_thread.get_ident(), None)
    return {thread: _stack_from(frame) for thread, frame in frames.items()}


def other_threads() -> list[int]:
    if not can_read_other_threads():
        return []
    return [thread for thread in list(sys._current_frames()) if thread != _thread.get_ident()]


def _stack_from(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def with_awaiting(frames: list[FrameType]) -> list[FrameType]:
    """Adds asyncio's main coroutine and those that it awaits, which leave the stack while other tasks run."""
    for index, frame in enumerate(frames):
        for name in _EVENT_LOOPS.get((frame.f_code.co_filename, frame.f_code.co_name), ()):
            awaiting = _awaiting(variable_of(frame, name))
            if awaiting:
                return frames if awaiting[0] in frames else [*frames[: index + 1], *awaiting, *frames[index + 1 :]]
    return frames


_is_running, _awaited_by = operator.attrgetter("cr_running"), operator.attrgetter("cr_await")


def _awaiting(work: Any) -> list[FrameType]:
    frames = []
    coroutine = work._coro if type(work).__module__ == "_asyncio" and hasattr(work, "_coro") else work
    while type(coroutine) is CoroutineType:
        frames.append(coroutine.cr_frame)
        # `cr_await` of one that is running can read past its stack, and crash. No thread runs between these C calls.
        coroutine = next(map(_awaited_by, itertools.filterfalse(_is_running, [coroutine])), None)
    return [frame for frame in frames if frame is not None]


def is_too_deep(stack: Sequence[FrameType]) -> bool:
    """Whether the calls that the probe would ask of that thread could pass the recursion limit."""
    return len(stack) > sys.getrecursionlimit() - ROOM_TO_WORK


def has_stack_room(levels: int) -> bool:
    """Whether this thread could make that many nested calls."""
    try:
        return levels <= 0 or has_stack_room(levels - 1)
    except RecursionError:
        return False


# ---- A function's variables ----
# Before Python 3.13, `f_locals` writes a copy of the variables to the frame. The copy keeps them alive, and under a
# profiler or a debugger Python writes it back over them. So they are read from the frame's own slots.

_HAS_LOCALS_PROXY = sys.version_info >= (3, 13)
_HAS_INNER_FRAME = sys.version_info >= (3, 11)
CellType = type((lambda value: lambda: value)(0).__closure__[0])  # type: ignore[index]


def _slots(frame: FrameType, kind: Any) -> tuple[Any, int]:
    """An array, and the index of the first variable in it. Indexing it is one C call, so it is safe in any thread."""
    if _HAS_INNER_FRAME:  # PyFrameObject.f_frame, then _PyInterpreterFrame.localsplus
        return ctypes.POINTER(kind).from_address(id(frame) + object.__basicsize__ + _WORD), 9
    return ctypes.cast(id(frame), ctypes.POINTER(kind)), FrameType.__basicsize__ // _WORD - 1  # f_localsplus


def _has_known_layout(first: object, second: object) -> bool:
    if sys.implementation.name != "cpython" or _WORD != 8:
        return False
    addresses, start = _slots(sys._getframe(), ctypes.c_size_t)
    return [addresses[start], addresses[start + 1]] == [id(first), id(second)]


CAN_READ_VARIABLES = _HAS_LOCALS_PROXY or _has_known_layout(object(), object())


def is_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & _OPTIMIZED)


def variables_of(frame: FrameType, only: str | None = None) -> dict[str, Any]:
    """A copy of a function's variables, or of just one."""
    if _HAS_LOCALS_PROXY:
        variables = frame.f_locals
        return dict(variables.items()) if only is None else {only: variables.get(only)}
    if not CAN_READ_VARIABLES:
        return {}
    code, found = frame.f_code, {}
    own_cells = [name for name in code.co_cellvars if not (_HAS_INNER_FRAME and name in code.co_varnames)]
    slots, start = _slots(frame, ctypes.py_object)
    for index, name in enumerate([*code.co_varnames, *own_cells, *code.co_freevars], start):
        if only is None or name == only:
            try:
                value = slots[index]
                is_cell = type(value) is CellType and (name in code.co_cellvars or name in code.co_freevars)
                found[name] = value.cell_contents if is_cell else value
            except ValueError:  # not assigned
                continue
    return found


def variable_of(frame: FrameType, name: str) -> Any:
    """What the name means in that frame, or None."""
    code = frame.f_code
    if is_function(frame) and (name in code.co_varnames or name in code.co_cellvars):
        return variables_of(frame, name).get(name)
    return dict.get(frame.f_globals, name)


# ---- Asking things of the main thread ----

# Only one call is pending at a time. If Python 3.11 is asked for a second while it makes the first, and then enters
# a traced function, such as a finalizer or a signal handler, it loops for ever at that function's start.

_pending: list[_Calls] = []  # Python keeps no reference to a pending call
_next_in_line: list[_Calls] = []


class _Calls:
    """Asking whether it is true makes the calls, from C. Unlike a ctypes callback, that lets exceptions through."""

    __bool__ = property(operator.methodcaller("take"))

    def __init__(self, calls: Sequence[Callable[[], object]], results: list[Any]) -> None:
        self.make = functools.partial(any, map(results.append, map(_call, calls)))
        once = [functools.partial(self.make)]
        self.take, self._until_over = once.pop, weakref.ref(once[0])  # it is freed as it returns or raises

    def request(self) -> bool:
        """False if another is in the way."""
        if any(each._until_over() is not None for each in _pending):
            return False
        if self._until_over() is not None:
            _pending[:] = [self]
            if _api.Py_AddPendingCall(_api.PyObject_IsTrue, ctypes.py_object(self)):
                _pending.clear()
        return True


def keep_pending_calls() -> None:
    """Before this module is unloaded: those that the main thread has yet to make must outlive it."""
    for calls in _pending:
        if calls._until_over() is not None:
            _api.Py_IncRef(ctypes.py_object(calls))


def call_in_main_thread(function: Callable[[], object]) -> None:
    """Soon, between two of its bytecodes. What the function raises is raised there."""

    def wait_for_turn() -> None:
        while not calls.request():
            time.sleep(0.005)
        _next_in_line.remove(calls)

    calls = _Calls([function], [])
    if not calls.request():
        _next_in_line.append(calls)
        _thread.start_new_thread(wait_for_turn, ())  # the hold that is in the way may be waiting for this thread


class Hold:
    """Keeps one of the program's threads waiting while the probe's thread works, for `seconds` at most.

    No Python code runs in the waiting thread, so a profiler, a debugger or torch.compile sees nothing, and signal
    handlers run as usual.
    """

    def __init__(self, seconds: float) -> None:
        self.arrived, self._released = _thread.allocate_lock(), _thread.allocate_lock()
        self.arrived.acquire()
        self._released.acquire()
        self._results: list[Any] = []
        wait = functools.partial(self._released.acquire, True, seconds)
        self._steps: list[Callable[[], object]] = [
            _thread.get_ident, sys.gettrace, contextvars.copy_context, self.arrived.release, wait,
        ]  # fmt: skip
        self._calls = _Calls(self._steps, self._results)
        self.wait = self._calls.make  # for a thread that is in the probe already

    def request(self) -> None:
        """Ask the main thread to wait when it next runs Python code. Does nothing while it has a request already."""
        if not _next_in_line:
            self._calls.request()

    @property
    def is_waiting(self) -> bool:
        return len(self._results) == 4

    @property
    def has_left(self) -> bool:
        return len(self._results) > 4

    @property
    def thread(self) -> int:
        return int(self._results[0])

    @property
    def tracer(self) -> object:
        return self._results[1]

    @property
    def context(self) -> contextvars.Context:
        context: contextvars.Context = self._results[2]
        return context

    def release(self, *then: Callable[[], object]) -> None:
        """The thread makes those calls as it leaves. If it has not arrived, it will pass straight through."""
        self._steps[:] = [*self._steps, *then] if self.is_waiting else []
        self._results.clear()
        if self._released.locked():
            self._released.release()


# ---- Warnings that the probe would cause ----
# The filters are edited in place: warnings.catch_warnings makes Python show once-only warnings again.

_EVERY_WARNING = ("ignore", None, Warning, re.compile("<leakrepro>"), 0)
_FORK_WARNING = ("ignore", re.compile(r"This process \(pid=\d+\) is multi-threaded"), DeprecationWarning, None, 0)
_filters: Any = warnings
WARNS_OF_FORKS = sys.version_info >= (3, 12)


@contextlib.contextmanager
def quiet_compiler() -> Iterator[str]:
    """Gives a file name whose syntax warnings are not shown."""
    _filters.filters.insert(0, _EVERY_WARNING)
    try:
        yield "<leakrepro>"
    finally:
        _remove_filter(_EVERY_WARNING)


def on_fork(before: Callable[[], None], in_child: Callable[[], None]) -> Callable[[], None]:
    """Gives a way to take them back. Python has none, so it is left with calls that do nothing and keep nothing."""
    calls = SimpleNamespace(before=before, in_child=in_child)
    first, second = (functools.partial(operator.methodcaller(name), calls) for name in ("before", "in_child"))
    os.register_at_fork(before=first, after_in_child=second)
    return functools.partial(vars(calls).update, before=int, in_child=int)


def hide_fork_warning() -> None:
    """Since 3.12 Python warns of a fork beside other threads. Call it if the only other one is the probe's."""
    _filters.filters.insert(0, _FORK_WARNING)


def show_fork_warning() -> None:
    _remove_filter(_FORK_WARNING)


def _remove_filter(entry: tuple[Any, ...]) -> None:
    while entry in _filters.filters:
        _filters.filters.remove(entry)


# ---- Threads, workers, and the exceptions that end them ----


_earlier_exception = 0  # its id


def uncaught_exception() -> BaseException | None:
    """The one that ended the main thread. For exit handlers."""
    error = getattr(sys, "last_value", None)
    return None if id(error) == _earlier_exception else error


def ignore_earlier_exception() -> None:
    """An interactive session goes on after one."""
    global _earlier_exception
    _earlier_exception = id(getattr(sys, "last_value", None))


def hook_threads(threading: Any, note: Callable[[], object], report: Callable[[], None]) -> None:
    """Calls `note` as each Thread is made, and `report` as the exception that ends one is being handled.

    threading.excepthook stays the program's own.
    """
    make = getattr(threading, "_make_invoke_excepthook", None)  # since 3.8
    if make is None:
        return

    def make_reporting() -> Callable[[Any], None]:
        invoke = make()

        def report_and_invoke(thread: Any) -> None:
            report()
            invoke(thread)

        report_and_invoke.note = note()  # type: ignore[attr-defined]
        return report_and_invoke

    threading._make_invoke_excepthook = make_reporting


def notes_on_threads(threading: Any) -> Iterator[tuple[Any, str]]:
    """For each running Thread, what `note` gave, and the name of its class."""
    for thread in list(getattr(threading, "_active", {}).values()):
        hook = object.__getattribute__(thread, "__dict__").get("_invoke_excepthook")
        yield getattr(hook, "note", None), type(thread).__name__


def is_multiprocessing_worker() -> bool:
    return getattr(sys.modules.get("multiprocessing.process"), "_parent_process", None) is not None  # since 3.8


def on_worker_failure(process_module: Any, report: Callable[[int], None]) -> None:
    """multiprocessing prints a worker's exception itself, so all that can be seen is the exit status."""
    bootstrap = process_module.BaseProcess._bootstrap

    @functools.wraps(bootstrap)
    def reporting(*arguments: Any, **keywords: Any) -> Any:
        status = bootstrap(*arguments, **keywords)
        if status:
            report(status)
        return status

    process_module.BaseProcess._bootstrap = reporting
