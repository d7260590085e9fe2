"""The session in one process of a watched command, from sitecustomize to the exit handlers."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
from typing import Any

from .. import witness
from ..interpreter.failure_hooks import uncaught_exception
from ..interpreter.pending_calls import call_in_main_thread
from ..interpreter.stacks import own_stack
from ..interpreter.unpatched import _thread
from ..notebook.kernel_options import add_kernel_options
from ..program import ipython
from ..program.failure import report_failure, report_uncaught
from ..readings.closing import ACTIONS
from ..steps.counter import Stopping
from ..steps.stopping import exit_after_waiting
from ..steps.tallies import iterator_addresses
from . import unclosed
from .observer import Observer


def start(job_path: str) -> None:
    with open(job_path, encoding="utf-8") as file:
        _Command(json.load(file))


class _Command:
    def __init__(self, job: dict[str, Any]) -> None:
        stopping = None if job["steps"] is None else Stopping(job["steps"], self._stop_loop, self._stop_server)
        self._observer = observer = Observer(job, self._describe_program, stopping)
        self._session, self.counter = observer.session, observer.counter
        self._reset()
        witness.start_if_asked(self.counter.hook_steps)
        report_uncaught(self._session.channel)
        add_kernel_options()
        # This is called after a notebook's last cell, while it still has its variables.
        observer.marker.finish = self._finish
        if unclosed.CAN_LOSE_DATA:
            atexit.register(unclosed.close_files_last)
        atexit.register(self._finish)  # The first handler to be registered runs last.
        os.register_at_fork(after_in_child=self._after_fork)
        self._session.start(self._poll, observer.requests.poll)

    def _reset(self) -> None:
        self._modules = 0  # This many modules were loaded when `_conclude_at_exit` was last registered.
        self._concluded = self._stopped = self._has_grown = self._finished = False

    def _after_fork(self) -> None:
        with contextlib.suppress(Exception):
            self._reset()
            self._observer.after_fork()

    def _poll(self) -> float:
        seconds = self.counter.poll()
        if self._modules and self._modules != len(sys.modules) and self.counter.has_stepped:
            self._observer.describe_new_modules()  # A job that is killed has no later chance to.
            self._get_ahead_of_exit_handlers()
        return seconds

    def _get_ahead_of_exit_handlers(self) -> None:
        """Register again after each import, so as to conclude before any library's exit handler runs.

        Such a handler can let go of what the library kept, which would then look like garbage.
        """
        self._modules = len(sys.modules)
        if not self._concluded:
            atexit.register(self._conclude_at_exit)  # The last handler to be registered runs first.

    def _describe_program(self) -> None:
        """Called as each piece of work begins, since at start-up sys.argv and __main__ are not yet the script's."""
        self._observer.describe_program(with_folders=not self._modules)
        self._get_ahead_of_exit_handlers()

    def _stop_loop(self) -> None:
        """End as after sys.exit(0), so that `finally` blocks and exit handlers run."""
        self._session.channel.send("stopping")
        if self._session.channel.is_broken:  # The job outlives leakrepro, and runs to its own end.
            self._session.stop()
            return
        self._stopped = True
        self._conclude(ACTIONS)  # This is done now, while the loop's variables are still in place.
        if _thread.get_ident() != self._session.main_thread:
            call_in_main_thread(exit_after_waiting)
        raise SystemExit(0)

    def _stop_server(self) -> None:
        """An exception would end only this request, so the supervisor asks the server to end."""
        self._stopped = True
        self._conclude(ACTIONS[:1])
        self._observer.requests.report()
        self._session.channel.send("stopping", needs_signal=True)

    def _conclude_at_exit(self) -> None:
        # Once a function has returned its model is garbage, and freeing that would say nothing of the leak.
        in_place = self.counter.has_stepped and not self.counter.runs_in_function
        if not self._concluded:
            self._conclude(ACTIONS[:1] if in_place and uncaught_exception() is None else ())

    def _conclude(self, actions: tuple[str, ...]) -> None:
        self._concluded = self.counter.has_ended = True
        session = self._session
        with contextlib.suppress(Exception):
            if session.channel.is_broken:
                session.stop()
            session.take_last_snapshot()
            self._has_grown = bool(actions) and session.is_active and session.growth.has_grown()
            session.stop()
            if self._has_grown:
                session.measure_releases(actions, still_to_run="anything", in_use=iterator_addresses(own_stack()))

    def _finish(self) -> None:
        if self._finished:
            return
        self._finished = True
        session, error = self._session, uncaught_exception()
        with contextlib.suppress(Exception):
            self._observer.cells.finish()
        with contextlib.suppress(Exception):
            self._conclude_at_exit()
            self._describe_program()
            self._observer.send_totals(ended_well=not self._stopped and error is None)
            # IPython caught its last exception, and the kernel is still at work.
            if ipython.running_shell() is not None:
                return
            if error is not None:
                report_failure(session.channel, error)
            elif self._has_grown and not self._stopped:
                session.measure_releases(ACTIONS[1:], still_to_run="finalizers")
        session.channel.flush()
