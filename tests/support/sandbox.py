"""Whether this machine has a sandbox, and a server that a sandboxed program must not reach."""

import contextlib
import select
import socket
import tempfile

import pytest

from leakrepro.runner.sandbox import why_unavailable

needs_sandbox = pytest.mark.skipif(bool(why_unavailable()), reason="this machine allows no overlay in a namespace")


@contextlib.contextmanager
def listening():
    """A Unix socket that stands for a local database. Its path has to be short."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/db.sock")
        server.listen(1000)
        yield server


def was_reached(server):
    return bool(select.select([server], [], [], 0)[0])
