"""The two kinds of process that the supervisor follows: one that it started, and one that was running already."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Protocol

import msgspec
import psutil

from leakrepro.errors import BadInputError
from leakrepro.runner import linux
from leakrepro.runner.processes.signals import in_main_thread

POLL_SECONDS = 0.02


class Exit(msgspec.Struct):
    """How the workload ended, as its guardian reports it. Every field is null if nobody saw the end."""

    exit_code: int | None = None
    peak: int | None = None
    pid: int | None = None
    cpu_seconds: float | None = None  # This includes the children that it waited for.
    error: str | None = None  # why the command could not start


class Process(Protocol):
    root_pid: int
    root_is_member: bool  # False if the root is leakrepro's guardian, whose memory does not count
    is_foreground: bool  # It is the user's job: it gets our signals, and outlives anything that goes wrong here.

    def running(self) -> bool: ...

    def wait(self, seconds: float) -> None:
        """Wait for that long, or until the workload ends."""

    def ask_to_end(self) -> None:
        """Send its first process SIGTERM, as a service manager would."""

    def end(self, at_once: bool) -> None:
        """Begin to end all its processes. `at_once` kills the first one, and sends the others SIGTERM."""

    def finish(self, known: Iterable[psutil.Process], must_kill: Callable[[], bool]) -> Exit:
        """Wait for the processes that are being ended. They are killed if `must_kill` says so meanwhile."""


class GuardedProcess:
    """A workload that runs below a guardian process.

    With a `log` it is an experiment, and is cut off from the terminal. Without one it is the user's job, and has our
    standard streams.
    """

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
        linger: float = 0,
    ) -> None:
        """`linger` is how long an experiment's other processes may go on after it, before they are asked to end."""
        self.is_foreground = log is None
        control, self._control = os.pipe()
        self._report, report = os.pipe()
        for descriptor in (control, report):
            os.set_inheritable(descriptor, True)
        argv = linux.guardian_command(command, control, report, str(scratch), None if self.is_foreground else linger)
        try:
            self._guardian = subprocess.Popen(
                argv,
                env=environment,
                cwd=cwd,
                stdin=None if self.is_foreground else subprocess.DEVNULL,
                stdout=log or stdout,
                stderr=log,
                close_fds=False,  # Descriptors that the shell opened are meant for the command.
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
        """Send the guardian every signal that this process catches.

        The control pipe becomes Python's wakeup pipe, which gets each signal's number however busy this process is.
        """
        if in_main_thread():
            os.set_blocking(self._control, False)
            earlier = list(caught_already)
            self._earlier_wakeup = signal.set_wakeup_fd(self._control, warn_on_full_buffer=False)
            self._tell(*earlier)
            # The job has inherited these as ignored, as under nohup. It may still set a handler, so pass them on too.
            ignored = {number for number in linux.PASSED_SIGNALS if signal.getsignal(number) == signal.SIG_IGN}
            self._ignored = ignored - {signal.SIGPIPE, signal.SIGXFSZ}  # Python ignores these two by itself.
            for number in self._ignored:
                signal.signal(number, lambda *_: None)

    def running(self) -> bool:
        return not self._closing.poll(0)

    def wait(self, seconds: float) -> None:
        self._closing.poll(seconds * 1000)

    def ask_to_end(self) -> None:
        self._tell(linux.Order.TERMINATE_WORKLOAD)

    def end(self, at_once: bool) -> None:
        if at_once:
            self._tell(linux.Order.KILL_WORKLOAD)
        self._tell(linux.Order.END_ALL)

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
                self._tell(linux.Order.KILL_ALL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._guardian.wait(POLL_SECONDS)
        if self._guardian.returncode != 0 and not self.is_foreground:  # The guardian itself was killed.
            kill(known)
        os.close(self._control)
        with open(self._report, "rb") as report:
            return msgspec.json.decode(report.read() or b"{}", type=Exit)


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


class AttachedProcess:
    """A job that leakrepro did not start. It is only ever read."""

    root_is_member = True
    is_foreground = False  # A signal ends the measuring, and never reaches the job.

    def __init__(self, pid: int, option: str = "--pid") -> None:
        """`option` is the option or command that gave the number, for error messages."""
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
        self.has_probe_left: Callable[[], bool] = lambda: False  # An attached session sets this, as it ends then.

    def running(self) -> bool:
        try:
            if self.has_probe_left():
                return False
            return self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)

    def ask_to_end(self) -> None:
        """Do nothing, because leakrepro never ends a job that it did not start."""

    def end(self, at_once: bool) -> None:
        """Do nothing, because leakrepro never ends a job that it did not start."""

    def finish(self, known: Iterable[psutil.Process], must_kill: Callable[[], bool]) -> Exit:
        return Exit()
