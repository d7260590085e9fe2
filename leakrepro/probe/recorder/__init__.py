"""Load and drive the native recorder, whose source is in recorder/. The supervisor reads its table from outside."""

from __future__ import annotations

import ctypes
import errno
import os
import sys
from typing import Any, Callable, NamedTuple

from ..channel import Channel
from ..linux import Descriptor
from ..program import files
from .layouts import own_layout

LIBRARY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "native.abi3.so")
_NOT_BUILT = "leakrepro was installed without a C compiler. Install gcc, and then install leakrepro again"


class Levels(NamedTuple):
    resident: int  # This is an estimate of all that has been allocated, is resident, and is not freed.
    exact: int  # This is the true size of malloc's blocks of 32 KiB or more, and of the samples among the rest.


class Trough:
    """The lowest levels that the program has had since `restart`. The recorder also sees those between two polls."""

    def __init__(self) -> None:
        self.lowest = self.latest = Levels(0, 0)

    def restart(self) -> None:
        self.lowest = self.latest


# A process has one recorder, which nested sessions share.
_native: Any = None
_table: Descriptor | None = None
_has_stacks = False
_users: list[Recorder] = []


def _start(with_moments: bool = False) -> None:
    global _native, _table, _has_stacks
    if not os.path.exists(LIBRARY):
        raise OSError(_NOT_BUILT)
    _native = _native or ctypes.PyDLL(LIBRARY)
    _native.recorder_tick.restype = _native.recorder_try_layout.restype = ctypes.c_bool
    _native.recorder_exact_bytes.restype = _native.recorder_take_excess.restype = ctypes.c_int64
    descriptor = _native.recorder_start(with_moments)
    if descriptor == -errno.EBUSY:
        raise OSError("the recorder is in use. Use only one of `leakrepro watch` and `pytest --leakrepro` at a time")
    if descriptor < 0:
        raise OSError(f"the recorder could not start ({os.strerror(-descriptor)})")
    _table, _has_stacks = Descriptor(descriptor), _try_layout()


def _try_layout() -> bool:
    """Give the recorder this release's layout, with the lines and name lengths that it must find on this stack."""
    layout, caller = own_layout(), sys._getframe(1)
    if layout is None:
        return False
    offsets, attempt = (ctypes.c_int32 * len(layout))(*layout), _native.recorder_try_layout
    known, own = ctypes.c_uint32 * 4, len("_try_layout")
    # The line number is read on the same line as the call, so keep them on one line.
    return bool(attempt(offsets, known(sys._getframe().f_lineno, own, caller.f_lineno, len(caller.f_code.co_name)), 2))


def _stop() -> None:
    global _table
    table, _table = _table, None
    if table:
        _native.recorder_stop()
        table.close()


def tested_library() -> Any:
    """Return the C library if it is known to read this Python's frames rightly, and None if not."""
    return _native if _has_stacks else None


def start_alone() -> tuple[Any, bool]:
    """Start it for a reader in this process, who must stop it. Return the library, and whether it can read stacks."""
    global _table
    _start()
    table, _table = _table, None
    if table:
        table.close()
    return _native, _has_stacks


def print_object_statistics(print_to: Any, stream: ctypes.c_void_p) -> None:
    """Call Python's `print_to` with the recorder's hook taken out, since it prints nothing while there is one."""
    if _native:
        _native.recorder_print_objects(print_to, stream)
    else:
        print_to(stream)


class Recorder:
    """One session's use of the recorder. While `is_on` is false, it records and reports nothing."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._troughs: list[Trough] = []
        self.count_large: Callable[[], int] = int  # This returns the current `Levels.exact`, and runs no Python.
        self.is_on = False
        self.with_moments = False  # It also measures each part of the step, which takes time.

    def start(self) -> None:
        whose = {"folders": files.FOLDERS, "scenarios": sorted(files.scenarios), "mine": files.mine()}
        try:
            if _table is None:
                _start(self.with_moments)
        except OSError as error:
            self._channel.send("recording", problem=f"Allocations were not recorded: {error}.", **whose)
            return
        _users.append(self)
        self.is_on, self.count_large = True, _native.recorder_exact_bytes
        unknown = "Allocations have no stacks, since the recorder does not know this build of Python."
        self._channel.send(
            "recording",
            descriptor=_table and _table.number,
            problem=None if _has_stacks else unknown,
            **whose,
        )

    def stop(self) -> None:
        """Any thread may call this."""
        self.is_on = False
        _users[:] = [user for user in _users if user is not self]
        if not _users:
            _stop()

    def after_fork(self) -> None:
        """The child has none of its parent's samples, and records nothing until it is started again."""
        for user in list(_users):
            user.stop()
        for trough in self._troughs:
            trough.lowest = trough.latest = Levels(0, 0)

    def ignore_this_thread(self) -> None:
        if _native:
            _native.recorder_ignore_thread()

    def tick(self) -> None:
        """Mark a point on each stack's curve."""
        if self.is_on and not _native.recorder_tick():
            self.stop()
            self._channel.send("warning", message="The recorder stopped early, since a thread never left it.")

    def take_excess(self) -> int:
        """Return how far `Levels.exact` has been above its present value since the last call."""
        return int(_native.recorder_take_excess()) if self.is_on else 0

    def new_trough(self) -> Trough:
        self._troughs.append(Trough())
        return self._troughs[-1]

    def update_troughs(self) -> None:
        """Bring the troughs of every session up to date."""
        if not self.is_on:
            return
        levels = (ctypes.c_int64 * 4)()
        _native.recorder_take_levels(levels)
        resident, lowest_resident, exact, lowest_exact = levels
        for trough in (trough for user in _users for trough in user._troughs):
            trough.latest = Levels(resident, exact)
            trough.lowest = Levels(min(trough.lowest.resident, lowest_resident), min(trough.lowest.exact, lowest_exact))
