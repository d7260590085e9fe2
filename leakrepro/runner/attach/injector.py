"""Run a script in another process, through memray's injector. Started as `python -m` with a PID and the script.

It is a process apart because the debugger must never be killed: its breakpoints would stay in the job, and crash it.
It prints why it failed, if it did.
"""

import contextlib
import errno
import select
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

PATIENCE_SECONDS = 60
NO_ANSWER = "no answer"
CANNOT_CALL = "gdb cannot call a function: "
# gdb would otherwise swallow a signal that comes while it is there, such as a scheduler's notice to save and stop.
_PASS_SIGNALS = "set confirm off\nhandle all nostop noprint pass\nhandle SIGINT nostop noprint pass\n"


def rehearse() -> str | None:
    """A gdb that does not know all of this processor's registers can crash what it calls into. Try it on `true`."""
    steps = "set startup-with-shell off", "set breakpoint pending on", "break exit", "run", "print (int)getpid()"
    command = ["gdb", "-batch", "-nx", *(f"-ex={step}" for step in steps), "true"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    return f"{CANNOT_CALL}{done.stderr.strip()[-500:]}" if done.returncode else None


def _listen(stack: contextlib.ExitStack) -> list[socket.socket]:
    """The job runs whatever answers on either loopback address, so no other user may have that port on either."""
    while True:
        first = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        try:
            second = socket.create_server(("::1", first.getsockname()[1]), family=socket.AF_INET6)
            return [first, stack.enter_context(second)]
        except OSError as error:
            if error.errno != errno.EADDRINUSE:  # there is no IPv6 here
                return [first]


def _hand_over(listener: socket.socket, job: psutil.Process, script: bytes) -> bool:
    """Only to the job itself."""
    connection, peer = listener.accept()
    with connection:
        ends = tuple(peer[:2]), tuple(listener.getsockname()[:2])
        if not any((tuple(each.laddr), tuple(each.raddr)) == ends for each in job.net_connections("tcp")):
            return False
        connection.sendall(script)
        connection.shutdown(socket.SHUT_WR)
        connection.settimeout(PATIENCE_SECONDS)
        with contextlib.suppress(OSError):
            connection.recv(4096)  # it closes once the script has run
        return True


def inject(pid: int, script: bytes) -> str | None:
    from memray.commands import attach

    job, deadline = psutil.Process(pid), time.monotonic() + PATIENCE_SECONDS
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        listeners = _listen(stack)
        commands = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="leakrepro-")), "attach.gdb")
        commands.write_text(_PASS_SIGNALS + Path(attach.GDB_SCRIPT).read_text())
        attach.GDB_SCRIPT = commands
        injecting = pool.submit(attach.debugger_inject, "gdb", pid, listeners[0].getsockname()[1], False)
        while time.monotonic() < deadline and job.is_running():
            if any(_hand_over(listener, job, script) for listener in select.select(listeners, [], [], 0.05)[0]):
                return None
            if injecting.done() and injecting.result():
                return str(injecting.result())
        for child in psutil.Process().children():
            child.terminate()  # it takes its breakpoints out, and lets go
        return NO_ANSWER


if __name__ == "__main__":
    with contextlib.suppress(psutil.NoSuchProcess):
        print(rehearse() or inject(int(sys.argv[1]), Path(sys.argv[2]).read_bytes()) or "")
