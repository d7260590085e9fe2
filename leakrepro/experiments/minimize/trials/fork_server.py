"""Start and control guests/forkserver.py, the warm process that trials are forked from."""

import contextlib
import json
import os
import select
import socket
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from leakrepro.experiments.altered.scratch import Scratch
from leakrepro.runner.processes.process import Exit, GuardedProcess, kill
from leakrepro.runner.sandbox import open_sandbox

FORK_SERVER = Path(__file__).parents[1] / "guests" / "forkserver.py"
GRACE_SECONDS = 2  # This is enough to clean up, since a trial has nothing worth saving.


class ForkServer:
    """The server's process. To the supervisor it also stands for the trial that is running."""

    root_is_member = False
    is_foreground = False

    def __init__(self, python: str, scratch: Scratch, cwd: Path, variables: dict[str, str]) -> None:
        self._socket, theirs = socket.socketpair()
        theirs.set_inheritable(True)
        self._cleanup = contextlib.ExitStack()
        self._sandbox = self._cleanup.enter_context(open_sandbox(scratch.rules))
        argv = [python, str(FORK_SERVER), str(theirs.fileno())]
        command, variables = self._sandbox.wrap(argv, scratch.place(cwd), variables)
        with theirs, open(os.devnull, "wb") as log:
            self._guard = GuardedProcess(command, variables, scratch.root, log, cwd=scratch.root)
        self._status: int | None = None
        self.root_pid, self.is_alive = self._guard.root_pid, True
        self.request(modules=[], variables={})
        self.wait(60)
        started = psutil.Process(self._guard.root_pid).children() if not self.running() else []
        self.is_alive = self.is_alive and bool(started)
        self.root_pid = started[0].pid if started else self.root_pid
        self.note_files()

    def note_files(self) -> None:
        """Accept what has been written so far. The libraries wrote it as they were imported, so it may stay."""
        self._changes = self._sandbox.changes()

    @property
    def is_clean(self) -> bool:
        """False once a trial has written outside the copy of the project, which the next one must not see."""
        return self._sandbox.changes() == self._changes

    def request(self, **fields: object) -> None:
        self._status = None
        with contextlib.suppress(OSError):  # The server has died, which `wait` will find.
            self._socket.sendall(json.dumps(fields).encode() + b"\n")

    def running(self) -> bool:
        return self.is_alive and self._status is None

    def wait(self, seconds: float) -> None:
        if self.running() and select.select([self._socket], [], [], seconds)[0]:
            try:
                self._status = int(self._socket.recv(64))
            except (OSError, ValueError):
                self.is_alive = False

    def ask_to_end(self) -> None:
        for process in self._trial_processes():
            with contextlib.suppress(psutil.Error):
                process.terminate()

    def end(self, at_once: bool) -> None:
        """Do nothing. `finish` ends the trial, since no process may outlast its trial, however that ended."""

    def finish(self, known: Iterable[psutil.Process], must_kill: Callable[[], bool]) -> Exit:
        began = time.monotonic()
        self.ask_to_end()
        while time.monotonic() < began + 5 * GRACE_SECONDS:
            left = self._trial_processes()
            if not left and not self.running():
                break
            if must_kill() or time.monotonic() > began + GRACE_SECONDS:
                kill(left)
            time.sleep(0.01)
            self.wait(0)
        self.is_alive = self.is_alive and not self.running()
        return Exit(exit_code=self._status)

    def _trial_processes(self) -> list[psutil.Process]:
        """The trial's processes that are still alive."""
        found = []
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(self.root_pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if process.status() != psutil.STATUS_ZOMBIE:
                        found.append(process)
        return found

    def close(self) -> None:
        self._socket.close()
        self._guard.end(at_once=True)
        self._guard.finish([], must_kill=lambda: False)
        self._cleanup.close()
