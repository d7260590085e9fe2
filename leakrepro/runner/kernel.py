"""Send a notebook's cells to its kernel, which is the process that is measured.

The kernel prints its own output, and no result is fetched or kept, so the notebook's outputs cost no memory here.
"""

import ast
import contextlib
import os
import queue
import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

# A parent of 1 tells the kernel that it has a launcher, so it prints no greeting, and does not poll that launcher.
KERNEL_OPTIONS = (
    "--IPKernelApp.parent_handle=1", "--IPKernelApp.quiet=False", "--IPKernelApp.capture_fd_output=False",
    "--HistoryManager.hist_file=:memory:",
)  # fmt: skip
_FINISH = "getattr(__import__('sys').modules.get('_leakrepro_probe.watch.watcher'), 'finish', int)()"
_TRACEBACK = (
    "''.join(__import__('traceback').format_exception("
    "None, __import__('sys').last_value, __import__('sys').last_traceback))"
)
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 5
_LONGEST_TRACEBACK = 16000


class CodeCell(NamedTuple):
    number: int  # among the code cells, from 1
    source: str
    may_fail: bool = False


class CellFailure(NamedTuple):
    kind: str
    message: str
    shown: str  # IPython's traceback
    traceback: str  # Python's own


class _Over(Exception):
    """The kernel's process has ended."""


class KernelDriver:
    def __init__(self, cells: Sequence[CodeCell], folder: Path) -> None:
        self._cells, self._folder = cells, folder
        self.connection_file = folder / "kernel.json"
        self.is_over = threading.Event()
        self.has_started = False
        self.running: int | None = None  # the cell that has not ended well
        self.failure: CellFailure | None = None
        self.numbers: dict[int, int] = {}  # of the cells, by the kernel's execution count

    def connect(self) -> Any:
        """Through sockets in a private folder, so that no port is opened."""
        from jupyter_client.blocking.client import BlockingKernelClient
        from jupyter_client.connect import write_connection_file

        key = os.urandom(16).hex().encode()
        write_connection_file(str(self.connection_file), transport="ipc", ip=str(self._folder / "k"), key=key)
        client = BlockingKernelClient(connection_file=str(self.connection_file))
        client.load_connection_file()
        return client

    def drive(self, client: Any) -> None:
        client.start_channels(iopub=False, stdin=False, hb=False)
        try:
            with contextlib.suppress(_Over):
                self._reply(client, client.kernel_info())
                self.has_started = True
                self._run_cells(client)
                self._evaluate(client, _FINISH)
                # After a shutdown request, ipykernel's control thread can deadlock with its exit. So that comes
                # second, for a kernel that is held up by processes that the notebook left running.
                self._evaluate(client, "get_ipython().ask_exit()")
                if not self.is_over.wait(_EXIT_SECONDS):
                    client.shutdown()
                self.is_over.wait()
        finally:
            client.context.destroy(linger=0)

    def _run_cells(self, client: Any) -> None:
        count = 0
        for cell in self._cells:
            self.running = self.numbers[count + 1] = cell.number
            reply = self._reply(client, client.execute(cell.source, allow_stdin=False, stop_on_error=False))
            count = reply.get("execution_count", count + 1)
            kind, message = reply.get("ename", "an error"), reply.get("evalue", "")
            if kind == "SystemExit" and message in ("", "0", "None"):  # as after --steps
                break
            if reply["status"] != "ok" and (not cell.may_fail or kind == "KeyboardInterrupt"):
                shown = _COLOUR_CODES.sub("", "\n".join(reply.get("traceback", [])))[-_LONGEST_TRACEBACK:]
                self.failure = CellFailure(kind, message, shown, shown)
                if kind in (traceback := self._evaluate(client, _TRACEBACK)):  # a magic's usage error leaves none
                    self.failure = self.failure._replace(traceback=traceback[-_LONGEST_TRACEBACK:])
                return
        self.running = None

    def _evaluate(self, client: Any, code: str) -> str:
        """As an expression: a cell, even a silent one, would be taken for the user's code."""
        request = client.execute("", silent=True, store_history=False, user_expressions={"text": code})
        answer = self._reply(client, request).get("user_expressions", {}).get("text", {})
        return str(ast.literal_eval(answer["data"]["text/plain"])) if answer.get("status") == "ok" else ""

    def _reply(self, client: Any, request: str) -> dict[str, Any]:
        while not self.is_over.is_set():
            with contextlib.suppress(queue.Empty):
                message = client.get_shell_msg(timeout=_POLL_SECONDS)
                if message["parent_header"].get("msg_id") == request:
                    return dict(message["content"])
        raise _Over


@contextlib.contextmanager
def drive_kernel(cells: Sequence[CodeCell]) -> Iterator[KernelDriver]:
    """Start a kernel with the driver's connection file. It is told to exit after the last cell, or one that fails."""
    with tempfile.TemporaryDirectory(prefix="leakrepro-", ignore_cleanup_errors=True) as folder:
        driver = KernelDriver(cells, Path(folder))
        thread = threading.Thread(target=driver.drive, args=[driver.connect()], daemon=True)
        thread.start()
        try:
            yield driver
        finally:
            driver.is_over.set()
            thread.join()
