"""Import the libraries once, and fork for each trial. Importing a framework takes longer than most trials do.

Run by path, in the user's Python 3.7 or newer, as `forkserver.py SOCKET_FD`. Requests and answers are JSON lines.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import importlib
import json
import os
import socket
import sys
import types
from typing import Any

PR_SET_CHILD_SUBREAPER = 36
_HERE = os.path.dirname(os.path.abspath(__file__))
_status = [1]  # the exit status for _leave()


def _preload(request: dict[str, Any]) -> None:
    os.environ.update(request["variables"])  # A library reads some of them only as it is imported.
    for name in request["modules"]:
        with contextlib.suppress(BaseException):  # The trial will import it, or fail, by itself.
            importlib.import_module(name)
    gc.collect()
    gc.freeze()  # Otherwise each trial's collections would copy every page of the libraries' objects.


def _serve(descriptor: int) -> dict[str, Any]:
    """Answer requests until the socket closes. This returns only in a trial's process, with its request."""
    # Adopt a trial's daemons, so that they can be found and stopped.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with socket.socket(fileno=descriptor) as line, line.makefile("rb") as requests:
        for text in requests:
            request: dict[str, Any] = json.loads(text)
            status = 0
            if "modules" in request:
                _preload(request)
            else:
                trial = os.fork()
                if trial == 0:
                    return request
                ended = 0
                while ended != trial:
                    ended, status = os.wait()
            line.sendall(b"%d\n" % (os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status)))
    os._exit(0)


def _leave() -> None:
    """Exit at once. Shutting a framework down is slow, and the probe has reported by now."""
    with contextlib.suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(_status[0])


def _prepare(request: dict[str, Any]) -> tuple[types.CodeType, dict[str, Any]]:
    """Make this process look like `python SCRIPT`."""
    script = request["script"]
    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.chdir(request["cwd"])
    sys.argv = [script]
    sys.path.insert(0, os.path.dirname(script))
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = script
    with open(script, "rb") as file:
        code = compile(file.read(), script, "exec", dont_inherit=True)
    atexit.register(_leave)  # It is the first to be registered, so it runs last.
    if request["survey"]:
        importlib.import_module("_leakrepro_guests.recorder").start(request["survey"])
    else:
        sys.modules["_leakrepro_probe.entry.command"].start(request["job"])
    return code, vars(main)


if __name__ == "__main__":
    del sys.path[0]
    for _name, _folder in (
        ("_leakrepro_probe", os.path.normpath(f"{_HERE}/../../../probe")),
        ("_leakrepro_guests", _HERE),
    ):
        sys.modules[_name] = types.ModuleType(_name)
        sys.modules[_name].__path__ = [_folder]
    for _name in ("entry.command", "heap.explainer", "peak.watcher"):
        importlib.import_module(f"_leakrepro_probe.{_name}")
    try:
        # This is not in a function, because --explain would search that function's variables.
        exec(*_prepare(_serve(int(sys.argv[1]))))
        _status[0] = 0
    except SystemExit as error:
        _status[0] = int(bool(error.code))
        raise
