"""Send a notebook's cells to its kernel, which is the process that is measured.

The kernel prints its own output, and no result is fetched or kept, so the notebook's outputs cost no memory here.
A separate process, which runs this file by path, sends the cells. So the notebook goes on if leakrepro is killed.
"""

import ast
import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import psutil

# A parent of 1 tells the kernel that it has a launcher, so it prints no greeting, and does not poll that launcher.
_KERNEL_OPTIONS = (
    "--IPKernelApp.parent_handle=1", "--IPKernelApp.quiet=False", "--IPKernelApp.capture_fd_output=False",
    "--HistoryManager.hist_file=:memory:",
)  # fmt: skip
# The next two are evaluated in the kernel. This one lets the probe conclude while the notebook still has its variables.
_FINISH = "getattr(__import__('sys').modules.get('_leakrepro_probe.watch.watcher'), 'finish', int)()"
_TRACEBACK = (
    "''.join(__import__('traceback').format_exception("
    "None, __import__('sys').last_value, __import__('sys').last_traceback))"
)
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 5
_START_SECONDS = 600  # If the supervisor has died, the sender waits this long for a kernel's first answer.
_LONGEST_TRACEBACK = 16000
_LONGEST_PARENT = 80  # bytes; a socket's whole path may have 107, and the kernel's have 23 after the temporary folder


class CodeCell(NamedTuple):
    number: int  # among the code cells, from 1
    source: str
    may_fail: bool = False


class CellFailure(NamedTuple):
    kind: str
    message: str
    shown: str  # IPython's traceback
    traceback: str  # Python's own


class _KernelEnded(Exception):
    """The kernel's process has ended."""


class Progress(msgspec.Struct):
    has_started: bool = False
    running: int | None = None  # the number of the cell that is running, or that failed
    failure: CellFailure | None = None
    numbers: dict[int, int] = {}  # each cell's number, by the kernel's execution count


class KernelDriver:
    """The files that the supervisor and the sending process share. The sender saves its progress there."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.connection_file = folder / "kernel.json"
        self.cells_file, self.progress_file = folder / "cells.json", folder / "progress.json"

    def add_options(self, argv: list[str]) -> tuple[list[str], dict[str, str]]:
        """Return the kernel's command and variables. The probe passes the options on through any wrapper.

        They are arguments too where that is safe, since a command can shut the probe out.
        """
        is_direct = not {"ipykernel", "ipykernel_launcher"}.isdisjoint(argv)
        variables = {"LEAKREPRO_KERNEL": json.dumps([str(self.connection_file), *_KERNEL_OPTIONS])}
        return [*argv, *_KERNEL_OPTIONS] if is_direct else argv, variables

    def progress(self) -> Progress:
        return msgspec.json.decode(self.progress_file.read_bytes(), type=Progress)

    def save(self, progress: Progress) -> None:
        with contextlib.suppress(OSError):  # A full disk must not stop the notebook.
            (self.folder / "next.json").write_bytes(msgspec.json.encode(progress))
            os.replace(self.folder / "next.json", self.progress_file)


class _Sender:
    def __init__(self, driver: KernelDriver) -> None:
        self._driver, self._progress = driver, Progress()
        self._cells = [CodeCell(*cell) for cell in json.loads(driver.cells_file.read_text())]
        self._kernel: psutil.Process | None = None
        self._supervisor, self._began = os.getppid(), time.monotonic()

    def _has_kernel_ended(self) -> bool:
        """This matters only if the supervisor was killed. Otherwise it ends this process together with the kernel."""
        if os.getppid() == self._supervisor:
            return False
        return not self._kernel.is_running() if self._kernel else time.monotonic() > self._began + _START_SECONDS

    def drive(self) -> None:
        from jupyter_client.blocking.client import BlockingKernelClient

        client = BlockingKernelClient(connection_file=str(self._driver.connection_file))
        client.load_connection_file()
        client.start_channels(iopub=False, stdin=False, hb=False)
        with contextlib.suppress(_KernelEnded):
            self._reply(client, client.kernel_info())
            with contextlib.suppress(psutil.Error, ValueError):  # The kernel may be in a container.
                self._kernel = psutil.Process(int(self._evaluate(client, "__import__('os').getpid()")))
            self._progress.has_started = True
            self._run_cells(client)
            self._driver.save(self._progress)
            self._evaluate(client, _FINISH)
            # After a shutdown request, ipykernel's control thread can deadlock with its exit. So that comes last.
            self._evaluate(client, "get_ipython().ask_exit()")
            time.sleep(_EXIT_SECONDS)
            if self._terminate_leftovers():
                time.sleep(_EXIT_SECONDS)
            client.shutdown()
        client.context.destroy(linger=1000)

    def _terminate_leftovers(self) -> bool:
        """Terminate the kernel's descendants in its own process group, as a shutdown request would.

        They can keep the kernel from exiting. Return whether there were any.
        """
        kernel, has_any = self._kernel, False
        with contextlib.suppress(psutil.Error, OSError):
            # A pid from inside a container can be another process's here.
            if kernel and any(str(self._driver.connection_file) in word for word in kernel.cmdline()):
                for child in kernel.children(recursive=True):
                    with contextlib.suppress(psutil.Error, OSError):
                        if os.getpgid(child.pid) == os.getpgid(kernel.pid):
                            child.terminate()
                            has_any = True
        return has_any

    def _run_cells(self, client: Any) -> None:
        count, progress = 0, self._progress
        for cell in self._cells:
            progress.running = progress.numbers[count + 1] = cell.number
            self._driver.save(progress)
            reply = self._reply(client, client.execute(cell.source, allow_stdin=False, stop_on_error=False))
            count = reply.get("execution_count", count + 1)
            kind, message = reply.get("ename", "an error"), reply.get("evalue", "")
            if kind == "SystemExit" and message in ("", "0", "None"):  # This is a clean exit, as after --steps.
                break
            if reply["status"] != "ok" and (not cell.may_fail or kind == "KeyboardInterrupt"):
                shown = _tail(_COLOUR_CODES.sub("", "\n".join(reply.get("traceback", []))))
                traceback = self._evaluate(client, _TRACEBACK)  # A magic's usage error leaves no traceback.
                progress.failure = CellFailure(
                    kind, _tail(message), shown, _tail(traceback) if kind in traceback else shown
                )
                return
        progress.running = None

    def _evaluate(self, client: Any, code: str) -> str:
        """Evaluate `code` as a user expression. The probe would take a cell, even a silent one, for the user's code."""
        request = client.execute("", silent=True, store_history=False, user_expressions={"text": code})
        answer = self._reply(client, request).get("user_expressions", {}).get("text", {})
        return str(ast.literal_eval(answer["data"]["text/plain"])) if answer.get("status") == "ok" else ""

    def _reply(self, client: Any, request: str) -> dict[str, Any]:
        while not self._has_kernel_ended():
            with contextlib.suppress(queue.Empty):
                message = client.get_shell_msg(timeout=_POLL_SECONDS)
                if message["parent_header"].get("msg_id") == request:
                    return dict(message["content"])
        raise _KernelEnded


