"""A session in a program that is already running, and that goes on afterwards: for `attach`, and for `measure()`."""

from __future__ import annotations

import contextlib
import json
import os
import sys

from .. import linux
from ..interpreter import patches
from ..interpreter.collector import note_thresholds
from ..interpreter.failure_hooks import ignore_earlier_exception
from ..interpreter.pending_calls import keep_pending_calls
from ..interpreter.stacks import find_main_thread, own_stack, stack_of
from ..interpreter.unpatched import _thread, posix
from ..program.failure import report_failure
from ..session import Session, running_sessions
from .observer import MARKER, Observer

KEEP_ALIVE_SECONDS = 0.1  # This is how often to check that the supervisor is still there.


class AttachedSession:
    """The supervisor holds a *keep-alive* pipe open for reading.

    The session ends by itself as soon as that pipe has no reader, so it also ends if the supervisor is killed.
    """

    def __init__(self, job_path: str, main_thread: int, by_program: bool) -> None:
        """`by_program` is true for measure(), which counts only the loops that the program enters from then on."""
        with open(job_path, encoding="utf-8") as file:
            self._job = json.load(file)
        self._patches, self._pid = patches.Patches(), posix.getpid()
        self._observer: Observer | None = None
        self._has_sent_folders = False
        try:
            with patches.recording(self._patches):
                self._start(main_thread, by_program)
        except BaseException:
            if self._observer:
                self._observer.session.stop()
                self._observer.session.close()
            self._patches.undo()
            raise

    def _start(self, main_thread: int, by_program: bool) -> None:
        self._observer = observer = Observer(
            {**self._job, "main_thread": main_thread}, self._describe_program, stopping=None
        )
        ignore_earlier_exception()
        if by_program:
            observer.counter.ignore_loops_in(own_stack())
        else:
            observer.counter.count_from_now(stack_of(main_thread))
        self._describe_program()
        observer.session.on_end = self._clean_up
        observer.cells.join(is_between_statements=by_program)
        observer.session.start(observer.counter.poll, observer.requests.poll, self._check_supervisor)

    def _describe_program(self) -> None:
        if self._observer:
            self._observer.describe_program(with_folders=not self._has_sent_folders)
            self._has_sent_folders = True

    def _check_supervisor(self) -> float:
        if self._observer and not linux.has_reader(self._job["keep_alive"]):
            self._observer.send_totals(ended_well=False)
            self._observer.session.stop()
        return KEEP_ALIVE_SECONDS

    def leave(self, error: BaseException | None) -> None:
        """End the session, in the thread that began it. `error` is the exception that ends the measured code."""
        observer = self._observer
        if observer is None:
            return
        session = observer.session
        try:
            with contextlib.suppress(Exception):
                observer.counter.has_ended = True
                session.take_last_snapshot()
                _conclude(observer, session, error)
        finally:
            session.stop_and_wait()

    def _clean_up(self) -> None:
        """Undo the patches and unload. This runs as the probe's thread ends, or in a forked child."""
        observer, self._observer = self._observer, None
        self._patches.undo()
        if not running_sessions():
            sys.modules.pop(MARKER, None)
        if observer is None:
            return
        if posix.getpid() == self._pid:
            self._remove_abandoned_folder()
        _unload()
        if posix.getpid() == self._pid:
            observer.session.channel.send("finished")
        observer.session.close()

    def _remove_abandoned_folder(self) -> None:
        """Clean up after a killed supervisor. One that ends normally deletes the keep-alive pipe before closing it."""
        keep_alive = self._job["keep_alive"]
        if os.path.exists(keep_alive) and not linux.has_reader(keep_alive):
            folder = os.path.dirname(keep_alive)
            with contextlib.suppress(OSError):
                for name in os.listdir(folder):
                    os.unlink(os.path.join(folder, name))
                os.rmdir(folder)


def _conclude(observer: Observer, session: Session, error: BaseException | None) -> None:
    observer.describe_program(with_folders=False)
    observer.cells.finish()
    observer.send_totals(ended_well=error is None)
    if error is not None and not isinstance(error, (SystemExit, GeneratorExit)):
        report_failure(session.channel, error)
    # The program goes on, so its caches stay. A function's model is garbage by now, which would explain nothing.
    elif observer.counter.has_stepped and not observer.counter.runs_in_function and session.growth.has_grown():
        session.measure_releases(("gc",), still_to_run="anything")


def begin_here(job_path: str) -> AttachedSession:
    return AttachedSession(job_path, _thread.get_ident(), by_program=True)


def attach(job_path: str, thresholds: tuple[int, ...]) -> None:
    """The loader calls this in its own thread, with the collector paused. `thresholds` are the job's own."""
    note_thresholds(*thresholds)
    try:
        AttachedSession(job_path, find_main_thread(), by_program=False)
    except BaseException:
        _unload()
        raise


def _unload() -> None:
    """Remove the probe from sys.modules, if it was loaded for `attach` and no session uses it any more."""
    package = __name__.partition(".")[0]
    if getattr(sys.modules.get(package), "is_temporary", False) and not running_sessions():
        keep_pending_calls()
        for name in [name for name in list(sys.modules) if name.partition(".")[0] == package]:
            del sys.modules[name]
