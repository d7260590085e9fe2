"""Run a script in another process, through memray's injector. It runs as a program, with a PID and the script's path.

It is a separate process because the debugger must never be killed: its breakpoints would stay in the job, and crash it.
If it fails, it prints the reason.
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

TIMEOUT_SECONDS = 60
NO_ANSWER = "no answer"
CANNOT_CALL = "gdb cannot call a function: "
# gdb would otherwise swallow a signal that comes while it is there, such as a scheduler's notice to save and stop.
_PASS_SIGNALS = "set confirm off\nhandle all nostop noprint pass\nhandle SIGINT nostop noprint pass\n"


def rehearse() -> str | None:
    """Try a function call in `true`, and return why that failed, or None.

    A gdb that does not know all of this processor's registers can crash the process that it calls into.
    """
    steps = "set startup-with-shell off", "set breakpoint pending on", "break exit", "run", "print (int)getpid()"
    command = ["gdb", "-batch", "-nx", *(f"-ex={step}" for step in steps), "true"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    return f"{CANNOT_CALL}{done.stderr.strip()[-500:]}" if done.returncode else None


def _listen(stack: contextlib.ExitStack) -> list[socket.socket]:
    """Listen on one port of both loopback addresses.

    The job runs the script from whichever of them answers, so no other user may be able to take either one.
    """
    while True:
        first = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        try:
            second = socket.create_server(("::1", first.getsockname()[1]), family=socket.AF_INET6)
            return [first, stack.enter_context(second)]
        except OSError as error:
            if error.errno != errno.EADDRINUSE:  # This machine has no IPv6.
                return [first]


def _send_script(listener: socket.socket, job: psutil.Process, script: bytes) -> bool:
    """Accept a connection and send it the script, but only if it comes from the job. Return whether it did."""
    connection, peer = listener.accept()
    with connection:
        ends = tuple(peer[:2]), tuple(listener.getsockname()[:2])
        jobs_ends = [(tuple(link.laddr), tuple(link.raddr)) for link in job.net_connections("tcp")]
        if ends not in jobs_ends:
            return False
        connection.sendall(script)
        connection.shutdown(socket.SHUT_WR)
        connection.settimeout(TIMEOUT_SECONDS)
        with contextlib.suppress(OSError):
            connection.recv(4096)  # The job closes the connection once the script has run.
        return True


def inject(pid: int, script: bytes) -> str | None:
    from memray.commands import attach

    job, deadline = psutil.Process(pid), time.monotonic() + TIMEOUT_SECONDS
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        listeners = _listen(stack)
        commands = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="leakrepro-")), "attach.gdb")
        commands.write_text(_PASS_SIGNALS + Path(attach.GDB_SCRIPT).read_text())
        attach.GDB_SCRIPT = commands
        injecting = pool.submit(attach.debugger_inject, "gdb", pid, listeners[0].getsockname()[1], False)
        while time.monotonic() < deadline and job.is_running():
            if any(_send_script(listener, job, script) for listener in select.select(listeners, [], [], 0.05)[0]):
                return None
            if injecting.done() and injecting.result():
                return str(injecting.result())
        for child in psutil.Process().children():
            child.terminate()  # On SIGTERM, gdb removes its breakpoints and detaches.
        return NO_ANSWER


if __name__ == "__main__":
    with contextlib.suppress(psutil.NoSuchProcess):
        print(rehearse() or inject(int(sys.argv[1]), Path(sys.argv[2]).read_bytes()) or "")
