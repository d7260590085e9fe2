"""Tell the supervisor when /dev/shm has no room for a request.

It cannot see that from outside: a refused request takes no space, and a DataLoader may only print the error and hang.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from typing import Any, Callable

from ..channel import Channel
from ..interpreter.frames import variable_of
from ..interpreter.imports import when_imported
from ..interpreter.stacks import own_stack
from ..interpreter.unpatched import posix
from .files import origin_of

_NO_SPACE = "No space left on device"


def report_refusals(channel: Channel) -> None:
    """Only code that handles errors is wrapped, and the making of a SharedMemory."""

    def set_up(name: str, hook: Callable[[Any, Channel], None], module: Any) -> None:
        with contextlib.suppress(AttributeError):  # Another release may lack it, and its import must not fail.
            hook(getattr(module, name), channel)

    when_imported("torch._utils", functools.partial(set_up, "ExceptionWrapper", _hook_worker_errors))
    when_imported("multiprocessing.queues", functools.partial(set_up, "Queue", _hook_feeder_errors))
    when_imported("multiprocessing.shared_memory", functools.partial(set_up, "SharedMemory", _hook_segments))


def _hook_worker_errors(wrapper: Any, channel: Channel) -> None:
    """A DataLoader's worker sends its error to the main process as text, which lacks the size."""
    initialize = wrapper.__init__

    @functools.wraps(initialize)
    def reporting(*arguments: Any, **keywords: Any) -> None:
        _report_tensor(channel, sys.exc_info()[1], "raised")
        initialize(*arguments, **keywords)

    wrapper.__init__ = reporting


def _hook_feeder_errors(queue: Any, channel: Channel) -> None:
    """A queue's thread drops what it cannot send, and whoever waits for that waits for ever."""
    handle = queue._on_queue_feeder_error

    @functools.wraps(handle)
    def reporting(error: BaseException, item: object) -> None:
        _report_tensor(channel, error, "dropped")
        handle(error, item)

    queue._on_queue_feeder_error = staticmethod(reporting)


def _hook_segments(segment: Any, channel: Channel) -> None:
    """A segment of any size can be made. Writing to more of it than fits is a bus error."""
    initialize = segment.__init__

    @functools.wraps(initialize)
    def checking(self: Any, *arguments: Any, **keywords: Any) -> None:
        initialize(self, *arguments, **keywords)
        with contextlib.suppress(Exception):
            space, written = posix.fstatvfs(self._fd), posix.fstat(self._fd).st_blocks * 512
            if space.f_blocks and self.size - written > space.f_bavail * space.f_frsize:
                channel.send("shm-refused", how="promised", size=self.size, at=origin_of(own_stack()).as_fields()["at"])

    segment.__init__ = checking


def _report_tensor(channel: Channel, error: BaseException | None, how: str) -> None:
    with contextlib.suppress(Exception):
        if not isinstance(error, RuntimeError) or _NO_SPACE not in str(error) or "/torch_" not in str(error):
            return
        size = None
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_name == "_new_shared":  # The innermost call has it in bytes.
                size = variable_of(frame, "size")
            elif frame.f_code.co_name == "reduce_storage":
                size = variable_of(frame, "storage").nbytes()
        stack, worker = own_stack(), sys.modules["torch.utils.data"].get_worker_info()
        loader = {"workers": int(worker.num_workers)} if worker else {}
        for frame in stack:  # A forked worker still has the frames that started it.
            if frame.f_code.co_name == "__init__" and frame.f_code.co_filename.endswith("/data/dataloader.py"):
                loader["prefetch_factor"] = int(variable_of(frame, "self")._prefetch_factor)
        channel.send("shm-refused", how=how, size=size, at=origin_of(stack).as_fields()["at"], **loader)
