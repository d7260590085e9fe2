"""Tell the supervisor of an exception that nothing caught, and tell the program's exceptions from the probe's."""

from __future__ import annotations

import contextlib
import itertools
import signal
import sys
import traceback

from ..channel import Channel, plain_text
from ..interpreter.failure_hooks import hook_threads, on_worker_failure
from ..interpreter.imports import when_imported
from .files import is_probe_file, is_user_file
from .shm import report_refusals
from .threads import note_origin

_LONGEST_MESSAGE = 2000
_MOST_THREAD_FAILURES = 3


def report_failure(channel: Channel, error: BaseException, loading: bool = False, in_thread: bool = False) -> None:
    trace = error.__traceback__
    while trace and is_probe_file(trace.tb_frame.f_code.co_filename):
        trace = trace.tb_next
    message, half = str(error), _LONGEST_MESSAGE // 2
    if len(message) > _LONGEST_MESSAGE:  # A message that quotes a worker's traceback has the cause at its end.
        message = f"{message[: half - 5]}\n...\n{message[-half:]}"
    channel.send(
        "failed",
        types=[kind.__name__ for kind in type(error).__mro__],
        message=plain_text(message, _LONGEST_MESSAGE),
        traceback=plain_text("".join(traceback.format_exception(type(error), error, trace)), 16000),
        missing_module=error.name if isinstance(error, ModuleNotFoundError) else None,
        loading=loading,
        in_thread=in_thread,
    )


def report_uncaught(channel: Channel) -> None:
    """From now on, report the exceptions that end other threads, and multiprocessing's workers that fail."""
    count = itertools.count()

    def report_thread() -> None:
        error = sys.exc_info()[1]
        if isinstance(error, Exception) and next(count) < _MOST_THREAD_FAILURES:
            with contextlib.suppress(Exception):
                report_failure(channel, error, in_thread=True)

    def report_worker(status: int) -> None:
        with contextlib.suppress(Exception):
            channel.send("worker-failed", status=int(status))

    when_imported("threading", lambda module: hook_threads(module, note_origin, report_thread))
    when_imported("multiprocessing.process", lambda module: on_worker_failure(module, report_worker))
    report_refusals(channel)


def is_program_exception(error: BaseException) -> bool:
    """Whether it came from the program's code. A signal handler can run, and raise, in the middle of the probe's."""
    handlers = [signal.getsignal(number) for number in range(1, signal.NSIG)]
    codes = [getattr(handler, "__code__", None) for handler in handlers]
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(is_user_file(frame.f_code.co_filename) or frame.f_code in codes for frame in frames)
