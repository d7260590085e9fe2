"""The workload's parent. It reports how the workload ended, passes signals on, and adopts every orphan below it.

The supervisor runs this file by path, as `guardian.py CONTROL_FD REPORT_FD SCRATCH KIND COMMAND...`. Each byte on
CONTROL_FD is an `Order`, or the number of a signal that the supervisor received. REPORT_FD gets one JSON object, and
is closed when the run is over.

If KIND is `job`, the processes are the user's, and are ended only on an order. Otherwise they are an experiment's, and
are also ended when the supervisor dies, or after the workload. KIND is then the seconds that they may linger after it.
"""

import contextlib
import ctypes
import enum
import json
import math
import os
import select
import signal
import subprocess
import sys
import time


class Order(enum.IntEnum):
    """What the supervisor can ask for. The values are above every signal's number, as both go through one pipe."""

    TERMINATE_WORKLOAD = 128  # Send SIGTERM to the first process.
    KILL_WORKLOAD = 129
    END_ALL = 130  # Send SIGTERM to every process, and SIGKILL after the grace period.
    KILL_ALL = 131


JOB = "job"
GRACE_SECONDS = 30  # between SIGTERM and SIGKILL, as in Kubernetes and Slurm
LAST_EVENTS_SECONDS = 1  # A job's workers get this long to send their last events after it has ended.
# A scheduler signals each process in turn, so this process may get its copy a little after the supervisor.
SETTLE_SECONDS = 0.1
SAME_SIGNAL_SECONDS = 1  # Two copies of a signal that are this close in time were sent as one.
POLL_SECONDS = 0.02

# These are not passed on. A handler for a fault would make a real fault repeat for ever.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
# These cannot be caught, or concern only the process that gets them.
_OWN = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD, signal.SIGTTIN, signal.SIGTTOU}
PASSED_SIGNALS = signal.valid_signals() - _FAULTS - _OWN

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)


def guardian_command(command: list[str], control: int, report: int, scratch: str, linger: float | None) -> list[str]:
    """Return the command that runs `command` below a guardian. `linger` is None for the user's job."""
    kind = JOB if linger is None else str(linger)
    return [sys.executable, "-I", "-S", __file__, str(control), str(report), scratch, kind, *command]


def _prepare_experiment() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)  # The workload dies if its guardian does.
    # If the machine runs out of memory after all, the kernel should kill the experiment and not another program.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def _stat(pid: int | str) -> list[bytes]:
    """Return the fields of /proc/PID/stat from the third on. The second is a name, which can hold any character."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def _processes_below(all_generations: bool) -> list[int]:
    children: dict[int, list[int]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            parent = int(_stat(entry)[1])
            children.setdefault(parent, []).append(int(entry))
    found = children.pop(os.getpid(), [])
    if all_generations:
        for pid in found:  # The list grows as the loop goes through it.
            found += children.pop(pid, [])
    return found


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, number)


def _catch(numbers: set[signal.Signals]) -> None:
    """Set a handler that does nothing. Python then writes the number of each such signal to its wakeup pipe."""
    for number in numbers:
        signal.signal(number, lambda *_: None)


def _set_title(command: list[str]) -> None:
    """Make this process's command line match what the workload's matches, and not leakrepro's name.

    A signal that reaches the guardian is assumed to have reached the workload, so `pkill -f` must hit both or neither.
    """
    with contextlib.suppress(OSError, IndexError):
        start, end = map(int, _stat("self")[45:47])  # the addresses of this process's arguments
        if start:
            title = os.fsencode(f"guardian of {' '.join(command)}")
            ctypes.memmove(start, title[: end - start - 1].ljust(end - start, b"\0"), end - start)


def _close_inherited_files(kept: set[int]) -> None:
    """Let go of the workload's pipes, so that their readers see an end of file when the workload closes them."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in {int(name) for name in os.listdir("/proc/self/fd")} - kept - {null}:
        os.dup2(null, descriptor)


class Relay:
    """Passes on the signals that only the supervisor got.

    A signal that the guardian got too was sent to the whole process group, so the workload has it already, unless it
    has left that group.
    """

    def __init__(self, workload: int) -> None:
        self._workload = workload
        # Both lists hold pairs of a time and a signal's number.
        self._received: list[tuple[float, int]] = []  # by the guardian
        self.waiting: list[tuple[float, int]] = []  # received by the supervisor, and not yet passed on

    def note_own(self, numbers: bytes) -> None:
        now = time.monotonic()
        self._received = [(then, number) for then, number in self._received if now - then < 2 * SAME_SIGNAL_SECONDS]
        self._received += [(now, number) for number in numbers]

    def pass_on(self) -> None:
        while self.waiting and time.monotonic() - self.waiting[0][0] >= SETTLE_SECONDS:
            then, number = self.waiting.pop(0)
            copies = [own for own in self._received if own[1] == number and abs(own[0] - then) < SAME_SIGNAL_SECONDS]
            if copies:
                self._received.remove(copies[0])
            if not copies or os.getpgid(self._workload) != os.getpgrp():
                _signal(self._workload, number)


