"""Stands between the supervisor and the workload, so that no process outlives the supervisor.

Run by path as `guardian.py CONTROL_FD REPORT_FD SCRATCH LINGER COMMAND...`. It adopts every orphan below it, and kills
them all LINGER seconds after the workload ends, when the supervisor writes a zero byte to CONTROL_FD, or when that
closes because the supervisor died. Any other byte is a signal to pass on.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36

_SURVIVED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_libc = ctypes.CDLL(None)


def _prepare_workload() -> None:
    _libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    # If the machine runs out after all, the kernel should pick the leak and not its neighbours.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def _children() -> list[int]:
    children = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(entry))
    return children


class Guardian:
    def __init__(self, report: int, workload: int) -> None:
        self._report = report
        self._workload = workload
        self.ended_at: float | None = None

    def time_left(self, linger: float) -> float | None:
        return None if self.ended_at is None else max(0.0, self.ended_at + linger - time.monotonic())

    def reap(self) -> bool:
        """Whether any child is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._workload:
                self.ended_at = time.monotonic()
                # The peak is inherited from the parent, which is why that is this small process.
                _send(self._report, exit_code=os.waitstatus_to_exitcode(status), peak=usage.ru_maxrss * 1024)

    def kill_all(self) -> None:
        while self.reap():  # each round orphans the next generation, which then becomes ours
            for pid in _children():
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.005)


def _send(report: int, **fields: object) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(report, json.dumps(fields).encode())


def guard(control: int, report: int, scratch: str, linger: float, command: list[str]) -> None:
    _libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for descriptor in (control, report):
        os.set_inheritable(descriptor, False)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    received: dict[int, float] = {}
    for number in (signal.SIGCHLD, *_SURVIVED_SIGNALS):
        if number == signal.SIGCHLD or signal.getsignal(number) != signal.SIG_IGN:
            # Unlike SIG_IGN, a handler is not inherited.
            signal.signal(number, lambda caught, _: received.update({caught: time.monotonic()}))
    try:
        workload = subprocess.Popen(command, preexec_fn=_prepare_workload, close_fds=False)
    except OSError as error:
        _send(report, error=error.strerror)
        return
    guardian = Guardian(report, workload.pid)
    order = None
    while order not in (b"", b"\0") and guardian.reap() and (wait := guardian.time_left(linger)) != 0:
        ready = select.select([control, woken], [], [], wait)[0]
        if woken in ready:
            os.read(woken, 4096)
        order = os.read(control, 1) if control in ready else None
        # What reached this process too was sent to the whole group, so the workload has had it already.
        if order and order[0] and time.monotonic() - received.pop(order[0], -1) > 1 and guardian.ended_at is None:
            os.kill(workload.pid, order[0])
    guardian.kill_all()
    if order == b"":
        import shutil  # late, since every command waits for this process to start

        shutil.rmtree(scratch, ignore_errors=True)  # the supervisor is not there to do it


if __name__ == "__main__":
    guard(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], float(sys.argv[4]), sys.argv[5:])
