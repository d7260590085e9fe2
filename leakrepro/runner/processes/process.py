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
from leakrepro.runner.linux import guardian
from leakrepro.runner.processes.signals import in_main_thread


class Exit(msgspec.Struct):
    """All null if nobody saw the workload end."""

    exit_code: int | None = None
    peak: int | None = None
    pid: int | None = None
    cpu_seconds: float | None = None  # with those of the children that it waited for
    error: str | None = None  # why the command could not start


class Process(Protocol):
    root_pid: int
    root_is_member: bool
    is_foreground: bool  # it gets this process's signals, and outlives anything that goes wrong here

    def running(self) -> bool: ...

    def wait(self, seconds: float) -> None:
        """For that long, or less if it ends."""

    def ask_to_end(self) -> None:
        """Send its first process SIGTERM, as a service manager would."""

    def end(self, at_once: bool) -> None:
        """Begin to end all its processes. `at_once` kills the first one, and still asks the others."""

    def finish(self, known: Iterable[psutil.Process], must_kill: Callable[[], bool]) -> Exit:
        """Wait for the processes that are being ended. They are killed if `must_kill` says so meanwhile."""


class GuardedProcess:
    """With a log it is an experiment, apart from the terminal. Without one it is the user's job, on our streams."""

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
        patience: float = 0,
    ) -> None:
        """`patience` is how long an experiment's other processes may go on after it, before they are asked to end."""
        self.is_foreground = log is None
        control, self._control = os.pipe()
        self._report, report = os.pipe()
        for descriptor in (control, report):
            os.set_inheritable(descriptor, True)
        arguments = [str(control), str(report), str(scratch), guardian.JOB if self.is_foreground else str(patience)]
        try:
            self._guardian = subprocess.Popen(
                [sys.executable, "-I", "-S", guardian.__file__, *arguments, *command],
                env=environment,
                cwd=cwd,
                stdin=None if self.is_foreground else subprocess.DEVNULL,
                stdout=log or stdout,
                stderr=log,
                close_fds=False,  # those that the shell opened are the command's
                start_new_session=not self.is_foreground,
            )
        finally:
            os.close(control)
            os.close(report)
        self.root_pid = self._guardian.pid
        self._closing = select.poll()
        self._closing.register(self._report, select.POLLHUP)
        self._earlier_wakeup: int | None = None
        self._ignored: set[signal.Signals] = set()

    def pass_signals_on(self, caught_already: Iterable[int]) -> None:
        """Python writes the number of each signal that it catches to its wakeup pipe, however busy it is."""
        if in_main_thread():
            os.set_blocking(self._control, False)
            earlier = list(caught_already)
            self._earlier_wakeup = signal.set_wakeup_fd(self._control, warn_on_full_buffer=False)
            self._tell(*earlier)
            # The job has inherited these as ignored, as under nohup. But it may set a handler for one.
            ignored = {number for number in guardian.PASSED_SIGNALS if signal.getsignal(number) == signal.SIG_IGN}
            self._ignored = ignored - {signal.SIGPIPE, signal.SIGXFSZ}  # Python ignores these two by itself.
            for number in self._ignored:
                signal.signal(number, lambda *_: None)

    def running(self) -> bool:
        return not self._closing.poll(0)

    def wait(self, seconds: float) -> None:
        self._closing.poll(seconds * 1000)

    def ask_to_end(self) -> None:
        self._tell(guardian.ASK_WORKLOAD)

    def end(self, at_once: bool) -> None:
        if at_once:
            self._tell(guardian.KILL_WORKLOAD)
        self._tell(guardian.END_ALL)

    def _tell(self, *orders: int) -> None:
        with contextlib.suppress(BrokenPipeError, BlockingIOError):
            os.write(self._control, bytes(orders))

    def finish(self, known: Iterable[psutil.Process], must_kill: Callable[[], bool]) -> Exit:
        if self._earlier_wakeup is not None:
            signal.set_wakeup_fd(self._earlier_wakeup)
        for number in self._ignored:
            signal.signal(number, signal.SIG_IGN)
        while self._guardian.poll() is None:
            if must_kill():
                self._tell(guardian.KILL_ALL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._guardian.wait(guardian.POLL_SECONDS)
        if self._guardian.returncode != 0 and not self.is_foreground:  # it was killed itself
            kill(known)
        os.close(self._control)
        with open(self._report, "rb") as report:
            return msgspec.json.decode(report.read() or b"{}", type=Exit)


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


class AttachedProcess:
    """Someone else's job. It is only ever read."""

    root_is_member = True
    is_foreground = False  # a signal ends the watching, and never reaches the job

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

    def ask_to_end(self) -> None:
        """It is not leakrepro's to end."""

    def end(self, at_once: bool) -> None:
        """It is not leakrepro's to end."""

    def finish(self, known: Iterable[psutil.Process], must_kill: Callable[[], bool]) -> Exit:
        return Exit()