class Guardian:
    def __init__(self, workload: int, report: int, linger: float) -> None:
        """`linger` is how long other processes may go on after the workload. It is infinite for the user's job."""
        self._workload, self._linger = workload, linger
        self._report: int | None = report
        self._relay = Relay(workload)
        self._terminated: set[int] = set()  # the processes that have been sent SIGTERM
        # These times are infinite until they are known.
        self._ended_at = self._terminate_at = self._kill_at = math.inf
        self.has_supervisor = True

    def run(self, control: int, woken: int) -> None:
        while self._reap():
            now = time.monotonic()
            is_job = self._linger == math.inf
            if now >= self._ended_at + (LAST_EVENTS_SECONDS if is_job else 0):
                self._close_report()
                if is_job and self._terminate_at == math.inf:
                    return
            self._end_processes(now)
            is_busy = self._relay.waiting or min(self._ended_at, self._terminate_at) < math.inf
            sources = [control, woken] if self.has_supervisor else [woken]
            ready = select.select(sources, [], [], POLL_SECONDS if is_busy else None)[0]
            if woken in ready:
                self._relay.note_own(os.read(woken, 4096))
            if control in ready:
                self._obey(os.read(control, 4096))
            if self._ended_at == math.inf:
                self._relay.pass_on()

    def _obey(self, orders: bytes) -> None:
        now = time.monotonic()
        if not orders:  # The pipe is closed, so the supervisor has died.
            self.has_supervisor = False
            if self._linger < math.inf:
                self._end_from(now)
        for order in orders:
            if order == Order.END_ALL:
                self._end_from(now)
            elif order == Order.KILL_ALL:
                self._terminate_at = self._kill_at = now
            elif order not in (Order.TERMINATE_WORKLOAD, Order.KILL_WORKLOAD):
                self._relay.waiting.append((now, order))
            elif self._ended_at == math.inf:
                _signal(self._workload, signal.SIGTERM if order == Order.TERMINATE_WORKLOAD else signal.SIGKILL)

    def _end_from(self, start: float) -> None:
        self._terminate_at = min(self._terminate_at, start)
        self._kill_at = min(self._kill_at, start + GRACE_SECONDS)

    def _end_processes(self, now: float) -> None:
        """Signal the processes that are due to end.

        For the first half of the grace period only our own children get SIGTERM, since they may need their workers in
        order to save. A worker whose parent has ended becomes our own child.
        """
        if now >= self._kill_at:
            for pid in _processes_below(all_generations=True):
                _signal(pid, signal.SIGKILL)
        elif now >= self._terminate_at:
            is_late = now >= self._terminate_at + GRACE_SECONDS / 2
            for pid in set(_processes_below(all_generations=is_late)) - self._terminated:
                self._terminated.add(pid)
                _signal(pid, signal.SIGTERM)

    def _reap(self) -> bool:
        """Wait for the children that have ended, and report the workload's end. Return whether any child is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._workload and self._report is not None:
                self._ended_at = time.monotonic()
                self._end_from(self._ended_at + self._linger)
                # A process inherits its peak from its parent. That is one reason to keep the guardian small.
                used = {"peak": usage.ru_maxrss * 1024, "cpu_seconds": usage.ru_utime + usage.ru_stime}
                _send(self._report, exit_code=os.waitstatus_to_exitcode(status), pid=pid, **used)

    def _close_report(self) -> None:
        if self._report is not None:
            os.close(self._report)
        self._report = None


def _send(report: int, **fields: object) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(report, json.dumps(fields).encode())


def guard(control: int, report: int, scratch: str, kind: str, command: list[str]) -> None:
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for descriptor in (control, report):
        os.set_inheritable(descriptor, False)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    ignored = {number for number in PASSED_SIGNALS if signal.getsignal(number) == signal.SIG_IGN}
    _catch({signal.SIGCHLD, *PASSED_SIGNALS} - ignored)  # The workload must inherit `ignored` as ignored.
    try:
        workload = subprocess.Popen(command, preexec_fn=None if kind == JOB else _prepare_experiment, close_fds=False)
    except OSError as error:
        _send(report, error=error.strerror)
        return
    _catch(ignored)
    _set_title(command)
    _close_inherited_files({control, report, woken, wake})
    guardian = Guardian(workload.pid, report, math.inf if kind == JOB else float(kind))
    guardian.run(control, woken)
    if not guardian.has_supervisor:
        import shutil  # This import is late because every command waits for the guardian to start.

        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    guard(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4], sys.argv[5:])