def _tail(text: str) -> str:
    return text[-_LONGEST_TRACEBACK:].encode(errors="replace").decode()


def _folder_for_sockets() -> str:
    """Return the temporary folder, or another one if a socket's path would be too long there."""
    usual = tempfile.gettempdir()
    for folder in (usual, os.environ.get("XDG_RUNTIME_DIR", ""), "/tmp", "/var/tmp"):
        if len(os.fsencode(folder)) <= _LONGEST_PARENT and os.access(folder, os.W_OK | os.X_OK):
            return folder
    from leakrepro.errors import CannotMeasureError  # The sending process runs this file without the package.

    raise CannotMeasureError(
        f"A notebook's kernel needs sockets, and the path of {usual} is too long for them. "
        f"Set TMPDIR to a folder whose path has at most {_LONGEST_PARENT} characters."
    )


@contextlib.contextmanager
def drive_kernel(cells: Sequence[CodeCell]) -> Iterator[KernelDriver]:
    """Start the process that sends the cells. The caller starts a kernel with the driver's connection file.

    The kernel is told to exit after the last cell, or after a cell that fails.
    """
    from jupyter_client.connect import write_connection_file

    with tempfile.TemporaryDirectory(
        prefix="leakrepro-", dir=_folder_for_sockets(), ignore_cleanup_errors=True
    ) as folder:
        driver = KernelDriver(Path(folder))
        # The connection uses sockets in a private folder, so that no port is opened.
        key = os.urandom(16).hex().encode()
        write_connection_file(str(driver.connection_file), transport="ipc", ip=f"{folder}/k", key=key)
        driver.cells_file.write_text(json.dumps(cells))
        driver.save(Progress())
        # runpy keeps this folder off the path, where its modules could hide those of the standard library.
        command = [sys.executable, "-c", "import runpy, sys; runpy.run_path(sys.argv[1], None, '__main__')"]
        with subprocess.Popen(
            [*command, __file__, folder],
            cwd=folder,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        ) as sender:
            try:
                yield driver
            finally:
                sender.kill()


if __name__ == "__main__":
    _Sender(KernelDriver(Path(sys.argv[-1]))).drive()
