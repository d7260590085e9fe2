"""The supervisor's hold on the workload's processes."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Protocol

import msgspec
import psutil

from leakrepro.errors import BadInputError

GUARDIAN = Path(__file__).with_name("guardian.py")
# For a command's helpers, such as uploaders, to finish after it has ended.
LINGER_SECONDS = 3


class Exit(msgspec.Struct):
    """All null if nobody saw the workload end."""

    exit_code: int | None = None
    peak: int | None = None
    error: str | None = None  # why the command could not start


class Process(Protocol):
    root_pid: int
    root_is_member: bool

    def running(self) -> bool: ...

    def wait(self, seconds: float) -> None:
        """For that long, or less if it ends."""

    def forward(self, number: int) -> bool:
        """Pass a signal on. False if the workload does not take signals, so the run should end."""

    def ask_to_end(self) -> None:
        """As a service manager would."""

    def stop(self, known: Iterable[psutil.Process]) -> Exit: ...


class GuardedProcess:
    """With a log, it runs apart from the terminal. Without one, it gets this process's streams and signals."""

    root_is_member = False

    def __init__(
        self,
        command: list[str],
        environment: dict[str, str],
        scratch: Path,
        log: IO[bytes] | None,
        *,
        stdout: int | None = None,
        cwd: Path | None = None,
    ) -> None:
        self._foreground = log is None
        control, self._control = os.pipe()
        self._report, report = os.pipe()
        for descriptor in (control, report):
            os.set_inheritable(descriptor, True)
        linger = LINGER_SECONDS if self._foreground else 0
        try:
            self._guardian = subprocess.Popen(
                [sys.executable, "-I", "-S", GUARDIAN, str(control), str(report), scratch, str(linger), *command],
                env=environment,
                cwd=cwd,
                stdin=None if self._foreground else subprocess.DEVNULL,
                stdout=log or stdout,
                stderr=log,
                close_fds=False,  # those that the shell opened are the command's
                start_new_session=not self._foreground,
            )
        finally:
            os.close(control)
            os.close(report)
        self.root_pid = self._guardian.pid

    def running(self) -> bool:
        return self._guardian.poll() is None

    def wait(self, seconds: float) -> None:
        ending = select.poll()
        ending.register(self._report, select.POLLHUP)  # the guardian has the other end
        ending.poll(seconds * 1000)

    def forward(self, number: int) -> bool:
        if self._foreground:
            self._tell(number)
        return self._foreground

    def ask_to_end(self) -> None:
        self._tell(signal.SIGTERM)

    def _tell(self, order: int) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._control, bytes([order]))

    def stop(self, known: Iterable[psutil.Process]) -> Exit:
        """Kill whatever is left, and wait until it is gone."""
        self._tell(0)
        if self._guardian.wait() != 0:  # it was killed itself
            for process in known:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        os.close(self._control)
        with open(self._report, "rb") as report:
            return msgspec.json.decode(report.read() or b"{}", type=Exit)


class AttachedProcess:
    """Someone else's job. It is only ever read."""

    root_is_member = True

    def __init__(self, pid: int, option: str = "--pid") -> None:
        """`option` is what errors call the number."""
        try:
            self._process = psutil.Process(pid)
            self.argv = self._process.cmdline()
        except (psutil.NoSuchProcess, OverflowError) as error:
            raise BadInputError(f"{option}: there is no process {pid}. Find the job's with `ps`.") from error
        except psutil.AccessDenied as error:
            raise BadInputError(f"{option}: process {pid} is not yours to read. Run this as its owner.") from error
        if not self.argv:
            raise BadInputError(f"{option}: process {pid} has ended, or is part of the kernel. Check the number.")
        self.root_pid, self.cwd = pid, ""
        with contextlib.suppress(psutil.Error):
            self.cwd = self._process.cwd()
        self.has_left: Callable[[], bool] = bool  # whether a probe that was inside it has

    def running(self) -> bool:
        try:
            return not self.has_left() and self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)

    def forward(self, number: int) -> bool:
        return False

    def ask_to_end(self) -> None:
        """It is not leakrepro's to end."""

    def stop(self, known: Iterable[psutil.Process]) -> Exit:
        return Exit()
