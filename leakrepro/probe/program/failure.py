"""Tell the supervisor of an exception that nothing caught, and tell the program's exceptions from the probe's."""

from __future__ import annotations

import contextlib
import itertools
import opcode
import signal
import sys
import traceback
from types import FrameType
from typing import Any

from ..channel import Channel, plain_text
from ..interpreter.failure_hooks import hook_threads, on_worker_failure
from ..interpreter.imports import when_imported
from .files import is_probe_file, is_user_file
from .shm import report_refusals
from .threads import note_origin

_LONGEST_MESSAGE = 4000
_MOST_CAUSES = 8
_HAS_VARARGS = 4  # inspect.CO_VARARGS
_RAISE = bytes([opcode.opmap["RAISE_VARARGS"]])
_MOST_THREAD_FAILURES = 3


def report_failure(channel: Channel, error: BaseException, loading: bool = False, in_thread: bool = False) -> None:
    trace = error.__traceback__
    while trace and is_probe_file(trace.tb_frame.f_code.co_filename):
        trace = trace.tb_next
    channel.send(
        "failed",
        **_describe(error),
        causes=[_describe(cause) for cause in _causes_of(error)],
        traceback=plain_text("".join(traceback.format_exception(type(error), error, trace)), 16000),
        missing_module=error.name if isinstance(error, ModuleNotFoundError) else None,
        loading=loading,
        in_thread=in_thread,
    )


def _describe(error: BaseException) -> dict[str, Any]:
    try:
        message = str(error)
    except Exception:  # The class is the program's, and its __str__ may be broken.
        message = ""
    half = _LONGEST_MESSAGE // 2
    if len(message) > _LONGEST_MESSAGE:  # A message that quotes a worker's traceback has the cause at its end.
        message = f"{message[: half - 5]}\n...\n{message[-half:]}"
    innermost = traceback.extract_tb(error.__traceback__, limit=-1)
    return {
        "types": [kind.__name__ for kind in type(error).__mro__],
        "modules": [str(kind.__module__) for kind in type(error).__mro__],
        "message": plain_text(message, _LONGEST_MESSAGE),
        "origin": plain_text("".join(f"{frame.filename} {frame.line}" for frame in innermost), _LONGEST_MESSAGE),
    }


def _causes_of(error: BaseException) -> list[BaseException]:
    """Return the exceptions that this one stands for, the nearest first."""
    found = [error]
    for outer in found:
        is_group = any(kind.__name__ == "BaseExceptionGroup" for kind in type(outer).__mro__)
        inner = [outer.__cause__, _replaced_by(outer), *(getattr(outer, "exceptions", ()) if is_group else ())]
        for cause in inner:
            if cause is not None and len(found) <= _MOST_CAUSES and all(cause is not other for other in found):
                found.append(cause)
    return found[1:]


def _replaced_by(error: BaseException) -> BaseException | None:
    """Return the exception whose handler raised this one with its own `raise`.

    Any other error in a handler is a new fault, as when a program recovers from the first and later fails.
    """
    handled, raised_at = error.__context__, error.__traceback__
    if handled is None or handled.__traceback__ is None or raised_at is None:
        return None
    while raised_at.tb_next:
        raised_at = raised_at.tb_next
    frame = raised_at.tb_frame
    is_raise = frame.f_code.co_code[raised_at.tb_lasti : raised_at.tb_lasti + 1] == _RAISE
    return handled if is_raise and frame is handled.__traceback__.tb_frame else None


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


def is_from_signal_handler(error: BaseException) -> bool:
    """A narrower test, for calls into functions that the program may have replaced with its own.

    A handler may have removed itself by now, so it is known by the frame that Python passes to it.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        if is_probe_file(code.co_filename):
            continue
        count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & _HAS_VARARGS)
        arguments = list(map(frame.f_locals.get, code.co_varnames[:count]))
        arguments += [inner for argument in arguments if type(argument) is tuple for inner in argument]
        if any(type(argument) is FrameType and argument is frame.f_back for argument in arguments):
            return True
    return False
